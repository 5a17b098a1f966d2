//! `encode_image PROJECTOR WIDTH HEIGHT FOLDER` reads an image's bytes from FOLDER/rgb. It prints the image's layout, with a
//! `#` for each row, and writes FOLDER/pixels and FOLDER/rows as little-endian `f32`.

use std::{env, error::Error, fs, path::Path};

use ingle_cpu::Cpu;
use ingle_models::{ImagePart, Projector};

fn main() -> Result<(), Box<dyn Error>> {
    let [path, width, height, folder] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("Usage: see PROJECTOR WIDTH HEIGHT FOLDER".into());
    };
    let projector = Projector::open(Path::new(path))?;
    let folder = Path::new(folder);
    let width = width.parse()?;
    let height = height.parse()?;
    for part in projector.layout(width, height) {
        match part {
            ImagePart::Text(text) => print!("{text}"),
            ImagePart::Tokens(run) => print!("{}", "#".repeat(run.count)),
        }
    }
    let write = |name: &str, elements: Vec<f32>| {
        fs::write(folder.join(name), elements.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>())
    };
    let image = projector.prepare(width, height, &fs::read(folder.join("rgb"))?);
    write("pixels", (0..image.tiles()).flat_map(|tile| image.pixel_values(tile)).collect())?;
    Ok(write("rows", projector.compile(&Cpu::new(None)?)?.encode(image)?)?)
}
