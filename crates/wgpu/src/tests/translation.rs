//! Every kernel is valid, fits the smallest device that is opened, and translates to the other APIs' languages.

use std::collections::HashSet;

use ingle_lowering::{Constants, Kernel, MAX_PARAM_WORDS};
use ingle_quant::Format;
use naga::{
    AddressSpace, TypeInner,
    back::{hlsl, msl},
    valid::{ValidationFlags, Validator},
};

use crate::shaders::{Features, SHADERS, Shader, source};

fn kernels() -> Vec<Kernel> {
    let mut all = Vec::new();
    for &Shader { name, .. } in &SHADERS {
        let variants = match name {
            "embed" | "gemv" | "gemm" => Format::ALL.iter().map(|&format| Constants::of_weights(format)).collect(),
            "kv_append" | "attend_prefill" | "attend_decode" | "merge" => Constants::of_every_cache(),
            _ => vec![Constants::default()],
        };
        all.extend(variants.into_iter().map(|constants| Kernel { name, constants }));
    }
    all
}

fn translate(source: &str, shader_model: hlsl::ShaderModel) -> Result<(), String> {
    let module = naga::front::wgsl::parse_str(source).map_err(|error| error.emit_to_string(source))?;
    let capabilities = msl::supported_capabilities() & hlsl::supported_capabilities();
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
    let info = info.map_err(|error| error.emit_to_string(source))?;
    for (space, most) in [(AddressSpace::WorkGroup, 16 << 10), (AddressSpace::Immediate, 4 * MAX_PARAM_WORDS as u32)] {
        let variables = module.global_variables.iter().filter(|(_, variable)| variable.space == space);
        let bytes: u32 = variables.map(|(_, variable)| module.types[variable.ty].inner.size(module.to_ctx())).sum();
        assert!(bytes <= most, "{bytes} bytes of {space:?}");
    }

    let options = msl::Options { lang_version: (2, 3), fake_missing_bindings: true, ..Default::default() };
    let (_, metal) = msl::write_string(&module, &info, &options, &Default::default()).map_err(|own| own.to_string())?;
    metal.entry_point_names[0].as_ref().map_err(ToString::to_string)?;

    let options =
        hlsl::Options { shader_model, immediates_target: Some(hlsl::BindTarget::default()), ..Default::default() };
    let direct = hlsl::Writer::new(String::new(), &options, &Default::default()).write(&module, &info, None);
    direct.map_err(|error| error.to_string())?.entry_point_names[0].as_ref().map_err(ToString::to_string)?;
    Ok(())
}

#[test]
fn every_kernels_params_are_laid_out_as_in_rust() {
    for kernel in kernels().into_iter().filter(|kernel| kernel.name != "count") {
        let bytes = Shader::of(kernel).signature.param_bytes;
        let source = source(kernel, Features { subgroups: false, integer_dots: false });
        let module = naga::front::wgsl::parse_str(&source).unwrap();
        let (_, params) = module.global_variables.iter().find(|(_, own)| own.space == AddressSpace::Immediate).unwrap();
        let TypeInner::Struct { members, .. } = &module.types[params.ty].inner else { panic!("{kernel:?}") };
        // Rust's structs have no padding.
        let mut end = 0;
        for member in members {
            assert_eq!(member.offset, end, "{kernel:?} has padding before {:?}", member.name);
            end += module.types[member.ty].inner.size(module.to_ctx());
        }
        assert_eq!(end as usize, bytes, "{kernel:?}");
    }
}

#[test]
fn every_variant_of_every_kernel_translates_to_metal_and_hlsl() {
    let mut seen = HashSet::new();
    let mut failures = Vec::new();
    for (subgroups, integer_dots) in [(false, false), (false, true), (true, false), (true, true)] {
        // The compiler that comes with Windows stops at 5.1, which has no subgroups.
        let model = if subgroups { hlsl::ShaderModel::V6_0 } else { hlsl::ShaderModel::V5_1 };
        for kernel in kernels() {
            let source = source(kernel, Features { subgroups, integer_dots });
            if seen.insert(source.clone()) {
                failures.extend(translate(&source, model).err().map(|error| format!("{kernel:?}: {error}")));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
