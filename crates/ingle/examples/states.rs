//! Writes a speech model's encoder states for a recording's first window, as little-endian `f32`s.
//!
//! The conformance tests compare them with another program's: `states MODEL RECORDING`.

use std::{error::Error, io::Write, path::PathBuf};

use ingle_engine::speech::{Graphs, Network, SpeechModel, TranscriptionHandle};
use ingle_media::{Audio, Mel};
use ingle_models::{Source, Speech, SpeechSizes};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [model, recording] = &arguments[..] else { return Err("Name a model and a recording.".into()) };
    let Speech { sizes, encoder, cross_kv, decoder, alignment_heads } = Speech::build(&Source::open(model)?)?;
    let SpeechSizes { audio_positions, text_positions, .. } = sizes;
    let mel = Mel::new(sizes.bands);
    let graphs = Graphs { encoder, cross_kv, decoder, audio_positions, text_positions, alignment_heads };
    let spectrogram = Box::new(move |samples: &[f32], frames| mel.spectrogram(samples, frames));
    let mut network = Network::new(&ingle_cpu::Cpu::new(None)?, graphs, spectrogram)?;
    let samples = Audio::open(recording)?.collect::<Result<Vec<_>, _>>()?.concat();
    let states = network.encode(&samples, &TranscriptionHandle::default())?;
    Ok(std::io::stdout().write_all(&states.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>())?)
}
