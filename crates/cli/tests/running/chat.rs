//! `ingle chat` with one message, or piped lines. The conformance tier holds conversations at a terminal.

use ingle_testkit::{END_OF_TURN, Tiny};

use crate::sandbox::Sandbox;

#[test]
fn the_answer_goes_to_stdout_and_one_line_of_timings_to_stderr() {
    let sandbox = Sandbox::with(&Tiny::reciting(&[b'\n'.into(), b'O'.into(), b'K'.into(), END_OF_TURN]));
    for model in ["tiny", "-m tiny.gguf", "-hf tiny"] {
        let [stdout, stderr] = sandbox.exits(0, &format!("chat {model} -p Hi -ngl 0 -ub 4 -t 1"));
        assert_eq!(stdout, "OK\n");
        assert!(stderr.lines().count() == 1 && stderr.contains("prompt: 21 tokens"), "{stderr}");
    }
}

#[test]
fn a_message_is_the_same_from_a_flag_a_file_or_a_pipe() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    let prompt = r"<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nOne\n\ntwo<|im_end|>\n<|im_start|>assistant\n";
    let expected = sandbox.output(&format!("complete tiny -n 24 --temp 0 -p {prompt}")) + "\n";
    sandbox.write("unix.txt", "One\n\ntwo\n");
    sandbox.write("windows.txt", "\u{feff}One\r\n\r\ntwo\r\n");
    sandbox.write("mac.txt", "One\r\rtwo\r");
    let piped = "\u{feff}One\r\n\r\ntwo\r\n";
    let sources = [
        (r" -p One\n\ntwo", ""),
        (" -f unix.txt", "x"),
        (" -f windows.txt", ""),
        (" -f mac.txt", ""),
        ("", piped),
        (" -p One", "two\n"),
    ];
    for (source, stdin) in sources {
        sandbox.write("stdin", stdin);
        assert_eq!(sandbox.output(&format!("chat tiny -sys S -n 24 --temp 0{source}")), expected, "{source}");
    }
}

#[test]
fn a_piped_chat_goes_on_after_a_line_that_fails_and_then_exits_with_1() {
    let sandbox = Sandbox::with(&Tiny::reciting(&[b'\n'.into(), b'O'.into(), b'K'.into(), END_OF_TURN]));
    sandbox.write("notes.txt", "Keep me.");
    let too_long = "a".repeat(100);
    for (line, cause) in [
        ("/save absent/chat.json", "absent"),
        ("/save notes.txt", "notes.txt is not a saved chat"),
        ("/save notes.txt\nno", "Nothing was saved"),
        ("/load absent.json", "absent.json"),
        ("/read absent.txt", "absent.txt"),
        ("/image notes.txt", "image"),
        ("/regen", "no reply"),
        ("/sve chat.json", "no command /sve"),
        (&too_long, "tokens"),
    ] {
        for ending in ["", "/exit\n"] {
            sandbox.write("stdin", format!("{line}\nHi\n{ending}"));
            let [stdout, stderr] = sandbox.exits(1, "chat tiny -cnv -c 64");
            assert!(stdout == "OK\n" && stderr.contains(cause), "{line}: {stdout}{stderr}");
        }
    }
    assert_eq!(std::fs::read(sandbox.path("notes.txt")).unwrap(), b"Keep me.");

    sandbox.write("stdin", "Hi\r/save notes.txt\ry\r/load notes.txt\rHi\r");
    assert_eq!(sandbox.output("chat tiny -cnv"), "OK\nOK\n");
}
