//! The commands that make and measure model files, driven as a user drives them.

mod files;
mod measure;
mod quantize;
mod safety;
#[path = "../running/sandbox.rs"]
mod sandbox;

use std::fs;

use ingle_gguf::{Gguf, Tensor};
use ingle_testkit::Tiny;
use sandbox::Sandbox;

/// Two chunks of 48 tokens, and a few to spare.
const TEXT: &str =
    "The quick brown fox jumps over the lazy dog. Pack my box with five dozen liquor jugs, said Jo Quigley.\n";

/// The model as `tiny` and `tiny.gguf`, and [`TEXT`] as `text`.
fn workshop(model: &Tiny) -> Sandbox {
    let sandbox = Sandbox::with(model);
    sandbox.write("text", TEXT);
    sandbox
}

impl Sandbox {
    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn tensor(&self, file: &str, name: &str) -> Tensor {
        Gguf::open(self.path(file)).unwrap().tensors.into_iter().find(|tensor| tensor.info.name == name).unwrap()
    }

    fn values(&self, file: &str, name: &str) -> Vec<f32> {
        let Tensor { info, data } = self.tensor(file, name);
        let mut values = vec![0.0; info.shape.iter().product()];
        info.format.decode(&data, &mut values);
        values
    }
}

/// An importance matrix in the older form, with the mean squares of one tensor over three batches.
fn dat(name: &str, means: &[f32]) -> Vec<u8> {
    let [one, name_len, batches, len] = [1, name.len(), 3, means.len()].map(|number| (number as u32).to_le_bytes());
    let sums: Vec<_> = means.iter().flat_map(|mean| (3.0 * mean).to_le_bytes()).collect();
    [&one[..], &name_len, name.as_bytes(), &batches, &len, &sums].concat()
}
