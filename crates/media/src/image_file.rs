//! Image files, as upright RGB on white. Their content tells their format.

use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, metadata::Orientation};
use infer::image::is_heif;
use tiff::tags::Tag;

use crate::{contain::contain, heic, jpeg};

pub const MAX_PIXELS: u64 = 100_000_000;
/// The most pixels along a side, since resizing keeps weights for each.
const MAX_SIDE: u32 = 65_535;
/// The most bytes in a pixel: four channels of 16 bits.
const MAX_PIXEL_BYTES: u64 = 8;

/// Why an image cannot be read. Its text is a clause, to follow the image's name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImageError {
    /// The file has no bytes, or no pixels.
    #[error("it is empty")]
    Empty,
    /// The file is no supported kind of image, but this.
    #[error("it is {0}, not an image in a supported format. Convert it to JPEG or PNG")]
    Unsupported(String),
    /// The file's header gives this width and height.
    #[error("it has {0} x {1} pixels, which is over the limit of {limit} million, or {MAX_SIDE} on a side. Scale it down", limit = MAX_PIXELS / 1_000_000)]
    TooLarge(u32, u32),
    /// The file cannot be decoded.
    #[error("it is damaged or cut short ({0})")]
    Damaged(String),
}

impl From<image::ImageError> for ImageError {
    fn from(error: image::ImageError) -> Self {
        let cause = error.to_string().trim().trim_end_matches('.').to_owned();
        match error {
            image::ImageError::Unsupported(_) => Self::Unsupported(format!("of an unusual kind ({cause})")),
            _ => Self::Damaged(cause),
        }
    }
}

/// A decoded image, or the first frame or page of several.
pub struct RgbImage {
    /// Pixels in a row.
    pub width: usize,
    /// Rows of pixels.
    pub height: usize,
    /// Three bytes for each pixel, from the top left.
    pub rgb: Vec<u8>,
}

/// An image's size in pixels, as its file states it.
#[derive(Clone, Copy, PartialEq)]
pub struct Dimensions {
    pub width: u32,
    pub height: u32,
}

impl Dimensions {
    /// The size after a quarter turn.
    pub fn transposed(self) -> Self {
        Self { width: self.height, height: self.width }
    }

    /// Refuses an image that is empty or too large.
    fn check(self) -> Result<Self, ImageError> {
        let Self { width, height } = self;
        match u64::from(width) * u64::from(height) {
            0 => Err(ImageError::Empty),
            1..=MAX_PIXELS if width.max(height) <= MAX_SIDE => Ok(self),
            _ => Err(ImageError::TooLarge(width, height)),
        }
    }
}

impl RgbImage {
    /// The width and height that [`RgbImage::decode`] gives, from the file's header alone.
    pub fn size(file: &[u8]) -> Result<[usize; 2], ImageError> {
        use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
        let size = contain(damaged, || {
            if is_heif(file) {
                return heic::size(file)?.check();
            }
            let (decoder, orientation) = open(file)?;
            let (width, height) = decoder.dimensions();
            let stored = Dimensions { width, height };
            let is_rotated = matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH);
            Ok(if is_rotated { stored.transposed() } else { stored })
        })?;
        Ok([size.width as usize, size.height as usize])
    }

    /// Decodes a whole file.
    pub fn decode(file: &[u8]) -> Result<Self, ImageError> {
        contain(damaged, || {
            let image = decode_upright(file)?;
            let width = image.width() as usize;
            let height = image.height() as usize;
            let rgb = if image.color().has_alpha() {
                image.into_rgba8().as_chunks().0.iter().flat_map(on_white).collect()
            } else {
                image.into_rgb8().into_raw()
            };
            Ok(Self { width, height, rgb })
        })
    }
}

fn decode_upright(file: &[u8]) -> Result<DynamicImage, ImageError> {
    if is_heif(file) {
        heic::size(file)?.check()?;
        return Ok(heic::decode(file)?.into());
    }
    let (decoder, orientation) = open(file)?;
    let mut image = if jpeg::lacks_end(file) {
        jpeg::decode_unended(file).ok_or_else(|| damaged("its end is missing"))?
    } else {
        DynamicImage::from_decoder(decoder)?
    };
    image.apply_orientation(orientation);
    Ok(image)
}

fn open(file: &[u8]) -> Result<(impl ImageDecoder, Orientation), ImageError> {
    let Some(format) = image::guess_format(file).ok().filter(|format| format.reading_enabled()) else {
        let kind = infer::get(file).map_or("of an unknown kind", |kind| kind.mime_type());
        return Err(if file.is_empty() { ImageError::Empty } else { ImageError::Unsupported(kind.into()) });
    };
    if format == ImageFormat::Tiff && starts_with_thumbnail(file) {
        return Err(ImageError::Unsupported("a camera's raw file, or a TIFF that starts with a thumbnail".into()));
    }
    let mut reader = ImageReader::with_format(Cursor::new(file), format);
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_PIXELS * MAX_PIXEL_BYTES);
    reader.limits(limits);
    let mut decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    Dimensions { width, height }.check()?;
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    Ok((decoder, orientation))
}

/// Whether a TIFF's first image is marked as a smaller copy of another, as in DNG and NEF. Only the first is read.
fn starts_with_thumbnail(file: &[u8]) -> bool {
    const REDUCED_RESOLUTION: u32 = 1;
    let kind =
        tiff::decoder::Decoder::new(Cursor::new(file)).and_then(|mut tiff| tiff.get_tag_u32(Tag::NewSubfileType));
    kind.is_ok_and(|kind| kind & REDUCED_RESOLUTION != 0)
}

fn on_white(&[red, green, blue, alpha]: &[u8; 4]) -> [u8; 3] {
    [red, green, blue].map(|value| 255 - ((u32::from(255 - value) * u32::from(alpha) + 127) / 255) as u8)
}

fn damaged(cause: &str) -> ImageError {
    ImageError::Damaged(cause.into())
}

#[test]
fn a_side_past_the_limit_is_refused_however_thin_the_image() {
    for (width, height) in [(MAX_SIDE, 1), (MAX_SIDE + 1, 1), (1, MAX_SIDE + 1)] {
        let mut file = Cursor::new(Vec::new());
        image::GrayImage::new(width, height).write_to(&mut file, ImageFormat::Png).unwrap();
        assert_eq!(matches!(open(file.get_ref()), Err(ImageError::TooLarge(..))), width != MAX_SIDE);
    }
}
