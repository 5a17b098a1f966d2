//! Tells a JPEG that lacks only its end marker from one that is cut short. The decoder takes both, and fills in what is
//! missing. Markers and scans are those of ITU-T T.81, annex B.

use std::ops::RangeInclusive;

use image::{DynamicImage, ImageFormat};

const START_OF_IMAGE: &[u8] = b"\xFF\xD8";
const END_OF_IMAGE: u8 = 0xD9;
const START_OF_SCAN: u8 = 0xDA;
const RESTART_INTERVAL: u8 = 0xDD;
const FIRST_RESTART: u8 = 0xD0;
const LAST_RESTART: u8 = 0xD7;
const BASELINE_FRAME: u8 = 0xC0;
const PROGRESSIVE_FRAME: u8 = 0xC2;

/// How many zeros at a file's end may be space that a download never filled.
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

/// Whether the scans that begin in `file` bring all of the image, and the last one reaches its last restart interval.
fn has_every_scan(file: &[u8]) -> bool {
    let mut frame = None;
    let mut restart_interval = 0;
    let mut restarts_to_come = 0;
    for (marker, body) in segments(file) {
        match (marker, body, &mut frame) {
            (BASELINE_FRAME..=PROGRESSIVE_FRAME, ..) => frame = Frame::parse(marker, body),
            (RESTART_INTERVAL, &[high, low], _) => restart_interval = u16::from_be_bytes([high, low]).into(),
            (FIRST_RESTART..=LAST_RESTART, ..) => restarts_to_come = usize::saturating_sub(restarts_to_come, 1),
            (START_OF_SCAN, [_, selectors @ .., first, last, approximation], Some(frame)) => {
                let ids = Vec::from_iter(selectors.iter().step_by(2).copied());
                frame.add_scan(&ids, *first..=*last, approximation & 0x0F);
                restarts_to_come = frame.mcus(&ids).saturating_sub(1).checked_div(restart_interval).unwrap_or(0);
            }
            _ => {}
        }
    }
    restarts_to_come == 0 && frame.is_some_and(|frame| frame.components.iter().all(|component| component.missing == 0))
}

struct Frame {
    is_progressive: bool,
    width: usize,
    height: usize,
    components: Vec<Component>,
}

struct Component {
    id: u8,
    horizontal_sampling: usize,
    vertical_sampling: usize,
    /// A bit for each of a block's 64 coefficients that no scan has finished.
    missing: u64,
}

impl Frame {
    fn parse(marker: u8, header: &[u8]) -> Option<Self> {
        let (&[_, height_high, height_low, width_high, width_low, _], components) = header.split_first_chunk()?;
        let width = u16::from_be_bytes([width_high, width_low]).into();
        let height = u16::from_be_bytes([height_high, height_low]).into();
        let component = |&[id, sampling, _]: &[u8; 3]| Component {
            id,
            horizontal_sampling: usize::from(sampling >> 4),
            vertical_sampling: usize::from(sampling & 0x0F),
            missing: u64::MAX,
        };
        let components = components.as_chunks().0.iter().map(component).collect();
        Some(Self { is_progressive: marker == PROGRESSIVE_FRAME, width, height, components })
    }

    /// Notes a scan of the components `ids`. A progressive one brings only `coefficients`, down to `lowest_bit`.
    fn add_scan(&mut self, ids: &[u8], coefficients: RangeInclusive<u8>, lowest_bit: u8) {
        let finished = match (self.is_progressive, lowest_bit) {
            (false, _) => u64::MAX,
            (true, 0) => coefficients.filter_map(|index| 1_u64.checked_shl(index.into())).sum(),
            (true, _) => 0,
        };
        for component in self.components.iter_mut().filter(|component| ids.contains(&component.id)) {
            component.missing &= !finished;
        }
    }

    /// The minimum coded units in a scan of the components `ids`. With one component, each is a single block.
    fn mcus(&self, ids: &[u8]) -> usize {
        let alone = self.components.iter().find(|component| ids == [component.id]);
        let along = |length: usize, sampling: fn(&Component) -> usize| {
            let finest = self.components.iter().map(sampling).fold(1, usize::max);
            (length * alone.map_or(1, sampling)).div_ceil(8 * finest)
        };
        along(self.width, |component| component.horizontal_sampling)
            * along(self.height, |component| component.vertical_sampling)
    }
}

/// Each marker with its segment, as far as they are whole. A thumbnail's lie within a segment, and do not count.
fn segments(mut rest: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        // A stuffed zero, a temporary marker, the start of the image and a fill byte are skipped.
        let is_marker = |pair: &[u8]| pair[0] == 0xFF && !matches!(pair[1], 0x00 | 0x01 | 0xD8 | 0xFF);
        let start = rest.windows(2).position(is_marker)?;
        let marker = rest[start + 1];
        rest = &rest[start + 2..];
        if matches!(marker, FIRST_RESTART..=LAST_RESTART | END_OF_IMAGE) {
            return Some((marker, &[][..]));
        }
        let (length, after) = rest.split_first_chunk()?;
        let (body, after) = after.split_at_checked(usize::from(u16::from_be_bytes(*length)).saturating_sub(2))?;
        rest = after;
        Some((marker, body))
    })
}
