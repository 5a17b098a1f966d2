//! A loaded model's files are overwritten or truncated. It gives the same text or an error. Windows allows neither.
#![cfg(unix)]

use std::{
    fs::{self, File},
    path::Path,
    time::SystemTime,
};

use ingle::{
    Conversation, Image, LoadOptions, Message, Model, PromptCache, Recording, ReplyOptions, TranscribeOptions,
    Transcriber,
};
use ingle_cpu::Cpu;
use ingle_gguf::{Gguf, Tensor};
use ingle_graph::{Backend, Limits, Step};
use ingle_models::Source;
use ingle_testkit::{Format, Tiny, bitmap, test_image};

use crate::greedy;

/// What `cp` and `truncate` do to a file.
const CHANGES: [fn(&Path); 2] = [
    |path| fs::write(path, vec![0x3c; fs::metadata(path).unwrap().len() as usize]).unwrap(),
    |path| fs::write(path, "").unwrap(),
];

/// Dates a file back, because a file system's clock ticks only every few milliseconds.
fn aged(path: &Path) -> &Path {
    File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    path
}

fn on_cpu() -> LoadOptions {
    let mut options = LoadOptions::default();
    options.devices = vec!["cpu".into()];
    options.batch = Some(32);
    options
}

fn complete(model: &Model, options: &ReplyOptions) -> Result<String, ingle::Error> {
    model.complete("A prompt", options)?.text()
}

#[track_caller]
fn assert_changed(error: impl ToString, file: &str) {
    let message = error.to_string();
    assert!(message.contains(&format!("{file}: the file was changed while it was in use")), "{message}");
}

/// Renames to `path` a tiny model whose token table is padded until it stays in the file.
fn write_with_large_table(path: &Path) {
    const ROWS: usize = 270_000;
    let small = Tiny::dense(64).write_gguf(path.with_file_name("small.gguf"), Format::F32);
    let Gguf { metadata, mut tensors } = Gguf::open(small).unwrap();
    for Tensor { info, data } in &mut tensors {
        if ["token_embd.weight", "output.weight"].contains(&info.name.as_str()) {
            info.shape[1] = ROWS;
            let mut padded = vec![0; info.bytes()];
            padded[..data.len()].copy_from_slice(data);
            *data = padded.into();
        }
    }
    ingle_gguf::write_file(path, &metadata, &tensors, &mut |_| {}).unwrap().commit().unwrap();
}

#[test]
fn a_token_table_in_a_changed_file_gives_errors_and_a_replaced_file_the_same_text() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("large.gguf");
    for change in CHANGES {
        write_with_large_table(&path);
        let replaced = Model::load_with(&path, &on_cpu()).unwrap();
        let text = complete(&replaced, &greedy(2)).unwrap();
        write_with_large_table(&path);
        let changed = Model::load_with(aged(&path), &on_cpu()).unwrap();
        change(&path);
        for _ in 0..2 {
            assert_changed(complete(&changed, &greedy(2)).unwrap_err(), "large.gguf");
        }
        assert_eq!(complete(&replaced, &greedy(2)).unwrap(), text);
        assert!(replaced.is_running() && !changed.is_running());
    }
}

#[test]
fn experts_that_run_from_a_changed_file_give_an_error() {
    for change in CHANGES {
        let folder = tempfile::tempdir().unwrap();
        let weights = Tiny::experts(64).write_folder(folder.path()).join("model.safetensors");
        aged(&weights);
        let graph = ingle_models::Model::build(&Source::open(folder.path()).unwrap()).unwrap().graph.fused();
        let short_of_memory = Cpu::new(Some(2)).unwrap().within(0);
        let mut program = short_of_memory.compile(&graph, Limits { tokens: 2, outputs: 1 }).unwrap();
        let mut step = Step::default();
        step.push(&[65, 66], 0, &[0], 1);
        program.run(&step).unwrap();
        change(&weights);
        assert_changed(program.run(&step).unwrap_err(), "model.safetensors");
    }
}

#[test]
fn a_model_and_a_draft_in_memory_give_the_same_text_but_start_no_prompt_cache() {
    for change in CHANGES {
        let folder = tempfile::tempdir().unwrap();
        let [own, draft] =
            ["own.gguf", "draft.gguf"].map(|name| Tiny::dense(64).write_gguf(folder.path().join(name), Format::Q8_0));
        let mut loading = on_cpu();
        loading.draft = Some(draft.clone());
        let model = Model::load_with(aged(&own), &loading).unwrap();
        let mut options = greedy(12);
        options.speculation.min_tokens = 2;
        let text = complete(&model, &options).unwrap();
        change(&own);
        change(&draft);
        assert_eq!(complete(&model, &options).unwrap(), text);
        // The cache would be marked with the hash of the other weights.
        options.prompt_cache = Some(PromptCache::new(folder.path().join("prompt.cache")));
        assert_changed(complete(&model, &options).unwrap_err(), "own.gguf");
    }
}

#[test]
fn an_image_encoder_is_not_loaded_from_a_changed_file() {
    let image = Image::new(bitmap(&test_image(40, 24), 40));
    let asking = Conversation::new(vec![Message::new("user", "What is it?").with_image(image)]);
    for change in CHANGES {
        let folder = tempfile::tempdir().unwrap();
        let weights = Tiny::vision("smolvlm").write_folder(folder.path()).join("model.safetensors");
        aged(&weights);
        let [unused, used] = [(); 2].map(|()| Model::load_with(folder.path(), &on_cpu()).unwrap());
        let answer = |model: &Model| model.respond(&asking, &greedy(6))?.text();
        let text = answer(&used).unwrap();
        change(&weights);
        assert_changed(answer(&unused).unwrap_err(), "model.safetensors");
        assert_eq!(answer(&used).unwrap(), text);
    }
}

#[test]
fn a_speech_model_in_memory_gives_the_same_text() {
    for change in CHANGES {
        let folder = tempfile::tempdir().unwrap();
        let weights = Tiny::speech(" Hey,Bob!").write_folder(folder.path()).join("model.safetensors");
        let transcriber = Transcriber::load_with(folder.path(), &on_cpu()).unwrap();
        change(&weights);
        let tone = Recording::from_samples((0..16_000).map(|time| (time as f32 / 9.0).sin() / 2.0).collect(), 16_000);
        let mut segments = transcriber.transcribe(tone.unwrap(), &TranscribeOptions::default()).unwrap();
        assert_eq!(segments.next().unwrap().unwrap().text.trim(), "Hey,Bob!");
    }
}

#[test]
fn a_file_that_changes_while_it_is_quantized_gives_an_error_and_no_output() {
    for change in CHANGES {
        let folder = tempfile::tempdir().unwrap();
        let input = Tiny::dense(64).write_gguf(folder.path().join("in.gguf"), Format::F16);
        let output = folder.path().join("out.gguf");
        let quantized = ingle::quantize(aged(&input), &output, "Q8_0", &Default::default(), &|_| change(&input));
        assert_changed(quantized.unwrap_err(), "in.gguf");
        assert!(!output.exists());
    }
}
