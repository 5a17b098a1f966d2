//! Runs `ingle` in a folder of its own, with its own cache and no way to the network.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Command, Output},
};

use ingle_testkit::{Format, Tiny};
use tempfile::TempDir;

pub struct Sandbox {
    folder: TempDir,
    /// A stand-in for the hub. Without one, `ingle` is offline.
    pub endpoint: Option<String>,
}

impl Sandbox {
    /// Has `model` as the folder `tiny` and the file `tiny.gguf`, and an empty standard input.
    pub fn with(model: &Tiny) -> Self {
        let sandbox = Self { folder: tempfile::tempdir().unwrap(), endpoint: None };
        model.write_folder(sandbox.path("tiny"));
        model.write_gguf(sandbox.path("tiny.gguf"), Format::F16);
        sandbox.write("stdin", "");
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The file `stdin` is the standard input of later commands.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// `arguments` are split at spaces. A `␣` stands for a space within one. As in a shell, they may start with
    /// variables, and then with a program in the folder `bin`.
    pub fn command(&self, arguments: &str) -> Command {
        let mut words = arguments.split(' ').map(|word| word.replace('␣', " ")).peekable();
        let variables = Vec::from_iter(std::iter::from_fn(|| words.next_if(|word| word.contains('='))));
        let link = words.next_if(|word| word.starts_with("bin/")).map(|word| self.path(&word));
        let mut command = Command::new(link.unwrap_or(env!("CARGO_BIN_EXE_ingle").into()));
        command.args(words).current_dir(&self.folder);
        command.stdin(File::open(self.path("stdin")).unwrap());
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if ["HF_", "HUGGINGFACE_", "LLAMA_", "OLLAMA_"].iter().any(|start| upper.starts_with(start))
                || upper.ends_with("_PROXY")
            {
                command.env_remove(name);
            }
        }
        command.env("HF_HOME", self.path("home")).env("XDG_CACHE_HOME", self.path("caches")).env("INGLE_DEVICE", "cpu");
        command.env("HOME", self.path("user")).env("OLLAMA_MODELS", self.path("ollama"));
        command.env("INGLE_OLLAMA_LIBRARY", self.endpoint.as_deref().unwrap_or("http://127.0.0.1:1"));
        command.envs(variables.iter().filter_map(|word| word.split_once('=')));
        match &self.endpoint {
            Some(endpoint) => command.env("HF_ENDPOINT", endpoint),
            None => command.env("HF_HUB_OFFLINE", "1"),
        };
        command
    }

    /// Checks the exit status, and gives stdout and stderr.
    pub fn exits(&self, status: i32, arguments: &str) -> [String; 2] {
        let Output { status: found, stdout, stderr } = self.command(arguments).output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(found.code(), Some(status), "ingle {arguments}\n{stderr}");
        [stdout, stderr]
    }

    /// The stdout of a command that succeeds.
    pub fn output(&self, arguments: &str) -> String {
        let [stdout, _] = self.exits(0, arguments);
        stdout
    }

    /// Checks that a command is bad usage, prints no result, and has `words` in its message.
    pub fn is_misuse(&self, arguments: &str, words: &str) {
        let [stdout, stderr] = self.exits(2, arguments);
        assert!(stdout.is_empty() && stderr.contains(words), "ingle {arguments}: {words}\n{stderr}");
    }

    /// Checks that a command fails with nothing but one line of message, which has all of `words`.
    pub fn refuses(&self, arguments: &str, words: &[&str]) {
        let [stdout, stderr] = self.exits(1, arguments);
        let is_clear = stdout.is_empty() && stderr.starts_with("error: ") && stderr.lines().count() == 1;
        assert!(is_clear && words.iter().all(|word| stderr.contains(word)), "ingle {arguments}: {words:?}\n{stderr}");
    }
}
