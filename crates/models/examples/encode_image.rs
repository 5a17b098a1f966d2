//! `encode_image PROJECTOR WIDTH HEIGHT FOLDER` reads an image's bytes from FOLDER/rgb. It prints the image's layout,
//! with a `#` for each token, and writes FOLDER/pixels and FOLDER/embeddings as little-endian `f32`.

use std::{env, error::Error, fs, path::Path};

use ingle_cpu::Cpu;
use ingle_media::{RgbImage, Size};
use ingle_models::{ImagePart, Projector};

fn main() -> Result<(), Box<dyn Error>> {
    let [path, width, height, folder] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("Usage: encode_image PROJECTOR WIDTH HEIGHT FOLDER".into());
    };
    let projector = Projector::open(Path::new(path))?;
    let folder = Path::new(folder);
    let size = Size { width: width.parse()?, height: height.parse()? };
    for part in projector.layout(size) {
        match part {
            ImagePart::Text(text) => print!("{text}"),
            ImagePart::Tokens(run) => print!("{}", "#".repeat(run.count)),
        }
    }
    let write = |name: &str, elements: Vec<f32>| {
        fs::write(folder.join(name), elements.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>())
    };
    let image = projector.prepare(&RgbImage::new(size, fs::read(folder.join("rgb"))?));
    write("pixels", image.pixel_values())?;
    Ok(write("embeddings", ingle_testkit::encode(&Cpu::new(None)?, &projector, &image))?)
}
