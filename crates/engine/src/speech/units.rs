//! How samples, the encoder's positions and seconds relate.

/// Samples in a second.
pub const SAMPLE_RATE: usize = 16_000;
/// Samples in a position.
pub const POSITION: usize = 320;
/// Positions in a second.
pub const SECOND: usize = SAMPLE_RATE / POSITION;
