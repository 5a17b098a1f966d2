//! The sampling flags, and a model's own settings.

use ingle_testkit::Tiny;

use crate::sandbox::Sandbox;

#[test]
fn biases_penalties_and_their_order_decide_the_text() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    // The biases drown the model's own logits: `a` leads `b` by 500.
    let text = |flags: &str| sandbox.output(&format!("complete tiny -p x -n 8 -l 97+2000 -l 98+1500 {flags}"));
    for (flags, expected) in [
        ("--mirostat 2", "aaaaaaaa"),
        ("-l 97-inf", "bbbbbbbb"),
        ("--presence-penalty 800", "abaaaaaa"),
        ("--presence-penalty 800 --repeat-last-n 1", "abababab"),
        ("--frequency-penalty 200", "aaababab"),
        ("--frequency-penalty 200 --samplers top_k;temperature", "aaaaaaaa"),
        ("--frequency-penalty 200 --sampling-seq me", "aaaaaaaa"),
        // Once both have followed "aa", both are fined.
        ("--dry-multiplier 800 --dry-base 1", "aaabaaaa"),
        ("--dry-multiplier 800 --dry-sequence-breaker \\x61", "aaaaaaaa"),
    ] {
        assert_eq!(text(flags).trim_end(), expected, "{flags}");
    }
}

#[test]
fn a_folders_settings_are_the_defaults_survive_conversion_and_yield_to_flags() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    let text = |words: &str| sandbox.output(&format!("complete {words} -p x -n 4 -l 97+2000 -l 98+1500"));
    sandbox.write("tiny/generation_config.json", r#"{"repetition_penalty": 2}"#);
    sandbox.output("convert tiny --outfile converted.gguf");
    let texts = ["tiny", "converted.gguf", "converted.gguf --repeat-penalty 1"].map(text);
    assert_eq!(texts.each_ref().map(|text| text.trim_end()), ["abaa", "abaa", "aaaa"]);
}

#[test]
fn a_bad_value_is_named() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    for (flags, expected) in [
        ("--typical 2", "--typical"),
        ("--dry-base 0.5", "The DRY base is 0.5"),
        ("--dry-penalty-last-n -2", "or -1 for all"),
        ("--mirostat 3", "--mirostat"),
        ("--samplers top_k;tfs", "\"tfs\" is not a sampler"),
        ("--sampling-seq kq", "\"q\" is not a sampler"),
        ("-l 97", "504+1.5"),
        ("-l 260+1", "no token 260"),
    ] {
        sandbox.is_misuse(&format!("complete tiny -p x {flags}"), expected);
    }
    // No model is loaded first.
    sandbox.is_misuse("complete absent.gguf -p x --mirostat-lr -1", "--mirostat-lr: ");
    sandbox.is_misuse("LLAMA_ARG_TOP_P=2 serve absent.gguf --port 0", "LLAMA_ARG_TOP_P gives --top-p");
}
