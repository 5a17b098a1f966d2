//! How samples, positions and seconds relate.

/// Samples in a second.
pub const SAMPLE_RATE: usize = 16_000;
/// Samples in a position.
pub const POSITION: usize = 320;
/// Positions in a second.
pub const SECOND: usize = SAMPLE_RATE / POSITION;
/// The silence that is left before a window's first sound, and how far a timestamp may be moved to a quieter place.
pub const MARGIN: usize = SECOND / 5;
