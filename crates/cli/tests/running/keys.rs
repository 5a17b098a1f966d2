//! A server that is meant to have an API key has it or does not start, and says which.

use ingle_testkit::Tiny;

use crate::{sandbox::Sandbox, server::Server};

/// The model is absent, so that a line which is wrongly accepted fails and does not serve.
const SERVERS: [&str; 3] = ["serve -m absent.gguf", "bin/llama-server -m absent.gguf", "bin/whisper-server"];

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    sandbox.output("links bin");
    sandbox
}

fn is_refused_in_secret(sandbox: &Sandbox, line: &str, words: &str) {
    let [stdout, stderr] = sandbox.exits(2, line);
    assert!(stdout.is_empty() && stderr.contains(words) && !stderr.contains("hunter2"), "{line}: {stderr}");
}

#[test]
fn a_misspelled_or_swallowed_key_is_refused_and_never_shown() {
    let sandbox = sandbox();
    for (flags, words) in [
        ("-apikey=hunter2", "-apikey is unknown"),
        ("-api_token:hunter2", "-api_token… is unknown"),
        ("--apikey=hunter2", "--apikey is unknown"),
        ("-apiKey hunter2", "-apiKey is unknown"),
        ("--api-keys -hunter2", "--api-key… is unknown"),
        ("-api-key␣hunter2", "-api-key… is unknown"),
        ("--api-keyhunter2", "--api-key… is unknown"),
        ("–api-key=hunter2", "api-key is unknown"),
        ("LLAMA_API_KEY=hunter2", "LLAMA_API_KEY is unknown"),
        ("-- --api-key=hunter2", "--api-key is unknown"),
        ("-auth=hunter2", "-auth is unknown"),
        ("--stop --api-key=hunter2", "--stop needs a value"),
        ("--stop --api_key hunter2", "--stop needs a value"),
        ("--stop -apikey=hunter2", "--stop needs a value"),
        ("-a --api-key-file=hunter2", "-a needs a value"),
        ("--log-file --api-key=hunter2", "--log-file needs a value"),
        ("--port --api-key=hunter2", "--port needs a value"),
        ("--chat-template --hf-token=hunter2", "--chat-template needs a value"),
        ("--api-key --jinja", "--api-key needs a value"),
        ("--api-key= hunter2", "API key is empty"),
        ("--api-key = hunter2", "API key is empty"),
    ] {
        for server in SERVERS {
            is_refused_in_secret(&sandbox, &format!("{server} --port 0 {flags}"), words);
        }
    }
}

#[test]
fn an_unknown_variable_that_names_a_key_is_refused_and_never_shown() {
    let sandbox = sandbox();
    for variable in [
        "LLAMA_ARG_APIKEY",
        "LLAMA_ARG_API_KEYS",
        "LLAMA_APIKEY",
        "LLAMA_API_TOKEN",
        "LLAMA_API_KEY_FILE",
        "INGLE_API_KEY",
    ] {
        for server in &SERVERS[..2] {
            for value in ["hunter2", ""] {
                is_refused_in_secret(&sandbox, &format!("{variable}={value} {server} --port 0"), variable);
            }
        }
    }
    sandbox.output("LLAMA_ARG_APIKEY=hunter2 bin/llama-cli -m tiny -p --api-key=a -n 1");
}

#[test]
fn a_server_says_whether_it_needs_a_key() {
    let sandbox = sandbox();
    sandbox.write("windows.txt", "\u{feff}# Ours\r\nother\r\n-hunter2 \r\n\r\n");
    sandbox.write("mac.txt", "# Ours\rother\r-hunter2\r");
    for line in [
        "serve --api-key -hunter2",
        "serve -api-key=-hunter2 --stop=--api-key",
        "serve --api-key-file windows.txt",
        "bin/llama-server --api-key-file mac.txt",
        "LLAMA_API_KEY=-hunter2 bin/llama-server",
        "LLAMA_SERVER_KEY=-hunter2 serve --api-key=-hunter2",
    ] {
        let server = Server::start(&sandbox, line);
        assert_eq!(server.access, "An API key is needed.", "{line}");
        assert!(server.admits("-hunter2") && !server.admits("wrong"), "{line}");
    }
    let server = Server::start(&sandbox, "LLAMA_CLOUD_API_KEY=another serve");
    assert!(server.access.starts_with("No API key is needed") && server.admits("wrong"), "{}", server.access);
}
