//! The one way in which formats pack small codes into bytes.
//!
//! Bytes come in runs of `STRIDE`. The first `STRIDE` codes take the lowest `BITS` bits of a run's bytes, the next
//! `STRIDE` codes the bits above those, and so on until the run is full.

/// Reads `N` codes from the start of `bytes`.
#[inline(always)]
pub fn unpack<const BITS: usize, const STRIDE: usize, const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut codes = [0; N];
    let runs = bytes[..N * BITS / 8].as_chunks::<STRIDE>().0;
    for (index, layer) in codes.as_chunks_mut::<STRIDE>().0.iter_mut().enumerate() {
        for (code, byte) in layer.iter_mut().zip(&runs[index * BITS / 8]) {
            *code = byte >> (index * BITS % 8) & ((1 << BITS) - 1);
        }
    }
    codes
}

/// Writes the low `BITS` bits of each code to the start of `bytes`.
#[inline(always)]
pub fn pack<const BITS: usize, const STRIDE: usize>(codes: &[u8], bytes: &mut [u8]) {
    let runs = bytes[..codes.len() * BITS / 8].as_chunks_mut::<STRIDE>().0;
    for (run, layers) in runs.iter_mut().zip(codes.as_chunks::<STRIDE>().0.chunks_exact(8 / BITS)) {
        *run = [0; STRIDE];
        for (index, layer) in layers.iter().enumerate() {
            for (byte, code) in run.iter_mut().zip(layer) {
                *byte |= (code & ((1 << BITS) - 1)) << (index * BITS);
            }
        }
    }
}
