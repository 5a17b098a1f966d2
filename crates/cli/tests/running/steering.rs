//! The flags that steer a reply.

use std::fs;

use ingle_testkit::{END_OF_TURN, Tiny};
use serde_json::{Value, json};

use crate::sandbox::Sandbox;

#[test]
fn each_kind_of_constraint_is_taken_from_a_flag_and_from_a_file_saved_by_windows() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    sandbox.write("yes.gbnf", "\u{feff}# One word\r\nroot ::= word\r\nword ::= \"yes\"\r\n");
    sandbox.write("seven.json", "\u{feff}{\r\n  \"const\": 7\r\n}\r\n");
    for (flags, text) in [
        ("--grammar root::=\"no\"", "no"),
        ("--grammar-file yes.gbnf", "yes"),
        ("-j {\"const\":true}", "true"),
        ("-jf seven.json", "7"),
        ("--regex -a{3} --beams 2", "-aaa"),
    ] {
        assert_eq!(sandbox.output(&format!("complete tiny -p a -n 99 --temp 0 {flags}")).trim(), text, "{flags}");
    }
    sandbox.write("bad.gbnf", "root ::= word\nword ::= [a-");
    sandbox.refuses("complete tiny -p a --grammar-file bad.gbnf", &["bad.gbnf", "line 2"]);
    sandbox.exits(2, "complete tiny -p a --regex a -jf seven.json");
}

#[test]
fn a_lazy_constraint_starts_at_its_trigger() {
    let sandbox = Sandbox::with(&Tiny::reciting(&[97, 98, 99, 100, 101, END_OF_TURN]));
    assert_eq!(sandbox.output("complete tiny -p a --regex dxy --grammar-trigger d"), "bcdxy");
}

#[test]
fn log_probabilities_are_lines_of_json() {
    let sandbox = Sandbox::with(&Tiny::reciting(&[97, 98, 99, END_OF_TURN]));
    let output = sandbox.output("complete tiny -p ca --logprobs 2 --prompt-logprobs");
    let lines: Vec<Value> = output.lines().map(|line| line.parse().unwrap()).collect();
    let shown = lines.iter().map(|line| format!("{} {} {}", line["prompt"], line["text"], line["top"][0]["token"]));
    let expected = ["true \"a\" 259", "false \"b\" 98", "false \"c\" 99", "false \"<|im_end|>\" 259"];
    assert_eq!(Vec::from_iter(shown), expected);
    assert!(lines[0]["logprob"].as_f64().unwrap() < -5.0 && lines[1]["logprob"].as_f64().unwrap() > -0.01);
}

#[test]
fn a_completion_goes_on_past_a_full_context_unless_told_not_to() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    let text = |flags: &str| sandbox.output(&format!("complete tiny -p Once␣more -c 24 --temp 0 {flags}"));
    let lengths = ["-n 60", "-n -2", "--no-context-shift"].map(|flags| text(flags).len());
    assert_eq!(lengths, [60, 16, 16]);
    assert_eq!(text("-n 60 --keep -1"), text("-n 60 --keep 9"));
    assert_ne!(text("-n 60 --keep -1"), text("-n 60"));
}

#[test]
fn drafts_are_counted_and_change_no_text() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    let run = |flags: &str| sandbox.exits(0, &format!("complete tiny -p Once -n 40 --seed 1 --draft-min 3 {flags}"));
    let [[plain, plain_log], [drafted, drafted_log]] = ["--spec-type none", "-md tiny.gguf --draft-max 4"].map(run);
    assert!(
        plain == drafted && drafted_log.contains("draft tokens accepted") && !plain_log.contains("draft"),
        "{drafted_log}"
    );
}

#[test]
fn a_prompt_cache_is_reused_and_is_tied_to_the_cache_types() {
    let sandbox = Sandbox::with(&Tiny::dense(128));
    let command = "complete tiny -p Once␣upon␣a␣time -n 4 --temp 0 --prompt-cache saved";
    sandbox.refuses(&format!("{command} --prompt-cache-ro"), &["saved"]);
    let [first, second] = [(); 2].map(|()| sandbox.exits(0, &format!("{command} --prompt-cache-all")));
    assert!(first[0] == second[0] && second[1].contains("16 tokens (15 reused)"), "{}", second[1]);
    sandbox.refuses(&format!("{command} -ctk q8_0"), &["saved", "cache types"]);
    sandbox.refuses(&format!("{command}/below/a/file"), &["saved/below"]);
}

#[test]
fn adapters_are_applied_at_their_scales_and_a_prompt_cache_is_tied_to_them() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    let name = |part: &str| format!("base_model.model.model.layers.0.self_attn.o_proj.lora_{part}.weight");
    let adapter = Tiny::new(Value::Null, [(name("A"), vec![32, 64]), (name("B"), vec![64, 32])]);
    let folder = adapter.write_folder(sandbox.path("a,b"));
    fs::rename(folder.join("model.safetensors"), folder.join("adapter_model.safetensors")).unwrap();
    let configure = |alpha: u32| {
        let config = json!({"peft_type": "LORA", "r": 32, "lora_alpha": alpha, "target_modules": ["o_proj"]});
        sandbox.write("a,b/adapter_config.json", config.to_string());
    };
    configure(64);
    let command = |flags: &str| format!("complete tiny -p Once -n 24 --temp 0 {flags}");
    let [plain, off, on, scaled] = ["-t 1", "--lora-scaled a,b:0", "--lora a,b", "--lora-scaled a,b:1"]
        .map(|flags| sandbox.output(&command(flags)));
    assert!(plain == off && on == scaled && plain != on, "{plain}\n{off}\n{on}\n{scaled}");
    sandbox.refuses(&command("--lora-scaled absent:1,tiny:2"), &["absent:"]);

    assert_eq!([(); 2].map(|()| sandbox.output(&command("--prompt-cache saved --lora a,b"))), [on, scaled]);
    sandbox.refuses(&command("--prompt-cache saved"), &["other adapters"]);
    sandbox.refuses(&command("--prompt-cache saved --lora-scaled a,b:0.5"), &["other adapters"]);
    configure(32);
    sandbox.refuses(&command("--prompt-cache saved --lora a,b"), &["other adapters"]);
}
