//! HEIC files, as phones and cameras save their photos.

use heifer::{
    Options,
    heifer_isobmff::{HeifFile, boxes::Property},
};
use image::RgbaImage;

use crate::{
    Size,
    image_file::{ImageError, MAX_PIXELS},
};

impl From<heifer::Error> for ImageError {
    fn from(error: heifer::Error) -> Self {
        match error {
            heifer::Error::Unsupported(cause) => Self::Unsupported(format!("of an unusual kind ({cause})")),
            other => Self::Damaged(other.to_string()),
        }
    }
}

/// The main image's width and height, once it is cropped and rotated as the file says.
pub fn size(file: &[u8]) -> Result<Size, heifer::Error> {
    let file = HeifFile::parse(file)?;
    let (width, height) = file.image_size(file.primary_id)?.ok_or(heifer::Error::Invalid("no size"))?;
    let mut size = Size { width: width as usize, height: height as usize };
    let rounded =
        |(numerator, denominator): (u32, u32)| (f64::from(numerator) / f64::from(denominator)).round() as usize;
    for property in file.item_properties(file.primary_id)? {
        match *property {
            Property::CleanAperture { width, height, .. } => {
                size = Size { width: rounded(width), height: rounded(height) }
            }
            Property::Rotation(1 | 3) => size = size.transposed(),
            _ => {}
        }
    }
    Ok(size)
}

/// The main image, cropped and rotated. It has the [`size`] that the file states.
pub fn decode(file: &[u8]) -> Result<RgbaImage, heifer::Error> {
    // A panic is contained only on this thread.
    let image = heifer::decode_rgba8(file, &Options { max_threads: 1, max_pixels: MAX_PIXELS })?;
    let wrong_size = heifer::Error::Invalid("another size than it states");
    if (Size { width: image.width as usize, height: image.height as usize }) != size(file)? {
        return Err(wrong_size);
    }
    RgbaImage::from_raw(image.width, image.height, image.data).ok_or(wrong_size)
}
