//! Picks devices by name or by merit.

use crate::{DeviceInfo, DeviceOptions, Error, GpuLayers, Kind, Search, Unavailable};

/// A way to find devices: [`find`](crate::find), or a test's made-up list.
pub type Find<'a> = &'a dyn Fn(Search) -> Vec<Result<DeviceInfo, Unavailable>>;

/// The devices to open, each with its proportion of the tensor split, which is 0 if no split is given.
pub fn choose(find: Find, choice: &DeviceOptions) -> Result<Vec<(DeviceInfo, f32)>, Error> {
    if let Some(&proportion) =
        choice.tensor_split.iter().find(|proportion| !proportion.is_finite() || **proportion < 0.0)
    {
        return Err(Error::BadProportion(proportion));
    }
    let names: Vec<_> = choice.names.iter().map(|name| name.trim()).filter(|name| !name.is_empty()).collect();
    let is_word = |name: &str, words: &[&str]| words.iter().any(|word| name.eq_ignore_ascii_case(word));
    let given = choice.tensor_split.iter().rposition(|&proportion| proportion > 0.0).map_or(0, |last| last + 1);
    let is_needed = choice.layers != GpuLayers::Last(0);
    let devices = match names.iter().find(|name| is_word(name, &["auto", "cpu", "none"])) {
        Some(word) if names.len() > 1 => return Err(Error::NotAlone(word.to_string())),
        Some(word) if !is_word(word, &["auto"]) => Vec::new(),
        None if !names.is_empty() => names.iter().map(|name| named(find, name)).collect::<Result<_, _>>()?,
        _ if is_needed => best(find(Search::Unnamed).into_iter().flatten().collect(), given > 0),
        _ => Vec::new(),
    };
    if given > devices.len() && !devices.is_empty() {
        let names: Vec<_> = devices.iter().map(|device| &device.name[..]).collect();
        return Err(Error::TooManyProportions { count: given, names: names.join(", ") });
    }
    let split = devices.into_iter().zip(choice.tensor_split.iter().copied().chain(std::iter::repeat(0.0)));
    Ok(split.filter(|&(_, proportion)| is_needed && (given == 0 || proportion > 0.0)).collect())
}

/// The device of that name, in upper or lower case.
pub fn named(find: Find, name: &str) -> Result<DeviceInfo, Error> {
    let mut advice = None;
    for found in find(Search::Named(name)) {
        match found {
            Ok(device) if device.name.eq_ignore_ascii_case(name) => return Ok(device),
            Ok(_) => {}
            Err(unavailable) => advice = Some(unavailable.advice),
        }
    }
    let others = find(Search::All).into_iter().flatten().map(|device| device.to_string());
    let name = name.into();
    let known = Vec::from_iter(["cpu".into()].into_iter().chain(others)).join(", ");
    Err(match advice {
        Some(advice) => Error::Unavailable { name, advice, known },
        None => Error::Unknown { name, known },
    })
}

/// The discrete GPUs or else the integrated ones. Unless `several` are wanted, the first with the most free memory.
fn best(mut devices: Vec<DeviceInfo>, several: bool) -> Vec<DeviceInfo> {
    let has_discrete = devices.iter().any(|device| device.kind == Kind::Discrete);
    devices.retain(|device| device.kind == if has_discrete { Kind::Discrete } else { Kind::Integrated });
    // A GPU is listed once for each API that drives it.
    let api = |device: &DeviceInfo| device.name.trim_end_matches(|letter: char| letter.is_ascii_digit()).to_owned();
    let first = devices.first().map(api);
    devices.retain(|device| Some(api(device)) == first);
    if several { devices } else { devices.into_iter().rev().max_by_key(|device| device.free).into_iter().collect() }
}
