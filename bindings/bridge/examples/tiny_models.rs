//! Writes the models and the image that the bindings' tests use into a folder: `tiny_models FOLDER`.
//!
//! In all of them, a byte's token is its value.

use std::{env, fs, path::PathBuf};

use ingle_testkit::{END_OF_TURN, Format, Tiny, test_image};

fn main() {
    let folder = PathBuf::from(env::args_os().nth(1).expect("Name a folder."));
    fs::create_dir_all(&folder).unwrap();
    let greeting = Vec::from_iter("\nHi, Zoë!".bytes().map(u32::from).chain([END_OF_TURN]));
    let models = [
        // Its greedy text never ends, and its context is too long for a test to fill.
        ("endless", Tiny::dense(64).with("max_position_embeddings", 1 << 20)),
        ("greeter", Tiny::reciting(&greeting)),
        ("embedder", Tiny::encoder(0)),
        ("reranker", Tiny::encoder(1)),
        ("whisper", Tiny::speech(" Hi!")),
        ("short-whisper", shortened(Tiny::speech(" Hi!"))),
        ("markup-whisper", Tiny::speech(" a\n<b>&")),
        // Quantizing it takes long enough to be cancelled.
        ("wide", Tiny::dense(512)),
    ];
    for (name, model) in models {
        model.write_gguf(folder.join(format!("{name}.gguf")), Format::F16);
    }
    Tiny::vision("smolvlm").write_folder(folder.join("vision"));

    let pixels = test_image(16, 16);
    let header = [54 + pixels.len() as i32, 0, 54, 40, 16, 16, 24 << 16 | 1, 0, 0, 0, 0, 0, 0].map(i32::to_le_bytes);
    fs::write(folder.join("image.bmp"), [&b"BM"[..], header.as_flattened(), &pixels].concat()).unwrap();
}

/// Cuts a Whisper's window from 30 seconds to two, which valgrind can afford. A position has a timestamp's token.
fn shortened(mut whisper: Tiny) -> Tiny {
    const CUT: usize = 1400;
    for name in ["model.encoder.embed_positions.weight", "model.decoder.embed_tokens.weight", "proj_out.weight"] {
        let table = whisper.tensor(name);
        table.shape[0] -= CUT;
        table.values.truncate(table.shape.iter().product());
    }
    let vocabulary = whisper.tensor("proj_out.weight").shape[0];
    whisper.with("max_source_positions", 1500 - CUT).with("vocab_size", vocabulary)
}
