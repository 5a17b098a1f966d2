//! The flags of a vision model, and the reading of image files.

use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use clap::Args;
use ingle::{Image, LoadOptions};
use ingle_media::RgbImage;

const MAX_FILE_BYTES: u64 = 1 << 30;
pub const TEXT_ONLY: &str =
    "This model reads only text. For images, use a vision model, or name its projector with --mmproj.";

#[derive(Args)]
#[command(next_help_heading = "Images")]
pub struct VisionFlags {
    /// The model's projector, as a GGUF file or a safetensors folder [default: the one beside the model] (-mm)
    #[arg(long, alias = "mm", value_name = "PATH")]
    mmproj: Option<PathBuf>,
    /// Leave the projector out, and take only text
    #[arg(long, conflicts_with = "mmproj")]
    no_mmproj: bool,
    /// The most tokens for an image, where the model has a choice; fewer are faster, and show less detail
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 14))]
    image_max_tokens: Option<u32>,
}

impl VisionFlags {
    pub fn apply(&self, options: &mut LoadOptions) {
        options.projector = self.mmproj.clone();
        options.text_only = self.no_mmproj;
        options.image_max_tokens = self.image_max_tokens.map(|most| most as usize);
    }
}

/// Reads an image file. It is decoded once here, so that an error is reported at once and with its name.
pub fn read_image(path: &Path) -> anyhow::Result<Image> {
    let read = || {
        ensure!(path.metadata()?.len() <= MAX_FILE_BYTES, "it is larger than the limit of 1 GiB");
        let file = std::fs::read(path)?;
        RgbImage::decode(&file)?;
        Ok(Image::new(file))
    };
    read().map_err(|error| anyhow!("{} cannot be read: {error}.", path.display()))
}
