//! `--rope-*`, `--yarn-*`, `--override-kv` and `-ot`. The conformance tier compares their results with llama.cpp's.

use std::fs;

use ingle_testkit::Tiny;
use serde_json::Value;

use crate::sandbox::Sandbox;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    sandbox.output("links bin");
    sandbox.write("text", "Some words, and some more. ".repeat(3));
    sandbox
}

#[test]
fn every_command_runs_an_overridden_model_as_it_does_an_edited_copy() {
    let sandbox = sandbox();
    sandbox.output("gguf set tiny.gguf llama.rope.freq_base 50 -o edited.gguf");
    for command in [
        "chat -f text -n 1 --logprobs 1 --temp 0",
        "complete -f text -n 1 --logprobs 1 --temp 0",
        "embed -f text --pooling mean",
        "perplexity -f text -c 32",
        "trace -f text",
        "imatrix -f text -c 32 -o importance.gguf",
    ] {
        let result = |flags: &str| {
            _ = fs::remove_file(sandbox.path("importance.gguf"));
            (sandbox.output(&format!("{command} {flags}")), fs::read(sandbox.path("importance.gguf")).ok())
        };
        let expected = result("edited.gguf");
        assert!(result("tiny.gguf") != expected, "{command}");
        for flags in ["--rope-freq-base 50", "--override-kv llama.rope.freq_base=float:50"] {
            assert!(result(&format!("tiny.gguf {flags}")) == expected, "{command} {flags}");
        }
    }
}

#[test]
fn the_last_scale_counts_and_llama_cpps_unset_values_change_nothing() {
    let sandbox = sandbox();
    let scored = |variables: &str, flags: &str| {
        let [stdout, stderr] = sandbox.exits(0, &format!("{variables}bin/llama-embedding -m tiny -f text {flags}"));
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
        stdout
    };
    let plain = scored("", "--pooling mean");
    let unset = "--rope-freq-base 0 --rope-freq-scale 0 --yarn-orig-ctx 0 --yarn-ext-factor -1 --yarn-attn-factor -1 \
                 --yarn-beta-fast -1 --yarn-beta-slow -1.0";
    assert_eq!(scored("", &format!("--pooling mean {unset}")), plain);
    let scaled = scored("", "--pooling mean --rope-scale 4");
    assert_ne!(scaled, plain);
    for (variables, flags) in [
        ("", "--rope-scale 2 --rope-freq-scale 0.25"),
        ("LLAMA_ARG_ROPE_FREQ_SCALE=0.5 ", "--rope-scale 4"),
        ("LLAMA_ARG_ROPE_SCALE=4 ", "--rope-scaling linear"),
        ("LLAMA_ARG_ROPE_SCALING_TYPE=yarn LLAMA_ARG_YARN_EXT_FACTOR=0 ", "--rope-scale 4"),
    ] {
        assert_eq!(scored(variables, &format!("--pooling mean {flags}")), scaled, "{variables}{flags}");
    }
}

#[test]
fn a_bad_override_is_refused_with_its_cause() {
    let sandbox = sandbox();
    for (flags, words) in [
        ("--override-kv llama.block_count=2", "=bool:false"),
        ("--override-kv a=int:1,b=text:c", "type of b"),
        ("--override-kv a=bool:maybe", "\"maybe\" is no bool"),
        ("--rope-scaling ntk", "none, linear or yarn"),
        ("-ot exps", "exps=CPU"),
    ] {
        sandbox.is_misuse(&format!("complete tiny -p a {flags}"), words);
    }
    sandbox.refuses("complete tiny -p a --rope-scale 0", &["RoPE scale", "positive"]);
    sandbox.refuses("complete tiny -p a --override-kv lama.block_count=int:2", &["lama.block_count"]);
}

#[test]
fn every_command_takes_patterns_for_the_cpu_and_says_which_have_no_effect() {
    let sandbox = sandbox();
    for command in
        ["complete -p a -n 1", "perplexity -f text -c 32", "trace -p a", "bench -p 1 -n 0 -r 1 --no-ceilings"]
    {
        let [_, said] = sandbox.exits(0, &format!(r"{command} tiny -ot \.\d{{1,2}}\.ffn=CPU,attn=CUDA0 -ot exps=CPU"));
        assert!(said.contains("attn=CUDA0 is ignored") && !said.contains("ffn"), "{command}: {said}");
        sandbox.refuses(&format!("{command} tiny -ot (=CPU"), &["not a regular expression"]);
    }
    let rows = sandbox.output("bin/llama-bench -m tiny -ot ffn=CPU;attn=CPU,ffn=CPU -p 1 -n 0 -r 1 -o json");
    let rows: Vec<Value> = serde_json::from_str(&rows).unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["tensor_buft_overrides"])), ["ffn=CPU;attn=CPU", "ffn=CPU"]);
}
