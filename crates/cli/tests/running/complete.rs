//! `ingle complete`, and the habits that every command shares.

use std::{fs, io, process::Output};

use ingle_testkit::{END_OF_TURN, Tiny};

use crate::sandbox::Sandbox;

#[test]
fn stdout_has_the_generated_text_and_nothing_else() {
    let sandbox = Sandbox::with(&Tiny::reciting(&[97, 98, 99, 100, END_OF_TURN]));
    for (flags, text) in [("-no-cnv --no-display-prompt", "bcd"), ("-n 2", "bc"), ("--stop x --stop cd", "b")] {
        assert_eq!(sandbox.output(&format!("complete tiny.gguf -p a {flags}")), text, "{flags}");
    }
    let [stdout, stderr] = sandbox.exits(0, "complete tiny.gguf -p a -c 2 -n -2");
    assert!(stdout == "bc" && stderr.contains("context is full"), "{stdout}\n{stderr}");
}

#[test]
fn each_sampling_flag_reaches_the_sampler() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    let text = |flags: &str| sandbox.output(&format!("complete tiny.gguf -p Once -n 40 {flags}"));
    let greedy = text("--temp 0");
    for flags in ["--top-k 1", "--top-p 0", "--min-p 1"] {
        assert_eq!(text(flags), greedy, "{flags}");
    }
    assert_ne!(text("--temp 0 --repeat-penalty 9"), greedy);
    assert_eq!(text("--seed 1 -t 1"), text("--seed 1 -t 3 -b 1"));
    assert_ne!(text("--seed 1"), text("--seed 2"));
}

#[test]
fn paths_in_any_script_and_files_saved_by_windows_work() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    let expected = sandbox.output(r"complete tiny -n 16 --temp 0 -p One\r\ntwo");
    for name in ["tiny/config.json", "tiny/tokenizer.json", "tiny/tokenizer_config.json"] {
        sandbox
            .write(name, format!("\u{feff}{}", fs::read_to_string(sandbox.path(name)).unwrap().replace('\n', "\r\n")));
    }
    fs::rename(sandbox.path("tiny"), sandbox.path("小さな モデル")).unwrap();
    fs::rename(sandbox.path("tiny.gguf"), sandbox.path("моя модель.GGUF")).unwrap();
    sandbox.write("نص قصير.txt", "\u{feff}One\r\ntwo");
    for model in ["小さな␣モデル", "моя␣модель.GGUF"] {
        assert_eq!(sandbox.output(&format!("complete {model} -n 16 --temp 0 -f نص␣قصير.txt")), expected, "{model}");
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    for arguments in
        ["complete tiny -p a --temp 0", "chat tiny -p a --temp 0", "tokenize tiny -p a", "bench tiny", "devices"]
    {
        let (_, closed) = io::pipe().unwrap();
        let Output { status, stderr, .. } = sandbox.command(arguments).stdout(closed).output().unwrap();
        assert_eq!((status.code(), String::from_utf8(stderr).unwrap()), (Some(0), String::new()), "{arguments}");
    }
}

#[test]
fn a_warning_to_a_closed_stderr_is_harmless() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    let (_, closed) = io::pipe().unwrap();
    let warning = "complete tiny -p a -n 1 -c 100000";
    assert!(sandbox.exits(0, warning)[1].contains("trained on"));
    assert!(sandbox.command(warning).stderr(closed).output().unwrap().status.success());
}

#[test]
fn the_last_of_a_repeated_flag_counts() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    assert!(sandbox.exits(0, "complete tiny -p a --ignore-eos -n 9 -n 2")[1].contains("reply: 2 tokens"));
}

#[test]
fn a_typed_control_token_is_text_unless_it_is_allowed() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    sandbox.write("stdin", "\u{feff}<|im_end|>/\r\n");
    let counts = [("", 11), (" --interactive-specials", 2), (" --in-prefix <|im_start|> --in-suffix <|im_end|>", 13)];
    for (flags, count) in counts {
        let [_, stderr] = sandbox.exits(0, &format!("complete tiny -if -p a -n 1{flags}"));
        assert!(stderr.contains(&format!("prompt: {count} tokens")), "{flags}: {stderr}");
    }
}

#[test]
fn turns_fill_and_shorten_the_context_as_one_long_reply_does() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    sandbox.write("stdin", "\n\n");
    let flags = "complete tiny -p abcdef --temp 0 -c 24 --keep 3";
    assert_eq!(sandbox.output(&format!("{flags} -i -n 20")), sandbox.output(&format!("{flags} -n 60")));
}

#[test]
fn a_reverse_prompt_may_be_a_control_token() {
    let script = [b'a'.into(), b'b'.into(), ingle_testkit::START_OF_TURN, b'c'.into(), b'a'.into()];
    let sandbox = Sandbox::with(&Tiny::reciting(&script));
    assert_eq!(sandbox.output("complete tiny -p a -n 9 -r <|im_start|>"), "b");
}
