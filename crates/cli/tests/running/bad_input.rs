//! Each kind of bad input gets one line that names its cause, and exit status 1. Bad usage gets 2.

use std::fs::{self, File};

use ingle_gguf::{Gguf, ShardLimit, Writer, write_shards};
use ingle_testkit::Tiny;
use serde_json::{Value, json};

use crate::sandbox::Sandbox;

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 270885792\n";
const WEB_PAGE: &[u8] = b"<!DOCTYPE html>\n<html><head><title>A model</title></head></html>\n";

/// `bytes` with `new` written over what comes `skip` bytes after the first `marker`.
fn overwritten(bytes: &[u8], marker: &str, skip: usize, new: &[u8]) -> Vec<u8> {
    let start =
        bytes.windows(marker.len()).position(|window| window == marker.as_bytes()).unwrap() + marker.len() + skip;
    [&bytes[..start], new, &bytes[start + new.len()..]].concat()
}

#[test]
fn a_damaged_gguf_file_is_named_with_the_cause() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    let sound = fs::read(sandbox.path("tiny.gguf")).unwrap();
    let cases: [(&[u8], &str); 8] = [
        (b"", "empty"),
        (&sound[..100], "truncated"),
        (&sound[..sound.len() - 100], "truncated"),
        (LFS_POINTER, "Git LFS pointer"),
        (WEB_PAGE, "web page"),
        (&overwritten(&sound, "GGUF", 0, &[4]), "version 4 is newer"),
        (&overwritten(&sound, "GGUF", 4, &[0xff; 8]), "again"),
        (&overwritten(&sound, "blk.0.attn_q.weight", 4 + 2 * 8, &[200]), "has type 200"),
    ];
    for (bytes, cause) in cases {
        sandbox.write("bad.gguf", bytes);
        for command in ["chat bad.gguf -p Hi", "complete bad.gguf -p Hi", "tokenize bad.gguf -p Hi", "bench bad.gguf"] {
            sandbox.refuses(command, &["bad.gguf", cause]);
        }
    }
}

#[test]
fn a_gguf_file_that_is_not_a_known_and_whole_model_is_refused() {
    type Change = fn(&mut Gguf);
    let cases: [(Change, &[&str]); 5] = [
        (|file| file.metadata.set("general.architecture", "novel"), &["architecture \"novel\"", "nearest"]),
        (|file| file.metadata.set("tokenizer.ggml.pre", "novel"), &["novel", "does not support"]),
        (
            |file| file.tensors.retain(|tensor| tensor.info.name != "blk.1.ffn_up.weight"),
            &["blk.1.ffn_up.weight is missing"],
        ),
        (|file| file.tensors[0].info.shape.reverse(), &["token_embd.weight has the shape [260, 64]"]),
        (|file| file.tensors.clear(), &["no weights"]),
    ];
    let sandbox = Sandbox::with(&Tiny::dense(64));
    for (change, words) in cases {
        let mut file = Gguf::open(sandbox.path("tiny.gguf")).unwrap();
        change(&mut file);
        let infos: Vec<_> = file.tensors.iter().map(|tensor| tensor.info.clone()).collect();
        let mut writer = Writer::new(File::create(sandbox.path("bad.gguf")).unwrap(), &file.metadata, &infos).unwrap();
        file.tensors.iter().for_each(|tensor| writer.write(&tensor.data).unwrap());
        writer.finish().unwrap();
        sandbox.refuses("chat bad.gguf -p Hi", &[&["bad.gguf"], words].concat());
    }
}

#[test]
fn shards_run_until_one_is_lost() {
    let sandbox = Sandbox::with(&Tiny { shards: 2, ..Tiny::dense(64) });
    let whole = Gguf::open(sandbox.path("tiny.gguf")).unwrap();
    write_shards(&whole, &sandbox.path("part"), ShardLimit::Tensors(11), &mut |_| {}).unwrap();
    let command = |model: &str| format!("complete {model} -p Hi -n 8 --temp 0");
    for (model, shard) in
        [("part-00001-of-00002.gguf", "part-00002-of-00002.gguf"), ("tiny", "tiny/model-00002-of-00002.safetensors")]
    {
        assert_eq!(sandbox.output(&command(model)), sandbox.output(&command("tiny.gguf")));
        fs::remove_file(sandbox.path(shard)).unwrap();
        sandbox.refuses(&command(model), &[shard.trim_start_matches("tiny/"), "missing"]);
    }
}

#[test]
fn a_damaged_or_missing_file_in_a_folder_is_named_with_the_cause() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    for name in ["model.safetensors", "config.json", "tokenizer.json"] {
        let path = sandbox.path("tiny").join(name);
        let sound = fs::read(&path).unwrap();
        let cut = if name == "model.safetensors" { "truncated" } else { "not valid" };
        let cases = [(&b""[..], "empty"), (WEB_PAGE, "web page"), (LFS_POINTER, "Git LFS pointer")];
        for (bytes, cause) in cases.into_iter().chain([(&sound[..sound.len() / 2], cut), (&[0x7f; 64][..], cut)]) {
            fs::write(&path, bytes).unwrap();
            sandbox.refuses("chat tiny -p Hi", &[name, cause]);
        }
        fs::remove_file(&path).unwrap();
        sandbox.refuses("chat tiny -p Hi", &[name]);
        fs::write(&path, sound).unwrap();
    }
}

#[test]
fn a_folder_that_is_not_a_known_and_whole_model_is_refused() {
    type Change = fn(&mut Tiny);
    let cases: [(Change, &[&str]); 4] = [
        (|model| model.config["model_type"] = "novel".into(), &["architecture \"novel\"", "nearest"]),
        (|model| model.tensors.retain(|tensor| tensor.name != "lm_head.weight"), &["lm_head.weight is missing"]),
        (|model| _ = model.tensors.pop(), &["blk.1.ffn_down.weight is missing"]),
        (|model| model.config["intermediate_size"] = 96.into(), &["ffn_gate.weight", "[64, 128]", "[64, 96]"]),
    ];
    let sandbox = Sandbox::with(&Tiny::dense(64));
    for (change, words) in cases {
        let mut model = Tiny::dense(64);
        change(&mut model);
        model.write_folder(sandbox.path("bad"));
        sandbox.refuses("chat bad -p Hi", words);
    }

    let mut tokenizer: Value = serde_json::from_slice(&fs::read(sandbox.path("tiny/tokenizer.json")).unwrap()).unwrap();
    tokenizer["pre_tokenizer"] = json!({"type": "Novel"});
    sandbox.write("tiny/tokenizer.json", tokenizer.to_string());
    sandbox.refuses("chat tiny -p Hi", &["tokenizer.json", "Novel"]);

    let weights = fs::read(sandbox.path("tiny/model.safetensors")).unwrap();
    sandbox.write("tiny/model.safetensors", overwritten(&weights, "\"dtype\":", 0, b" \"I16\""));
    sandbox.refuses("chat tiny -p Hi", &["tiny", "the tensor", "type I16"]);
}

#[test]
fn a_bad_path_or_prompt_is_refused() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    sandbox.write("long.txt", "x".repeat(600));
    sandbox.write("latin1.txt", b"caf\xe9");
    for (arguments, words) in [
        ("chat absent.gguf -p Hi", &["absent.gguf", "does not exist"][..]),
        ("chat tiny/model.safetensors -p Hi", &["Name the folder"]),
        ("complete tiny -f absent.txt", &["absent.txt"]),
        ("complete tiny -f latin1.txt", &["latin1.txt", "UTF-8"]),
        ("complete tiny -f long.txt", &["600 tokens", "holds 512"]),
        ("chat tiny.gguf -f long.txt -c 100", &["619 tokens", "holds 100"]),
        ("chat tiny", &["empty"]),
    ] {
        sandbox.refuses(arguments, words);
    }
}

#[test]
fn bad_usage_exits_with_2_and_names_the_word() {
    let sandbox = Sandbox::with(&Tiny::dense(64));
    for (arguments, word) in [
        ("chatter", "chatter"),
        ("chat -p Hi", "MODEL"),
        ("chat tiny --novel", "--novel"),
        ("chat tiny -m tiny.gguf", "--model"),
        ("complete tiny -n many", "many"),
        ("complete tiny --top-p 2", "--top-p"),
        ("complete tiny -p a -f stdin", "--file"),
        ("bench tiny -r 0", "--repetitions"),
        ("pull", "MODEL"),
    ] {
        sandbox.is_misuse(arguments, word);
    }
}
