//! Refuses to download a model that this machine's memory could not hold.

use ingle_devices::Kind;
use ingle_hub::Offer;
use ingle_workshop::quantize::Mix;

/// The types to suggest for safetensors, largest first.
const SMALLER_TYPES: [&str; 5] = ["Q6_K", "Q5_K_M", "Q4_K_M", "Q3_K_M", "Q2_K"];

pub fn check(offer: &Offer) -> Result<(), String> {
    let host = ingle_memory::installed() as u64;
    // Listing the GPUs starts their drivers.
    check_against(offer, host).or_else(|_| {
        let gpus = ingle_devices::list().into_iter().filter(|gpu| gpu.kind == Kind::Discrete);
        // Two APIs may each list the same GPU.
        let mut gpus = Vec::from_iter(gpus.filter_map(|gpu| Some((gpu.pci_address, gpu.total?))));
        gpus.sort();
        gpus.dedup_by_key(|(address, _)| address.clone());
        check_against(offer, host + gpus.iter().map(|(_, bytes)| bytes).sum::<u64>())
    })
}

fn check_against(offer: &Offer, memory: u64) -> Result<(), String> {
    let Offer { name, is_folder, .. } = offer;
    let (repo, quant) = name.split_once(':').unwrap_or((name, "Q8_0"));
    let mut alternatives = offer.alternatives.clone();
    let mut bytes = offer.bytes;
    if *is_folder {
        bytes = converted_size(offer.bytes, quant);
        alternatives =
            SMALLER_TYPES.map(|quant| (format!("{repo}:{quant}"), converted_size(offer.bytes, quant))).into();
    }
    if bytes <= memory {
        return Ok(());
    }
    // A suggestion leaves room for a KV cache, and for other programs.
    let fitting = alternatives.into_iter().filter(|(_, bytes)| *bytes <= memory - memory / 4);
    let advice = match fitting.max_by_key(|(_, bytes)| *bytes) {
        Some((name, bytes)) => format!("{name} would fit, at {}", size(bytes)),
        None => "Choose a smaller model or type".into(),
    };
    Err(format!(
        "{name} takes {}, and this machine has {} of memory, so it was not downloaded. {advice}. To fetch it all \
         the same, run `ingle pull --force {name}`.",
        size(bytes),
        size(memory)
    ))
}

/// About how large 16-bit weights of this size are in the type `quant`, whose most sensitive tensors take more bits.
fn converted_size(bytes: u64, quant: &str) -> u64 {
    let Ok(Mix { format, .. }) = quant.parse() else { return bytes };
    let main = bytes / 512 * format.row_bytes(256) as u64;
    if format.row_bytes(256) < 200 { main + main / 10 } else { main }
}

fn size(bytes: u64) -> String {
    if bytes < 1_000_000_000 { format!("{} MB", bytes / 1_000_000) } else { format!("{:.1} GB", bytes as f64 / 1e9) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GB: u64 = 1_000_000_000;

    #[test]
    fn the_largest_type_that_leaves_room_is_suggested() {
        let alternatives = [("Q2_K", 5), ("Q3_K_M", 7), ("Q4_K_S", 9), ("Q4_K_M", 12)];
        let alternatives = alternatives.map(|(quant, size)| (format!("o/m:{quant}"), size * GB)).into();
        let offer = Offer { name: "o/m".into(), bytes: 12 * GB, is_folder: false, alternatives };
        assert_eq!(check_against(&offer, 12 * GB), Ok(()));
        let message = check_against(&offer, 10 * GB).unwrap_err();
        assert!(message.starts_with("o/m takes 12.0 GB, and this machine has 10.0 GB"), "{message}");
        assert!(message.contains("o/m:Q3_K_M would fit, at 7.0 GB"), "{message}");
        assert!(check_against(&offer, GB).unwrap_err().contains("Choose a smaller"));
    }

    #[test]
    fn safetensors_count_as_what_they_are_converted_to() {
        let offer = |name: &str| Offer { name: name.into(), bytes: 16 * GB, is_folder: true, alternatives: Vec::new() };
        assert_eq!(check_against(&offer("o/m"), 9 * GB), Ok(()));
        assert!(check_against(&offer("o/m"), 7 * GB).unwrap_err().contains("o/m:Q4_K_M would fit"));
        assert_eq!(check_against(&offer("o/m:Q4_K_M"), 7 * GB), Ok(()));
    }
}
