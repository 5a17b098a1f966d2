//! Decoders and format facts against the `gguf` package and ggml, through the digests that `scripts/digests.py` writes.

use ingle_quant::Format;

const BLOCKS: usize = 2048;

fn random_bytes(mut state: u64, count: usize) -> Vec<u8> {
    let next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 56) as u8
    };
    std::iter::repeat_with(next).take(count).collect()
}

fn digest(values: &[f32]) -> u64 {
    let bits = values.iter().map(|value| if value.is_nan() { 1 } else { value.to_bits() });
    bits.fold(0, |total, bits| total.wrapping_mul(1099511628211).wrapping_add(bits.into()))
}

#[test]
fn every_format_decodes_random_blocks_as_ggml_does() {
    let expected: Vec<&str> = include_str!("digests.txt").lines().collect();
    assert_eq!(expected.len(), Format::ALL.len());
    for &format in Format::ALL {
        let id = format.id();
        let len = format.block_len();
        let size = format.block_bytes();
        let unaligned = [vec![0], random_bytes(id.into(), BLOCKS * size)].concat();
        let mut values = vec![0.0; BLOCKS * len];
        format.decode(&unaligned[1..], &mut values);
        let line = format!("{format} {id} {len} {size} {:016x}", digest(&values));
        assert!(expected.contains(&line.as_str()), "digests.txt lacks: {line}");
    }
}

#[test]
fn formats_are_found_by_id_and_by_name_in_any_case() {
    assert_eq!(Format::from_id(12), Some(Format::Q4_K));
    assert_eq!(Format::from_id(4), None);
    assert_eq!("iq2_Xs".parse(), Ok(Format::IQ2_XS));
    let message = "Q7".parse::<Format>().unwrap_err().to_string();
    assert!(message.contains("'Q7'") && message.contains("Q4_K, Q5_K"), "{message}");
}

#[test]
#[should_panic(expected = "whole number of Q4_0 blocks")]
fn part_of_a_block_is_refused() {
    Format::Q4_0.decode(&[0; 18], &mut [0.0; 33]);
}
