//! Runs a server for a sandbox's model `tiny` on a free loopback port, until it is dropped.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Stdio},
};

use serde_json::Value;

use crate::sandbox::Sandbox;

pub struct Server {
    process: Child,
    address: String,
    /// The line that follows its address.
    pub access: String,
}

impl Server {
    pub fn start(sandbox: &Sandbox, line: &str) -> Self {
        let process = sandbox.command(&format!("{line} -m tiny --port 0 -t 1")).stderr(Stdio::piped()).spawn().unwrap();
        let mut server = Self { process, address: String::new(), access: String::new() };
        let mut said = BufReader::new(server.process.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let first = said.next().unwrap();
        server.address = first.split_once("http://").unwrap_or_else(|| panic!("{line}: {first}")).1.into();
        server.access = said.next().unwrap();
        server
    }

    /// The whole response to a request, which is a method and a path.
    fn send(&self, request: &str, key: &str, body: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let headers = format!("Authorization: Bearer {key}\r\nContent-Length: {}", body.len());
        write!(stream, "{request} HTTP/1.0\r\nHost: localhost\r\n{headers}\r\n\r\n{body}").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    pub fn admits(&self, key: &str) -> bool {
        let response = self.send("GET /slots", key, "");
        match response.split(' ').nth(1) {
            Some("200") => true,
            Some("401") => false,
            _ => panic!("{response}"),
        }
    }

    pub fn post(&self, path: &str, body: &Value) -> Value {
        let response = self.send(&format!("POST {path}"), "none", &body.to_string());
        assert_eq!(response.split(' ').nth(1), Some("200"), "{response}");
        serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
