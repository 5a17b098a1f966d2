//! RoPE's frequencies and their scalings: from a folder's config to GGUF's keys, and from those to the op.
//!
//! The arithmetic goes through `libm`, so the frequencies have the same bits on every system.

use std::f64::consts::TAU;

use ingle_graph::{Rope, RopeLayout};

use crate::{Fault, folder::Import, net::Net};

fn plain_frequency(base: f64, pair: usize, pairs: usize) -> f64 {
    libm::pow(base, -(pair as f64) / pairs as f64)
}

/// YaRN's own correction of attention for a context stretched by `factor`.
fn yarn_magnitude(factor: f64, strength: f64) -> f64 {
    1.0 + 0.1 * strength * libm::log(factor.max(1.0))
}

pub fn load(net: &mut Net, head_size: usize, layout: RopeLayout) -> Result<Rope, Fault> {
    let rotated = net.optional_size("rope.dimension_count")?.unwrap_or(head_size);
    if rotated > head_size || !rotated.is_multiple_of(2) {
        return Err(net.bad_value("rope.dimension_count", rotated, format!("even and at most {head_size}")));
    }
    let pairs = rotated / 2;
    let number = |key: &str, default: f64| Ok::<_, Fault>(net.factor(key)?.map_or(default, f64::from));
    let base = number("rope.freq_base", 10_000.0)?;
    let factor = number("rope.scaling.factor", number("rope.scale_linear", 1.0)?)?;
    let mut magnitude = number("rope.scaling.attn_factor", 1.0)?;

    // The pairs from `slowed.1` on turn `factor` times slower, those up to `slowed.0` as ever, and the rest between.
    let slowed = match net.optional("rope.scaling.type")?.unwrap_or("linear") {
        "none" => (rotated as f64, rotated as f64),
        "linear" => (-1.0, 0.0),
        "yarn" => {
            let trained = net.optional_size("rope.scaling.original_context_length")?;
            let trained = trained.unwrap_or(net.size("context_length")?) as f64;
            let pair_that_turns = |times: f64| pairs as f64 * libm::log(trained / (times * TAU)) / libm::log(base);
            magnitude *= yarn_magnitude(factor, 1.0);
            let first = pair_that_turns(number("rope.scaling.yarn_beta_fast", 32.0)?).floor().max(0.0);
            (first, pair_that_turns(number("rope.scaling.yarn_beta_slow", 1.0)?).ceil().min(rotated as f64 - 1.0))
        }
        other => return Err(Fault::Unsupported(format!("the RoPE scaling \"{other}\""))),
    };
    let divisors = net.optional_vector("rope_freqs.weight", pairs)?;
    let frequency = |pair: usize| {
        let share = ((pair as f64 - slowed.0) / (slowed.1 - slowed.0).max(0.001)).clamp(0.0, 1.0);
        let divisor = divisors.as_ref().map_or(1.0, |divisors| f64::from(divisors[pair]));
        (plain_frequency(base, pair, pairs) * (1.0 - share + share / factor) / divisor) as f32
    };
    Ok(Rope { head_size, layout, frequencies: (0..pairs).map(frequency).collect(), magnitude: magnitude as f32 })
}

/// Reads `rope_parameters`, or the older `rope_theta` and `rope_scaling`.
pub fn import(import: &mut Import, head_size: u32, default_base: f64) -> Result<(), Fault> {
    let config = import.config;
    let scaling = config.section("rope_parameters")?.or(config.section("rope_scaling")?).unwrap_or(config);
    let either = |key: &str| Ok::<_, Fault>(scaling.optional_factor(key)?.or(config.optional_factor(key)?));
    let base = either("rope_theta")?.unwrap_or(default_base);
    if let Some(share) = either("partial_rotary_factor")?.filter(|&share| share != 1.0) {
        return Err(Fault::Unsupported(format!("a partial_rotary_factor of {share}")));
    }
    import.set("rope.freq_base", base as f32);
    import.set("rope.dimension_count", head_size);
    let trained = || match scaling.optional_size("original_max_position_embeddings")? {
        Some(trained) => Ok(trained),
        None => config.size("max_position_embeddings"),
    };
    match scaling.text("rope_type")?.or(scaling.text("type")?).unwrap_or("default") {
        "default" => {}
        "linear" => {
            import.set("rope.scaling.type", "linear");
            import.set("rope.scaling.factor", scaling.factor("factor")? as f32);
        }
        "yarn" => {
            scaling.insist("truncate", &true.into())?;
            let factor = scaling.factor("factor")?;
            import.set("rope.scaling.type", "yarn");
            import.set("rope.scaling.factor", factor as f32);
            import.set("rope.scaling.original_context_length", trained()?);
            for beta in ["beta_fast", "beta_slow"] {
                if let Some(turns) = scaling.optional_factor(beta)? {
                    import.set(&format!("rope.scaling.yarn_{beta}"), turns as f32);
                }
            }
            let strengths = scaling.optional_number("mscale")?.zip(scaling.optional_number("mscale_all_dim")?);
            let strengths = strengths.filter(|&(own, all)| own != 0.0 && all != 0.0);
            let ratio = strengths.map(|(own, all)| yarn_magnitude(factor, own) / yarn_magnitude(factor, all));
            if let Some(magnitude) = scaling.optional_factor("attention_factor")?.or(ratio) {
                import.set("rope.scaling.attn_factor", (magnitude / yarn_magnitude(factor, 1.0)) as f32);
            }
        }
        // A pair that turned often in training keeps its speed, one that turned seldom is slowed, and so on between.
        "llama3" => {
            let (seldom, often) = (scaling.factor("low_freq_factor")?, scaling.factor("high_freq_factor")?);
            let (factor, trained, pairs) = (scaling.factor("factor")?, f64::from(trained()?), head_size as usize / 2);
            let divisor = |pair: usize| {
                let turns = trained * plain_frequency(base, pair, pairs) / TAU;
                let kept = ((turns - seldom) / (often - seldom)).clamp(0.0, 1.0);
                (1.0 / (kept + (1.0 - kept) / factor)) as f32
            };
            import.add_vector("rope_freqs.weight", (0..pairs).map(divisor));
        }
        other => return Err(Fault::Unsupported(format!("the RoPE scaling \"{other}\""))),
    }
    Ok(())
}
