//! Reads the images in a request. They come as data: nothing is fetched or opened.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use ingle::Image;
use ingle_media::RgbImage;

use crate::ApiError;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The image in the data URL at `field`. Its content tells its format, whatever its media type says.
pub fn from_url(field: &str, url: &str) -> Result<Image, ApiError> {
    let is_data = |head: &str| head.starts_with("data:") && head.ends_with(";base64");
    let refusal =
        "It must be the image's data, as data:image/png;base64,…. The server fetches no URL and opens no file.";
    let data = url.split_once(',').filter(|(head, _)| is_data(&head.to_ascii_lowercase()));
    from_base64(field, data.ok_or_else(|| ApiError::invalid(field, refusal))?.1)
}

/// The image in the base64 text at `field`. White space is skipped, as some encoders break their lines.
pub fn from_base64(field: &str, data: &str) -> Result<Image, ApiError> {
    let file = BASE64.decode(data.split_ascii_whitespace().collect::<String>());
    let file = file.map_err(|error| ApiError::invalid(field, format!("It is not valid base64. {error}")))?;
    RgbImage::size(&file).map_err(|error| ApiError::invalid(field, format!("The image cannot be read: {error}.")))?;
    Ok(Image::new(file))
}
