//! Reading GGUF files, making them, and running their weights in a graph of one's own.

use std::{cell::Cell, fs, path::Path};

use ingle::gguf::{Gguf, Value};
use ingle::{ErrorKind, Format, QuantizeOptions, quantize};
use ingle_gguf::{Array, Metadata};
use ingle_testkit::Tiny;

use crate::{greedy, load};

#[path = "../../examples/graph.rs"]
#[expect(dead_code, reason = "its main")]
mod example;

#[test]
fn the_examples_llama_says_what_the_engines_does() {
    let (model, folder) = load(&Tiny::dense(64), 128);
    let mut tokens = model.tokenizer().encode("A prompt of more than one page", true, true);
    let mut reply = model.complete_tokens(&tokens, &greedy(24)).unwrap();
    reply.text().unwrap();
    let mut program = example::llama(&Gguf::open(folder.path().join("tiny.gguf")).unwrap()).unwrap();
    example::extend(&mut program, &mut tokens, 24).unwrap();
    assert_eq!(&tokens[30..], reply.tokens());
}

#[test]
fn metadata_comes_in_order_and_in_its_widest_types() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut metadata = Metadata::default();
    metadata.set("z", u64::MAX);
    metadata.set("y", vec![Array::from(vec![-128_i8]), Array::from(vec![0.1_f32]), Array::from(vec![true])]);
    fs::write(&file, ingle_gguf::Writer::new(Vec::new(), &metadata, &[]).unwrap().finish().unwrap()).unwrap();
    let nested = [Value::Integer(-128), Value::Float(0.1_f32.into()), Value::Bool(true)];
    let nested = Value::Array(nested.map(|one| Value::Array(vec![one])).into());
    let read = Gguf::open(&file).unwrap();
    assert_eq!(Vec::from_iter(read.metadata()), [("z", Value::Integer((1 << 64) - 1)), ("y", nested)]);
    assert!(read.get("x").is_none() && read.tensor("x").is_none());
    assert_eq!(Gguf::open(file.path().with_extension("gone")).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn each_option_reaches_the_quantized_file() {
    let folder = tempfile::tempdir().unwrap();
    let mut model = Tiny::dense(64);
    let mut options = QuantizeOptions::default();
    let input = model.write_folder(folder.path().join("tiny"));
    let output = folder.path().join("out.gguf");
    options.output_format = Some(Format::F32);
    options.embedding_format = Some(Format::F16);
    options.tensor_formats = vec![(r"1\.ffn_up".into(), Format::Q8_0)];
    options.name = Some("Mine".into());
    let last = Cell::new((0, 0));
    quantize(&input, &output, "q4_0", &options, &|progress| last.set((progress.done, progress.total))).unwrap();

    let file = Gguf::open(&output).unwrap();
    let tensor = |name: &str| file.tensor(&format!("{name}.weight")).unwrap();
    let formats =
        ["output", "token_embd", "blk.1.ffn_up", "blk.0.ffn_up"].map(|name| tensor(name).format().to_string());
    assert_eq!(formats, ["F32", "F16", "Q8_0", "Q4_0"]);
    assert_eq!(tensor("token_embd").values(), model.tensor("model.embed_tokens.weight").values);
    assert_eq!(file.get("general.name"), Some(Value::Text("Mine".into())));
    let bytes = file.tensors().iter().map(|tensor| tensor.bytes().len() as u64).sum();
    assert_eq!(last.get(), (bytes, bytes));
}

#[test]
fn a_refused_or_cancelled_quantization_leaves_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let input = Tiny::dense(256).write_gguf(folder.path().join("in.gguf"), ingle_testkit::Format::F16);
    let output = folder.path().join("out.gguf");
    fs::write(&output, "old").unwrap();
    let fail = |input: &Path, file_type: &str, change: fn(&mut QuantizeOptions)| {
        let mut options = QuantizeOptions::default();
        change(&mut options);
        let at_the_end = |progress: ingle::Progress| _ = (progress.done == progress.total).then(|| progress.cancel());
        quantize(input, &output, file_type, &options, &at_the_end).unwrap_err().kind()
    };
    assert_eq!(fail(&input, "Q8_0", |_| {}), ErrorKind::Cancelled);
    assert_eq!(fail(&folder.path().join("gone.gguf"), "Q8_0", |_| {}), ErrorKind::NotFound);
    assert_eq!([fail(&input, "Q9", |_| {}), fail(&input, "IQ1_S", |_| {})], [ErrorKind::Setting; 2]);
    assert_eq!(fail(&input, "Q8_0", |options| options.threads = Some(0)), ErrorKind::Setting);
    assert_eq!(
        fail(&input, "Q8_0", |options| options.tensor_formats.push(("(".into(), Format::F16))),
        ErrorKind::Setting
    );
    assert_eq!((fs::read(&output).unwrap(), fs::read_dir(&folder).unwrap().count()), (b"old".into(), 2));
}
