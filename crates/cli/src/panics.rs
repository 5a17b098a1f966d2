//! Keeps panics that the library turns into errors off the terminal.

use std::panic;

/// The starts of the crates' names that decode audio and images.
const DECODERS: [&str; 9] = ["symphonia", "ropus", "rusty_aac", "heifer", "image-", "zune-", "png-", "gif-", "tiff-"];

/// A decoder may panic on a damaged file. That is caught and reported as an error, so its message is only logged.
pub fn hide_those_of_decoders() {
    let default_hook = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let file = info.location().map_or("", |location| location.file());
        let is_decoder = |folder: &str| DECODERS.iter().any(|name| folder.starts_with(name));
        if file.split(['/', '\\']).any(is_decoder) {
            tracing::debug!("A decoder {info}");
        } else {
            default_hook(info);
        }
    }));
}
