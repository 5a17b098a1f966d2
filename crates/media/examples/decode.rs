//! `decode FILE [MEL_BINS]` writes a recording's 16 kHz samples, or the spectrogram of its first 30 s, as raw floats.

use std::io::{self, Write};

use ingle_media::{Audio, Mel};

fn write(values: &[f32]) -> io::Result<()> {
    io::stdout().write_all(&Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes())))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let file = arguments.next().ok_or("Name a file, or - for stdin.")?;
    let audio = if file == "-" { Audio::from_reader(io::stdin()) } else { Audio::open(file) };
    let mut audio = audio.map_err(|error| error.to_string())?;
    match arguments.next() {
        Some(mel_bins) => {
            let samples = audio.by_ref().collect::<Result<Vec<_>, _>>()?.concat();
            write(&Mel::new(mel_bins.parse()?).spectrogram(&samples, 3000))?;
        }
        None => audio.by_ref().try_for_each(|chunk| write(&chunk.map_err(io::Error::other)?))?,
    }
    audio.warnings().iter().for_each(|warning| eprintln!("{warning}"));
    Ok(())
}
