//! Reading and writing agree with each other and with Python's `gguf` package.

use ingle_gguf::{Array, Metadata, TensorInfo, Value, Writer};
use ingle_quant::Format;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::{TINY, assert_refused, contents, info, parse, write};

fn tiny_metadata() -> Metadata {
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", "tiny");
    metadata.set("general.alignment", 64u32);
    metadata.set("u8", 200u8);
    metadata.set("i8", -100i8);
    metadata.set("u16", 60_000u16);
    metadata.set("i16", -30_000i16);
    metadata.set("u32", 4_000_000_000u32);
    metadata.set("i32", -2_000_000_000);
    metadata.set("u64", 1u64 << 63);
    metadata.set("i64", -(1i64 << 62));
    metadata.set("f32", 0.5f32);
    metadata.set("f64", 0.1f64);
    metadata.set("bool", true);
    metadata.set("strings", vec!["a", "", "▁日本"]);
    metadata.set("floats", vec![1.5f32, -2.0]);
    metadata.set("nested", vec![Array::I32(vec![1, 2]), Array::I32(vec![3])]);
    metadata
}

fn tiny_tensors() -> Vec<(TensorInfo, Vec<u8>)> {
    vec![
        (info("matrix", Format::F32, &[3, 2]), (0..6u8).flat_map(|n| f32::from(n).to_le_bytes()).collect()),
        (info("blocks", Format::Q8_0, &[32, 2]), (0..68).collect()),
        (info("halves", Format::F16, &[32]), [0x00, 0x3c].repeat(32)),
    ]
}

#[test]
fn reads_what_python_wrote_as_version_2_or_3() {
    for version in [2, 3] {
        let mut file = TINY.to_vec();
        file[4] = version;
        let model = parse(&file).unwrap();
        assert_eq!(model.metadata, tiny_metadata());
        assert_eq!(contents(&model), tiny_tensors());
    }
}

#[test]
fn writes_the_same_bytes_as_python() {
    assert_eq!(write(&tiny_metadata(), &tiny_tensors(), 7), TINY);
}

#[test]
fn integers_are_read_from_any_type_that_fits() {
    let metadata = tiny_metadata();
    assert_eq!(metadata.require::<usize>("u8").unwrap(), 200);
    assert_eq!(metadata.require::<u64>("u32").unwrap(), 4_000_000_000);
    assert_refused(metadata.require::<u32>("u64"), "\"u64\" should be an integer from 0 to 4294967295");
    assert_refused(metadata.require::<u64>("i8"), "but is I8(-100)");
}

#[test]
fn an_absent_key_differs_from_a_mistyped_one() {
    let metadata = tiny_metadata();
    assert_eq!(metadata.optional::<&[f32]>("floats").unwrap(), Some(&[1.5, -2.0][..]));
    assert_eq!(metadata.optional::<&str>("absent").unwrap(), None);
    assert_refused(metadata.require::<&str>("absent"), "\"absent\" is missing");
    assert_refused(metadata.optional::<&[i32]>("floats"), "should be an array of i32, but is an array of f32");
}

#[test]
fn replacing_a_key_keeps_its_place() {
    let mut metadata = Metadata::default();
    let mut more = Metadata::default();
    for key in ["c", "b", "a"] {
        metadata.set(key, 1);
    }
    more.set("d", 2);
    more.set("c", 3);
    metadata.extend(more);
    assert_eq!(metadata.remove("b"), Some(Value::I32(1)));
    assert_eq!(metadata.iter().collect::<Vec<_>>(), [("c", &3.into()), ("a", &1.into()), ("d", &2.into())]);
}

#[test]
fn the_writer_refuses_too_much_or_too_little_data() {
    let start = || Writer::new(Vec::new(), &Metadata::default(), &[info("t", Format::F32, &[2])]).unwrap();
    assert_refused(start().write(&[0; 9]), "more data");
    let mut writer = start();
    writer.write(&[0; 5]).unwrap();
    assert_refused(writer.finish(), "last 3 bytes of tensor \"t\"");
}

fn values() -> impl Strategy<Value = Value> {
    let flat = prop_oneof![
        any::<Vec<u8>>().prop_map(Array::from),
        any::<Vec<i16>>().prop_map(Array::from),
        any::<Vec<u64>>().prop_map(Array::from),
        any::<Vec<bool>>().prop_map(Array::from),
        vec(-1e30..1e30f64, 0..9).prop_map(Array::from),
        vec(any::<String>(), 0..9).prop_map(Array::from),
    ];
    prop_oneof![
        any::<i8>().prop_map(Value::from),
        any::<u32>().prop_map(Value::from),
        any::<String>().prop_map(Value::from),
        flat.prop_recursive(3, 12, 3, |inner| vec(inner, 0..3).prop_map(Array::from)).prop_map(Value::from),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_model_survives_writing_and_reading(
        entries in vec((any::<String>(), values()), 0..6),
        alignment_bits in 0..10u32,
        shapes in vec((select(vec![Format::F32, Format::BF16, Format::Q4_0, Format::Q6_K]), vec(0..4usize, 1..5)), 0..6),
        piece in 1..500usize,
    ) {
        let mut metadata = Metadata::default();
        entries.into_iter().for_each(|(key, value)| metadata.set(key, value));
        metadata.set("general.alignment", 1u32 << alignment_bits);
        let tensors: Vec<_> = shapes.into_iter().enumerate().map(|(index, (format, mut shape))| {
            shape[0] *= format.block_len();
            let info = info(&index.to_string(), format, &shape);
            let data = (0..info.bytes()).map(|at| (at * 7 + index) as u8).collect();
            (info, data)
        }).collect();

        let file = write(&metadata, &tensors, piece);
        prop_assert_eq!(file.len() % (1 << alignment_bits), 0);
        let model = parse(&file).unwrap();
        prop_assert_eq!(contents(&model), tensors);
        prop_assert_eq!(model.metadata, metadata);
    }

    #[test]
    fn a_corrupted_file_is_refused_or_consistent(edits in vec(any::<(Index, u8)>(), 1..4)) {
        let mut file = TINY.to_vec();
        edits.into_iter().for_each(|(at, byte)| *at.get_mut(&mut file) = byte);
        prop_assert!(parse(&file).ok().is_none_or(|model| model.tensors.iter().all(|t| t.data.len() == t.info.bytes())));
    }
}
