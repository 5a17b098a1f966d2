//! Each kind of wrong or damaged file gets its own message.

use ingle_gguf::{Array, Metadata, Writer};
use ingle_quant::Format;

use crate::{TINY, assert_refused, info, parse};

/// The fixture with `bytes` written `skip` bytes after the string `name`.
///
/// After a key come its type (4 bytes) and value. After the name of a matrix come its number of dimensions (4),
/// the dimensions (8 each), its type (4) and its offset (8).
fn patched(name: &str, skip: isize, bytes: &[u8]) -> Vec<u8> {
    let encoded = [&(name.len() as u64).to_le_bytes(), name.as_bytes()].concat();
    let end = TINY.windows(encoded.len()).position(|window| window == encoded).unwrap() + encoded.len();
    let mut file = TINY.to_vec();
    file[end.strict_add_signed(skip)..][..bytes.len()].copy_from_slice(bytes);
    file
}

#[test]
fn other_kinds_of_file_are_named() {
    let cases: [(&[u8], &str); 10] = [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\r\n<!doctype html><html>", "saved web page"),
        (b"<html>", "saved web page"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
        (b"tjgg\x03\0\0\0", "GGML format"),
        (b"PK\x03\x04", "starts with \"PK\\x03\\x04\""),
        (b"GGUF\0\0\0\x03", "big-endian"),
        (b"GGUF\x01\0\0\0", "version 1 is obsolete"),
        (b"GGUF\x04\0\0\0", "version 4 is newer"),
    ];
    for (file, expected) in cases {
        assert_refused(parse(file), expected);
    }
}

#[test]
fn a_file_cut_at_any_length_is_called_truncated() {
    for len in 1..TINY.len() {
        assert_refused(parse(&TINY[..len]), &format!("truncated: it has {len} bytes"));
    }
}

#[test]
fn huge_counts_are_refused_before_anything_is_allocated() {
    // The tensor count, the key count and the first key's length.
    for at in [8, 16, 24] {
        for (count, expected) in [(u64::MAX, "limit of"), (1 << 40, "limit of"), (1 << 20, "truncated")] {
            let mut file = TINY.to_vec();
            file[at..at + 8].copy_from_slice(&count.to_le_bytes());
            assert_refused(parse(&file), expected);
        }
    }
    assert_refused(parse(&patched("strings", 8, &[0xff; 8])), "limit of");
}

#[test]
fn damaged_metadata_is_explained() {
    assert_refused(parse(&patched("i8", -2, b"u8")), "key \"u8\" appears twice");
    assert_refused(parse(&patched("i8", -2, b"\xff")), "not UTF-8");
    assert_refused(parse(&patched("i8", 0, &[13])), "unknown type 13");
    assert_refused(parse(&patched("bool", 4, &[2])), "neither 0 nor 1");
    assert_refused(parse(&patched("general.alignment", 4, &[0])), "power of two, but is U32(0)");
    assert_refused(parse(&patched("general.alignment", 4, &[48])), "power of two, but is U32(48)");
}

#[test]
fn damaged_tensors_are_named() {
    assert_refused(parse(&patched("blocks", -6, b"matrix")), "tensor \"matrix\" appears twice");
    assert_refused(parse(&patched("blocks", 0, &[5])), "\"blocks\" has 5 dimensions");
    assert_refused(parse(&patched("blocks", 4, &[33])), "rows of 33 values, which do not divide into Q8_0 blocks");
    assert_refused(parse(&patched("blocks", 12, &[0xff; 8])), "\"blocks\" overflows");
    assert_refused(parse(&patched("matrix", 12, &(1u64 << 61).to_le_bytes())), "\"matrix\" overflows");
    assert_refused(parse(&patched("blocks", 20, &[99])), "\"blocks\" has type 99");
    assert_refused(parse(&patched("blocks", 24, &[32])), "offset 32, not a multiple of the alignment 64");
    assert_refused(parse(&patched("blocks", 24, &[0])), "\"matrix\" and \"blocks\" overlap");
    assert_refused(parse(&patched("blocks", 24, &(u64::MAX - 63).to_le_bytes())), "\"blocks\" overflows");
}

#[test]
fn q2_0_with_blocks_of_128_is_told_apart_from_damage() {
    let infos = [info("first", Format::Q2_0, &[128, 33]), info("second", Format::F32, &[1])];
    let mut writer = Writer::new(Vec::new(), &Metadata::default(), &infos).unwrap();
    writer.write(&[0; 66 * 18 + 4]).unwrap();
    let mut file = writer.finish().unwrap();
    assert!(parse(&file).is_ok());
    let offset_at = file.windows(6).position(|window| window == b"second").unwrap() + 6 + 4 + 8 + 4;
    // The first is 33 × 34 bytes, aligned to 32.
    for (offset, expected) in [(1152_u64, "\"first\" is in the Q2_0 of Prism ML's fork"), (1120, "overlap")] {
        file[offset_at..][..8].copy_from_slice(&offset.to_le_bytes());
        assert_refused(parse(&file), expected);
    }
}

#[test]
fn arrays_nest_eight_deep_and_no_deeper() {
    let write = |depth| {
        let mut metadata = Metadata::default();
        metadata.set("deep", (1..depth).fold(Array::U8(vec![]), |inner, _| Array::Array(vec![inner])));
        Writer::new(Vec::new(), &metadata, &[]).and_then(Writer::finish)
    };
    assert!(parse(&write(8).unwrap()).is_ok());
    assert_refused(write(9), "deeper than the limit of 8");

    let array_of_one_array = b"\x09\0\0\0\x01\0\0\0\0\0\0\0";
    let up_to_first_array = 24 + 8 + "deep".len() + 4;
    let file = [&write(1).unwrap()[..up_to_first_array], &array_of_one_array.repeat(100_000)].concat();
    assert_refused(parse(&file), "deeper than the limit of 8");
}

#[test]
fn the_writer_refuses_what_a_reader_would() {
    let write = |infos: &[_]| Writer::new(Vec::new(), &Metadata::default(), infos);
    assert_refused(write(&[info("t", Format::Q4_K, &[576, 4])]), "rows of 576");
    assert_refused(write(&[info("t", Format::F32, &[1; 5])]), "5 dimensions");
    assert_refused(write(&[info("t", Format::F32, &[1]), info("t", Format::F32, &[1])]), "appears twice");
}
