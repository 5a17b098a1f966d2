//! Runs a server in a sandbox, on a free loopback port, until it is dropped.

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
    /// The lines before its address.
    pub warnings: String,
    /// The line that follows its address.
    pub access: String,
}

impl Server {
    /// Starts a server for the model `tiny`.
    pub fn start(sandbox: &Sandbox, line: &str) -> Self {
        let server = Self::of_any_models(sandbox, &format!("{line} -m tiny"));
        assert_eq!(server.warnings, "", "{line}");
        server
    }

    /// Starts a server for the models that `line` names, or for none.
    pub fn of_any_models(sandbox: &Sandbox, line: &str) -> Self {
        let process = sandbox.command(&format!("{line} --port 0 -t 1")).stderr(Stdio::piped()).spawn().unwrap();
        let mut server = Self { process, address: String::new(), warnings: String::new(), access: String::new() };
        let mut said = BufReader::new(server.process.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        server.address = loop {
            let next = said.next().unwrap_or_else(|| panic!("{line}: {}", server.warnings));
            match next.split_once("http://") {
                Some((_, address)) => break address.into(),
                None => server.warnings += &format!("{next}\n"),
            }
        };
        server.access = said.next().unwrap();
        server
    }

    pub fn port(&self) -> &str {
        self.address.rsplit(':').next().unwrap()
    }

    /// The status and the JSON of the reply to a request, which is a method and a path.
    pub fn ask(&self, request: &str, body: &Value) -> (u16, Value) {
        let response = self.send(request, "none", &body.to_string());
        let json = serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap();
        (response.split(' ').nth(1).unwrap().parse().unwrap(), json)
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
        let (status, reply) = self.ask(&format!("POST {path}"), body);
        assert_eq!(status, 200, "{reply}");
        reply
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
