//! RoPE's settings, from a folder's config to GGUF's keys and tensors.

use std::f64::consts::TAU;

use super::{SECTIONS, TRUNCATED, base_frequency, yarn_mscale};
use crate::{
    ModelError,
    folder::{Config, Import},
};

/// A frequency divisor so large that its pair does not rotate.
const NO_ROTATION: f32 = 1e30;

/// The config's section with the RoPE scaling of full-attention layers or, without one, the config itself.
pub fn parameters(config: Config) -> Result<Config, ModelError> {
    let section = config.section("rope_scaling")?.or(config.section("rope_parameters")?).unwrap_or(config);
    Ok(section.section("full_attention")?.unwrap_or(section))
}

fn kind(scaling: Config<'_>) -> Result<&str, ModelError> {
    Ok(scaling.text("rope_type")?.or(scaling.text("type")?).unwrap_or("default"))
}

/// Reads `rope_parameters`, with or without a section for each kind of layer, or the older `rope_scaling`.
pub fn import(import: &mut Import, head_size: u32) -> Result<(), ModelError> {
    let config = import.config;
    let scaling = parameters(import.config)?;
    let by_layer = config.section("rope_parameters")?.unwrap_or(config);
    let unscaled = by_layer.section("full_attention")?.unwrap_or(by_layer);
    let anywhere = |key: &str| {
        Ok::<_, ModelError>(
            scaling.optional_factor(key)?.or(unscaled.optional_factor(key)?).or(config.optional_factor(key)?),
        )
    };
    let base = anywhere("rope_theta")?.unwrap_or(1e4);
    let rotary_fraction = anywhere("partial_rotary_factor")?.unwrap_or(1.0);
    let rotary_dim = (f64::from(head_size) * rotary_fraction) as u32;
    if !(2..=head_size).contains(&rotary_dim) {
        return Err(ModelError::bad_value(
            "partial_rotary_factor",
            rotary_fraction,
            "a fraction of the head, of two elements or more",
        ));
    }
    import.set("rope.freq_base", base as f32);
    import.set("rope.dimension_count", rotary_dim);
    if let Some(sliding) = by_layer.section("sliding_attention")? {
        sliding.require("rope_type", &"default".into())?;
        if sliding.optional_factor("partial_rotary_factor")?.is_some_and(|rotary_fraction| rotary_fraction != 1.0) {
            return Err(ModelError::Unsupported("a partial_rotary_factor for sliding_attention".into()));
        } else if let Some(base) = sliding.optional_factor("rope_theta")? {
            import.set("rope.freq_base_swa", base as f32);
        }
    }
    const ORIGINAL: &str = "original_max_position_embeddings";
    let original = || match config.optional_size(ORIGINAL)?.or(scaling.optional_size(ORIGINAL)?) {
        Some(original) => Ok(original),
        None => config.size("max_position_embeddings"),
    };
    let scaling_factor = || match scaling.optional_factor("factor")? {
        Some(factor) => Ok::<_, ModelError>(factor),
        None => Ok(f64::from(config.size("max_position_embeddings")?) / f64::from(original()?)),
    };
    let pairs = rotary_dim as usize / 2;
    match kind(scaling)? {
        // M-RoPE has three positions for each token, which are the same in a text.
        "default" | "mrope" => {}
        "linear" => {
            import.set("rope.scaling.type", "linear");
            import.set("rope.scaling.factor", scaling.factor("factor")? as f32);
        }
        "yarn" => yarn(import, scaling, scaling_factor()?, original()?)?,
        // High frequencies are kept, low ones are divided by the factor, and those between are blended.
        "llama3" => {
            let low_freq_factor = scaling.factor("low_freq_factor")?;
            let high_freq_factor = scaling.factor("high_freq_factor")?;
            let factor = scaling.factor("factor")?;
            let original = f64::from(original()?);
            let divisor = |pair: usize| {
                let rotations = original * base_frequency(base, pair, pairs) / TAU;
                let smooth = ((rotations - low_freq_factor) / (high_freq_factor - low_freq_factor)).clamp(0.0, 1.0);
                (1.0 / (smooth + (1.0 - smooth) / factor)) as f32
            };
            import.add_vector("rope_freqs.weight", (0..pairs).map(divisor));
        }
        // The whole head pairs up, and only the first pairs rotate.
        "proportional" => {
            let factor = scaling.optional_factor("factor")?.unwrap_or(1.0) as f32;
            let divisors = (0..head_size as usize / 2).map(|pair| if pair < pairs { factor } else { NO_ROTATION });
            import.set("rope.dimension_count", head_size);
            import.add_vector("rope_freqs.weight", divisors);
        }
        "longrope" | "su" => {
            let default = (1.0 + libm::log(scaling_factor()?.max(1.0)) / libm::log(original()?.max(2).into())).sqrt();
            import.set("rope.scaling.original_context_length", original()?);
            import.set(
                "rope.scaling.attn_factor",
                scaling.optional_factor("attention_factor")?.unwrap_or(default) as f32,
            );
            for length in ["long", "short"] {
                let divisors = scaling.factors(&format!("{length}_factor"), pairs)?;
                import.add_vector(&format!("rope_factors_{length}.weight"), divisors.into_iter());
            }
        }
        other => return Err(ModelError::Unsupported(format!("the RoPE scaling \"{other}\""))),
    }
    Ok(())
}

/// Imports RoPE for `rotary_dim` elements of a head, unless the config gives those as a fraction of `head_size`.
pub fn import_partial(import: &mut Import, head_size: u32, rotary_dim: u32) -> Result<(), ModelError> {
    let sections = [import.config, parameters(import.config)?];
    let has_fraction = sections.iter().any(|section| section.get("partial_rotary_factor").is_some());
    self::import(import, if has_fraction { head_size } else { rotary_dim })
}

/// Imports M-RoPE's sections: how many pairs follow an image's time, height and width. For text the three are equal.
pub fn import_sections(import: &mut Import, default: [i32; 3]) -> Result<(), ModelError> {
    let given = parameters(import.config)?.get("mrope_section").cloned().unwrap_or(default.into());
    let [time, height, width] = serde_json::from_value::<[i32; 3]>(given.clone())
        .map_err(|_| ModelError::bad_value("mrope_section", given, "three whole numbers"))?;
    import.set(SECTIONS, vec![time, height, width, 0]);
    Ok(())
}

fn yarn(import: &mut Import, scaling: Config, factor: f64, original: u32) -> Result<(), ModelError> {
    import.set("rope.scaling.type", "yarn");
    import.set("rope.scaling.factor", factor as f32);
    import.set("rope.scaling.original_context_length", original);
    import.set(TRUNCATED, scaling.flag("truncate")?.unwrap_or(true));
    for beta in ["beta_fast", "beta_slow"] {
        if let Some(rotations) = scaling.optional_factor(beta)? {
            import.set(&format!("rope.scaling.yarn_{beta}"), rotations as f32);
        }
    }
    if let Some(magnitude) = attention_factor(scaling, factor)? {
        import.set("rope.scaling.attn_factor", (magnitude / yarn_mscale(factor, 1.0)) as f32);
    }
    Ok(())
}

/// The attention factor that multiplies rotated pairs, if the config has another than YaRN's usual `mscale`.
fn attention_factor(scaling: Config, factor: f64) -> Result<Option<f64>, ModelError> {
    let ratio = match (scaling.optional_number("mscale")?, scaling.optional_number("mscale_all_dim")?) {
        (Some(mscale), Some(all_dim)) if mscale != 0.0 && all_dim != 0.0 => {
            Some(yarn_mscale(factor, mscale) / yarn_mscale(factor, all_dim))
        }
        _ => None,
    };
    Ok(scaling.optional_factor("attention_factor")?.or(ratio))
}

/// Amends [`import`] for a model whose `mscale_all_dim` scales whole scores. GGUF then leaves out the usual `mscale`.
pub fn import_whole_score_yarn(import: &mut Import) -> Result<(), ModelError> {
    let scaling = parameters(import.config)?;
    let Some(mscale_all_dim) =
        scaling.optional_number("mscale_all_dim")?.filter(|&mscale_all_dim| mscale_all_dim != 0.0)
    else {
        return Ok(());
    };
    match kind(scaling)? {
        "default" => return Ok(()),
        "yarn" => {}
        other => return Err(ModelError::Unsupported(format!("mscale_all_dim with the RoPE scaling \"{other}\""))),
    }
    let factor = scaling.factor("factor")?;
    let magnitude = attention_factor(scaling, factor)?.unwrap_or(yarn_mscale(factor, 1.0));
    import.set("rope.scaling.attn_factor", magnitude as f32);
    import.set("rope.scaling.yarn_log_multiplier", (0.1 * mscale_all_dim) as f32);
    Ok(())
}
