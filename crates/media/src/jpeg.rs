//! Tells a JPEG that lacks only its end marker from one that is cut short. The decoder takes both, and fills in what is
//! missing. Markers and scans are those of ITU-T T.81, annex B.

use std::collections::HashMap;

use image::{DynamicImage, ImageFormat};

const START_OF_IMAGE: &[u8] = b"\xFF\xD8";
const END_OF_IMAGE: u8 = 0xD9;
const START_OF_SCAN: u8 = 0xDA;
const SEQUENTIAL_FRAMES: [u8; 2] = [0xC0, 0xC1];
const PROGRESSIVE_FRAME: u8 = 0xC2;

/// So many zeros at a file's end may be space that a download never filled.
const ZERO_RUN: usize = 16;

/// Whether `file` is a JPEG with no end marker.
pub fn lacks_end(file: &[u8]) -> bool {
    file.starts_with(START_OF_IMAGE) && segments(file).all(|(marker, _)| marker != END_OF_IMAGE)
}

/// The image of a JPEG with no end marker, unless some of it is missing.
///
/// A scan does not state its length. But it is whole if the image is the same whatever follows the file.
pub fn decode_unended(file: &[u8]) -> Option<DynamicImage> {
    // The first half of the marker may be there.
    let file = file.strip_suffix(b"\xFF").unwrap_or(file);
    if !has_every_scan(file) {
        return None;
    }
    let image = decode_before(file, 0x00)?;
    if decode_before(file, 0xA5)? != image {
        return None;
    }
    // Zeros are valid codes, which would stand in for the missing ones and then be left over.
    if let Some(shorter) = file.strip_suffix(&[0; ZERO_RUN])
        && decode_before(shorter, 0xA5).as_ref() == Some(&image)
    {
        return None;
    }
    Some(image)
}

/// Decodes `file` as if it went on with `filler` bytes, and then ended properly.
fn decode_before(file: &[u8], filler: u8) -> Option<DynamicImage> {
    let ended = [file, &[filler; 256], &[0xFF, END_OF_IMAGE]].concat();
    image::load_from_memory_with_format(&ended, ImageFormat::Jpeg).ok()
}

/// Whether the scans that begin in `file` bring all 64 coefficients of each component, down to their last bit.
fn has_every_scan(file: &[u8]) -> bool {
    // For each component's id, a bit for each coefficient that is still to come.
    let mut missing = HashMap::new();
    let mut is_progressive = false;
    for (marker, body) in segments(file) {
        if SEQUENTIAL_FRAMES.contains(&marker) || marker == PROGRESSIVE_FRAME {
            is_progressive = marker == PROGRESSIVE_FRAME;
            missing.extend(body.iter().skip(6).step_by(3).map(|&id| (id, u64::MAX)));
        } else if marker == START_OF_SCAN
            && let [_, components @ .., first, last, approximation] = body
        {
            let finished = match (is_progressive, approximation & 0x0F) {
                (false, _) => u64::MAX,
                (true, 0) => (*first..=*last.min(&63)).map(|coefficient| 1_u64 << coefficient).sum(),
                (true, _) => 0,
            };
            for &id in components.iter().step_by(2) {
                missing.entry(id).and_modify(|coefficients| *coefficients &= !finished);
            }
        }
    }
    !missing.is_empty() && missing.values().all(|&coefficients| coefficients == 0)
}

/// Each marker with its segment, as far as they are whole. A thumbnail's markers lie within a segment, and do not count.
fn segments(mut rest: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        // A stuffed zero, a restart, the start of the image and a fill byte have no segment.
        let is_marker = |pair: &[u8]| pair[0] == 0xFF && !matches!(pair[1], 0x00 | 0x01 | 0xD0..=0xD8 | 0xFF);
        let start = rest.windows(2).position(is_marker)?;
        let marker = rest[start + 1];
        if marker == END_OF_IMAGE {
            rest = &[];
            return Some((marker, rest));
        }
        let (length, after) = rest[start + 2..].split_first_chunk()?;
        let (body, after) = after.split_at_checked(usize::from(u16::from_be_bytes(*length)).saturating_sub(2))?;
        rest = after;
        Some((marker, body))
    })
}
