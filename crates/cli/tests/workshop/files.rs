//! `gguf` and its subcommands.

use ingle_gguf::Gguf;
use ingle_testkit::Tiny;
use serde_json::{Value, json};

use crate::{Sandbox, workshop};

fn header(sandbox: &Sandbox, file: &str) -> Value {
    serde_json::from_str(&sandbox.output(&format!("gguf show --json {file}"))).unwrap()
}

#[test]
fn show_lists_keys_and_tensors() {
    let sandbox = workshop(&Tiny::dense(64));
    let header = header(&sandbox, "tiny.gguf");
    assert_eq!(header["metadata"]["llama.attention.layer_norm_rms_epsilon"], json!({"type": "f32", "value": 1e-5}));
    assert_eq!(header["metadata"]["tokenizer.ggml.tokens"]["value"][259], "<|im_end|>");
    assert_eq!(
        header["tensors"][0],
        json!({"name": "token_embd.weight", "type": "F16", "shape": [64, 260], "bytes": 33280})
    );
    let text = sandbox.output("gguf show tiny.gguf");
    assert!(
        ["llama.block_count", "(260 in all)", "blk.1.ffn_down.weight", "[128, 64]"]
            .iter()
            .all(|part| text.contains(part))
    );
}

#[test]
fn keys_keep_their_type_and_removing_a_new_one_restores_the_file() {
    let sandbox = workshop(&Tiny::dense(64));
    let original = sandbox.read("tiny.gguf");
    for (key, arguments, kind, value) in [
        ("llama.rope.freq_base", "500", "f32", json!(500.0)),
        ("tokenizer.chat_template", "--from-file text", "string", json!(crate::TEXT)),
        ("new", "-3", "i64", json!(-3)),
        ("new", "nan", "string", json!("nan")),
        ("new", "7 --type U8", "u8", json!(7)),
        ("new", r#"["a","é"] --type [string]"#, "[string]", json!(["a", "é"])),
    ] {
        sandbox.output(&format!("gguf set tiny.gguf {key} {arguments} -o out.gguf"));
        assert_eq!(header(&sandbox, "out.gguf")["metadata"][key], json!({"type": kind, "value": value}));
    }
    sandbox.output("gguf remove out.gguf new");
    sandbox.refuses("gguf remove out.gguf new", &["out.gguf", "\"new\""]);
    sandbox.refuses("gguf set out.gguf llama.block_count -1", &["-1", "u32"]);
    sandbox.refuses("gguf set out.gguf new 1 --type word", &["word", "string"]);
    sandbox.refuses("gguf set out.gguf split.count 2", &["split.count"]);
    assert!(sandbox.read("out.gguf") == original && sandbox.read("tiny.gguf") == original);
}

#[test]
fn shards_can_be_edited_and_merge_into_the_file_that_was_split() {
    let sandbox = workshop(&Tiny::dense(64));
    assert_eq!(sandbox.output("gguf split tiny.gguf part --split-max-tensors 8").lines().count(), 3);
    sandbox.output("gguf set part-00001-of-00003.gguf general.name Parted");
    sandbox.output("gguf set tiny.gguf general.name Parted");
    sandbox.output("gguf merge part-00001-of-00003.gguf whole.gguf");
    assert!(sandbox.read("whole.gguf") == sandbox.read("tiny.gguf"));

    let shards = sandbox.output("gguf split part-00001-of-00003.gguf small.gguf --split-max-size 50k");
    let size = |shard| {
        Gguf::open_one(sandbox.path(shard)).unwrap().tensors.iter().map(|tensor| tensor.data.len()).sum::<usize>()
    };
    assert!(shards.starts_with("small-00001-of-") && shards.lines().all(|shard| size(shard) <= 50_000), "{shards}");
}

#[test]
fn check_counts_values_that_are_not_finite_by_tensor() {
    let sandbox = workshop(&Tiny::dense(64));
    assert!(sandbox.output("gguf check tiny.gguf").contains("21 tensors"));
    sandbox.output("quantize tiny.gguf q8.gguf Q8_0");
    // The file ends in a Q8_0 block, which starts with its scale.
    let mut bytes = sandbox.read("q8.gguf");
    let block = bytes.len() - 34;
    bytes[block..][..2].copy_from_slice(&[0xff, 0x7f]);
    sandbox.write("q8.gguf", &bytes);
    assert_eq!(sandbox.exits(1, "gguf check q8.gguf")[0], "blk.1.attn_k.weight: 32 NaN or infinite\n");
    sandbox.write("q8.gguf", &bytes[..block]);
    sandbox.refuses("gguf check q8.gguf", &["q8.gguf", "truncated"]);
}

#[test]
fn concurrent_edits_of_one_file_are_all_kept() {
    let sandbox = workshop(&Tiny::dense(64));
    let files = || std::fs::read_dir(sandbox.path("")).unwrap().count();
    let before = files();
    let start = |index| sandbox.command(&format!("gguf set tiny.gguf key.{index} {index}")).spawn().unwrap();
    for mut edit in Vec::from_iter((0..12).map(start)) {
        assert!(edit.wait().unwrap().success());
    }
    let metadata = Gguf::open(sandbox.path("tiny.gguf")).unwrap().metadata;
    for index in 0..12 {
        assert_eq!(metadata.require::<u32>(&format!("key.{index}")).unwrap(), index);
    }
    assert_eq!(files(), before);
}
