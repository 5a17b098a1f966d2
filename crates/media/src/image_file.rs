//! Image files, as upright RGB on white. Their content tells their format.

use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, metadata::Orientation};
use infer::image::is_heif;
use tiff::tags::Tag;

use crate::{RgbImage, Size, contain::contain, heic, jpeg};

pub const MAX_PIXELS: u64 = 100_000_000;
/// The most pixels along a side, since resizing keeps weights for each.
const MAX_SIDE: usize = 65_535;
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
    /// The file's header gives this size.
    #[error("it has {} x {} pixels, which is over the limit of {limit} million, or {MAX_SIDE} on a side. Scale it down", .0.width, .0.height, limit = MAX_PIXELS / 1_000_000)]
    TooLarge(Size),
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

/// The size that a file states, unless it is empty or too large.
fn checked(size: Size) -> Result<Size, ImageError> {
    if size.width.max(size.height) > MAX_SIDE || size.area() > MAX_PIXELS as usize {
        Err(ImageError::TooLarge(size))
    } else if size.area() == 0 {
        Err(ImageError::Empty)
    } else {
        Ok(size)
    }
}

fn stored_size(decoder: &impl ImageDecoder) -> Size {
    let (width, height) = decoder.dimensions();
    Size { width: width as usize, height: height as usize }
}

impl RgbImage {
    /// The size that [`RgbImage::decode`] gives, from the file's header alone.
    pub fn size(file: &[u8]) -> Result<Size, ImageError> {
        use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
        contain(damaged, || {
            if is_heif(file) {
                return checked(heic::size(file)?);
            }
            let (decoder, orientation) = open(file)?;
            let stored = stored_size(&decoder);
            let is_rotated = matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH);
            Ok(if is_rotated { stored.transposed() } else { stored })
        })
    }

    /// Decodes a whole file, or the first frame or page of several.
    pub fn decode(file: &[u8]) -> Result<Self, ImageError> {
        contain(damaged, || {
            let image = decode_upright(file)?;
            let size = Size { width: image.width() as usize, height: image.height() as usize };
            let rgb = if image.color().has_alpha() {
                image.into_rgba8().as_chunks().0.iter().flat_map(on_white).collect()
            } else {
                image.into_rgb8().into_raw()
            };
            Ok(Self::new(size, rgb))
        })
    }
}

fn decode_upright(file: &[u8]) -> Result<DynamicImage, ImageError> {
    if is_heif(file) {
        checked(heic::size(file)?)?;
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
    checked(stored_size(&decoder))?;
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
        image::GrayImage::new(width as u32, height as u32).write_to(&mut file, ImageFormat::Png).unwrap();
        assert_eq!(matches!(open(file.get_ref()), Err(ImageError::TooLarge(..))), width != MAX_SIDE);
    }
}
