//! `logits MODEL TOKEN…` writes the logits after each token to stdout, as little-endian `f32`.

use std::{env, error::Error, io::Write, path::Path};

use ingle_cpu::Cpu;
use ingle_models::{Model, Source};

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args_os().nth(1).ok_or("Usage: logits MODEL TOKEN…")?;
    let tokens = env::args().skip(2).map(|token| token.parse()).collect::<Result<Vec<u32>, _>>()?;
    let model = Model::build(&Source::open(Path::new(&path))?)?;
    if let Some(token) = tokens.iter().find(|&&token| token as usize >= model.vocabulary()) {
        return Err(format!("The model has no token {token}.").into());
    }
    let logits = ingle_testkit::logits(&Cpu::new(None)?, &model.graph.fused(), &tokens, 128);
    let bytes: Vec<u8> = logits.into_iter().flat_map(f32::to_le_bytes).collect();
    Ok(std::io::stdout().write_all(&bytes)?)
}
