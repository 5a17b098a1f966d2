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
