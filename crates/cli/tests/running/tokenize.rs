//! `ingle tokenize`. A tiny model's token for a byte is that byte's value.

use ingle_testkit::Tiny;

use crate::sandbox::Sandbox;

#[test]
fn flags_choose_the_text_and_how_it_is_read() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    sandbox.write("stdin", "\u{feff}a\r\n");
    for (flags, expected) in [
        ("--ids -p a##é", "[97, 256, 195, 169]\n"),
        ("--ids --stdin", "[97, 13, 10]\n"),
        (r"--ids -p \n", "[10]\n"),
        (r"--ids -p \n --no-escape", "[92, 110]\n"),
        ("--ids -p <|im_end|>", "[259]\n"),
        ("--ids -p <|im_end|> --no-parse-special", "[60, 124, 105, 109, 95, 101, 110, 100, 124, 62]\n"),
        ("-p a##", "    97 -> 'a'\n   256 -> '##'\n"),
    ] {
        for model in ["tiny", "tiny.gguf"] {
            assert_eq!(sandbox.output(&format!("tokenize {model} {flags}")), expected, "{model} {flags}");
        }
    }
}

#[test]
fn an_opening_token_is_added_unless_it_is_declined_and_no_weights_are_needed() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    sandbox.write("tiny/tokenizer_config.json", r#"{"add_bos_token": true, "bos_token": "<|endoftext|>"}"#);
    std::fs::remove_file(sandbox.path("tiny/model.safetensors")).unwrap();
    assert_eq!(sandbox.output("tokenize tiny --ids -p a"), "[257, 97]\n");
    assert_eq!(sandbox.output("tokenize tiny --ids -p a --no-bos"), "[97]\n");
}
