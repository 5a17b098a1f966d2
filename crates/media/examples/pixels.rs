//! Writes an image's width and height on a line, and then its RGB bytes.

use std::io::Write;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let file = std::fs::read(std::env::args_os().nth(1).ok_or("Name an image.")?)?;
    let image = ingle_media::RgbImage::decode(&file)?;
    let ingle_media::Size { width, height } = ingle_media::RgbImage::size(&file)?;
    println!("{width} {height}");
    Ok(std::io::stdout().write_all(&image.rgb)?)
}
