//! `quantize` and `convert`.

use std::fs;

use ingle_gguf::{Gguf, Tensor};
use ingle_testkit::{Fixture, Format, REPO, Tiny, serve_repo};

use crate::{Sandbox, dat, workshop};

fn formats<const N: usize>(sandbox: &Sandbox, file: &str, names: [&str; N]) -> [&'static str; N] {
    names.map(|name| sandbox.tensor(file, &format!("{name}.weight")).info.format.name())
}

#[test]
fn a_mix_has_llama_quantizes_formats_and_the_size_that_a_dry_run_gives() {
    let sandbox = workshop(&Tiny::dense(256));
    let listing = sandbox.output("quantize --dry-run tiny.gguf q4_k");
    assert!(!sandbox.path("ggml-model-Q4_K_M.gguf").exists());
    sandbox.output("quantize tiny.gguf 15 2");
    let file = "ggml-model-Q4_K_M.gguf";
    assert!(listing.contains(&format!(" {} bytes", sandbox.read(file).len())), "{listing}");
    let names = ["token_embd", "output", "output_norm", "blk.0.attn_v", "blk.1.attn_v", "blk.1.ffn_down"];
    assert_eq!(formats(&sandbox, file, names), ["Q4_K", "Q6_K", "F32", "Q4_K", "Q6_K", "Q6_K"]);
    assert_eq!(Gguf::open(sandbox.path(file)).unwrap().metadata.require::<u32>("general.file_type").unwrap(), 15);
}

#[test]
fn one_and_two_bit_mixes_have_llama_quantizes_formats_and_numbers() {
    let sandbox = workshop(&Tiny::dense(256));
    let names = ["token_embd", "output", "blk.0.attn_v", "blk.1.ffn_down"];
    for (file_type, expected) in [(40, ["Q1_0", "Q6_K", "Q1_0", "Q1_0"]), (41, ["Q4_K", "Q6_K", "Q2_0", "Q2_0"])] {
        sandbox.output(&format!("quantize tiny.gguf out.gguf {}", expected[3]));
        assert_eq!(formats(&sandbox, "out.gguf", names), expected);
        let metadata = Gguf::open(sandbox.path("out.gguf")).unwrap().metadata;
        assert_eq!(metadata.require::<u32>("general.file_type").unwrap(), file_type);
    }
}

#[test]
fn a_model_in_a_rotated_basis_is_refused_by_its_key_even_after_quantizing() {
    let sandbox = workshop(&Tiny::dense(64));
    sandbox.output("quantize tiny.gguf plain.gguf Q2_0");
    sandbox.output("complete plain.gguf -p Hi -n 1");
    sandbox.output("gguf set tiny.gguf prism.hadamard.version 1 --type u32");
    sandbox.output("quantize tiny.gguf rotated.gguf Q2_0");
    sandbox.refuses("complete rotated.gguf -p Hi -n 1", &["rotated.gguf", "prism.hadamard.version", "not supported"]);
}

#[test]
fn a_folder_and_its_f16_file_give_the_same_tensors_on_any_number_of_threads() {
    let sandbox = workshop(&Tiny { shards: 2, ..Tiny::experts(256) });
    sandbox.output("quantize tiny.gguf one.gguf Q3_K_M 1");
    sandbox.output("quantize -t 7 tiny.gguf seven.gguf Q3_K_M");
    assert!(sandbox.read("one.gguf") == sandbox.read("seven.gguf"));
    sandbox.output("convert tiny --outtype q3_k_m");
    let [direct, quantized] = ["tiny-Q3_K_M.gguf", "one.gguf"].map(|file| Gguf::open(sandbox.path(file)).unwrap());
    assert_eq!(direct.metadata.require::<&str>("general.name").unwrap(), "tiny");
    assert_eq!(direct.tensors.len(), quantized.tensors.len());
    for (direct, quantized) in direct.tensors.iter().zip(&quantized.tensors) {
        assert!(direct.info == quantized.info && *direct.data == *quantized.data, "{:?}", direct.info);
    }
}

#[test]
fn a_converted_folder_answers_as_the_folder_does() {
    let sandbox = workshop(&Tiny::dense(64));
    sandbox.output("convert tiny --outfile {ftype}.gguf");
    let [folder, file] =
        ["tiny", "bf16.gguf"].map(|model| sandbox.output(&format!("chat {model} -p Hi -n 20 --temp 0")));
    assert!(folder == file && file.len() > 20, "{folder} {file}");
}

#[test]
fn overrides_come_before_the_mix() {
    let sandbox = workshop(&Tiny::dense(256));
    let names = ["token_embd", "output", "blk.0.attn_v", "blk.1.attn_v", "blk.1.ffn_down"];
    for (flags, expected) in [
        ("--pure", ["Q4_K"; 5]),
        ("--leave-output-tensor --token-embedding-type q5_0", ["Q5_0", "F16", "Q4_K", "Q6_K", "Q6_K"]),
        (
            r"--tensor-type blk\.1\.attn=q8_0 --tensor-type attn_v=q2_k --output-tensor-type bf16",
            ["Q4_K", "BF16", "Q2_K", "Q8_0", "Q6_K"],
        ),
    ] {
        sandbox.output(&format!("quantize {flags} tiny.gguf out.gguf Q4_K_M"));
        assert_eq!(formats(&sandbox, "out.gguf", names), expected, "{flags}");
    }
    let [_, warning] = sandbox.exits(0, "quantize --dry-run --tensor-type atn_v=q8_0 tiny.gguf Q4_0");
    assert!(warning.contains("atn_v") && warning.contains("matches no tensor"), "{warning}");
}

#[test]
fn rows_that_do_not_divide_fall_back_and_are_reported() {
    let sandbox = workshop(&Tiny::dense(48));
    let [_, report] = sandbox.exits(0, "quantize tiny.gguf out.gguf Q4_K_M");
    assert_eq!(
        formats(&sandbox, "out.gguf", ["blk.0.attn_q", "blk.0.ffn_down", "blk.1.ffn_down"]),
        ["F16", "Q5_0", "Q8_0"]
    );
    assert!(
        report.contains("Rows of 96 do not divide into Q4_K blocks. Q5_0 is the fallback for blk.0.ffn_down"),
        "{report}"
    );
}

#[test]
fn each_expert_is_fitted_to_its_own_importance_and_an_unseen_one_is_not_ruined() {
    let sandbox = workshop(&Tiny::experts(256));
    let name = "blk.0.ffn_up_exps.weight";
    // Expert n is driven on the columns that leave n over when divided by 8. The last was never chosen.
    let mean = |at: usize| {
        if at >= 3 * 256 {
            0.0
        } else if at % 8 == at / 256 {
            1000.0
        } else {
            1.0
        }
    };
    sandbox.write("old.dat", dat(name, &(0..4 * 256).map(mean).collect::<Vec<_>>()));
    sandbox.output("quantize tiny.gguf plain.gguf Q4_0");
    sandbox.output("quantize --imatrix old.dat tiny.gguf guided.gguf Q4_0");
    let [exact, plain, guided] = ["tiny.gguf", "plain.gguf", "guided.gguf"].map(|file| sandbox.values(file, name));
    let error = |values: &[f32], expert: usize, offset: usize| {
        let places = (expert * 512 * 256..(expert + 1) * 512 * 256).skip(offset).step_by(8);
        places.map(|at| (values[at] - exact[at]).powi(2)).sum::<f32>()
    };
    for expert in 0..3 {
        assert!(error(&guided, expert, expert) < 0.8 * error(&plain, expert, expert), "{expert}");
    }
    assert!(error(&guided, 3, 7) < 3.0 * error(&plain, 3, 7));
}

#[test]
fn what_would_give_a_bad_model_is_refused() {
    let mut model = Tiny::dense(256);
    let sandbox = workshop(&model);
    sandbox.refuses("quantize tiny.gguf out.gguf IQ2_XS", &["IQ2_XS", "--imatrix"]);
    sandbox.refuses("quantize --tensor-type ffn_up=iq1_s tiny.gguf out.gguf Q4_0", &["IQ1_S", "--imatrix"]);
    sandbox.output("quantize tiny.gguf q8.gguf Q8_0");
    sandbox.refuses("quantize q8.gguf out.gguf Q4_0", &["q8.gguf", "Q8_0", "--allow-requantize"]);
    sandbox.output("quantize --allow-requantize q8.gguf q4.gguf Q4_0");

    let name = "blk.0.attn_q.weight";
    for (contents, words) in [
        (dat(name, &[1.0; 64]), ["another model", name]),
        (dat("blk.9.attn_q.weight", &[1.0; 256]), ["another model", "blk.9"]),
        (dat(name, &[f32::NAN; 256]), ["NaN", name]),
        (dat(name, &[1.0; 256])[..100].to_vec(), ["bad.dat", "not an importance matrix"]),
        (sandbox.read("q4.gguf"), ["bad.dat", "not an importance matrix"]),
    ] {
        sandbox.write("bad.dat", contents);
        sandbox.refuses("quantize --imatrix bad.dat tiny.gguf out.gguf Q4_0", &words);
    }
    for value in [f32::NAN, f32::INFINITY] {
        model.tensor("model.layers.1.mlp.up_proj.weight").values[1000] = value;
        model.write_folder(sandbox.path("damaged"));
        for kind in ["Q4_0", "BF16"] {
            sandbox.refuses(&format!("convert damaged -o out.gguf --outtype {kind}"), &["blk.1.ffn_up.weight", "NaN"]);
        }
    }
    for arguments in ["Q9_9", "out.gguf Q9_9", "out.gguf Q4_0 many", "out.gguf Q4_0 99999", "Q4_0 --tensor-type (=q8_0"]
    {
        sandbox.exits(2, &format!("quantize tiny.gguf {arguments}"));
    }
    assert!(!sandbox.path("out.gguf").exists());
}

#[test]
fn a_projector_is_converted_on_request_and_with_a_repo_and_is_found_beside_its_model() {
    let mut sandbox = workshop(&Tiny::vision("gemma3"));
    sandbox.output("convert tiny --mmproj --outtype q8_0");
    let names = ["v.blk.0.attn_q", "v.blk.0.ffn_down", "v.patch_embd", "v.position_embd", "mm.input_projection"];
    assert_eq!(formats(&sandbox, "mmproj-tiny-Q8_0.gguf", names), ["Q8_0", "F16", "F32", "F32", "F16"]);
    sandbox.refuses("convert tiny.gguf --mmproj", &["tiny.gguf", "not an image projector"]);

    sandbox.endpoint = Some(serve_repo(&sandbox.path("tiny")));
    sandbox.output(&format!("complete {REPO}:Q4_0 -p Hi -n 1"));
    sandbox.output(&format!("chat {REPO}:Q4_0 -p Hi -n 1 --no-mmproj"));
    assert!(super::safety::contents(&sandbox.path("")).keys().all(|file| !file.ends_with("MMPROJ-Q8_0.gguf")));
    let model = sandbox.output(&format!("pull {REPO}:Q4_0"));
    assert!(super::safety::contents(&sandbox.path("")).keys().any(|file| file.ends_with("MMPROJ-Q8_0.gguf")));
    let projector = ingle_models::Projector::beside(model.trim_end().as_ref()).unwrap();
    assert_eq!(formats(&sandbox, projector.to_str().unwrap(), ["v.blk.0.attn_q"]), ["Q8_0"]);
    assert!(!sandbox.output("list").to_lowercase().contains("mmproj"));
    sandbox.output(&format!("remove {REPO}:Q4_0"));
    assert!(!projector.exists());
}

#[test]
fn a_repo_becomes_the_type_after_its_colon_and_a_hopeless_type_downloads_no_weights() {
    let mut sandbox = workshop(&Tiny::dense(256));
    sandbox.endpoint = Some(serve_repo(&sandbox.path("tiny")));
    sandbox.refuses(&format!("pull {REPO}:Q9_9"), &[REPO, "Q9_9", "Q4_K_M"]);
    sandbox.refuses(&format!("pull {REPO}:IQ1_M"), &[REPO, "IQ1_M", "importance matrix"]);
    sandbox.refuses(&format!("convert {REPO} --outtype IQ2_XS"), &["IQ2_XS", "importance matrix"]);
    let blobs = fs::read_dir(sandbox.path("home/hub/models--tiny--model/blobs")).unwrap();
    assert!(blobs.map(|blob| blob.unwrap().metadata().unwrap().len()).sum::<u64>() < 100_000);

    let pulled = sandbox.output(&format!("pull {REPO}:q5_k_s"));
    assert_eq!(sandbox.tensor(pulled.trim_end(), "blk.0.attn_q.weight").info.format, Format::Q5_K);
    sandbox.output(&format!("convert {REPO}:Q5_K_S"));
    assert!(sandbox.read("model-Q5_K_S.gguf") == sandbox.read(pulled.trim_end()));
}

#[test]
fn every_family_is_measured_and_quantized_but_for_its_delicate_tensors() {
    let delicate =
        ["norm", "ffn_gate_inp", "position_embd", "token_types", "conv1d", "shortconv.conv.", "sinks", "cls.output"];
    for fixture in Fixture::families() {
        let sandbox = workshop(&fixture.model);
        sandbox.output("imatrix tiny -f text -c 48 --chunks 1 -t 1 -o seen.gguf");
        sandbox.output("quantize --imatrix seen.gguf tiny out.gguf Q8_0 1");
        for Tensor { info, .. } in Gguf::open(sandbox.path("out.gguf")).unwrap().tensors {
            let is_matrix = info.shape.iter().skip(1).any(|&len| len > 1) && info.name.ends_with(".weight");
            let is_kept = !is_matrix || delicate.iter().any(|part| info.name.contains(part));
            assert_eq!(info.format == Format::F32, is_kept, "{} of {}", info.name, fixture.name);
        }
    }
}

#[test]
fn a_folders_mxfp4_experts_are_converted_as_they_are() {
    let is_packed = |fixture: &Fixture| fixture.model.tensors.iter().any(|tensor| tensor.name.ends_with("_blocks"));
    let sandbox = workshop(&Fixture::all().into_iter().find(is_packed).unwrap().model);
    sandbox.output("convert tiny --outtype f16 --outfile half.gguf");
    sandbox.output("convert tiny --outtype q8_0 --outfile small.gguf");
    let [half, small] = ["half.gguf", "small.gguf"].map(|file| sandbox.tensor(file, "blk.0.ffn_up_exps.weight"));
    assert!(half.info.format == Format::MXFP4 && *half.data == *small.data);
}

#[test]
fn a_weight_that_a_format_would_clamp_is_refused_and_one_that_it_holds_is_kept() {
    let mut model = Tiny::dense(256);
    let sandbox = workshop(&model);
    let cases = [
        (-131_072.0, &["F16", "NVFP4"][..], &["BF16", "F32", "Q8_0", "Q6_K"][..]),
        (2.0_f32.powi(40), &["Q8_0", "Q4_0", "Q4_K_S", "IQ4_XS"], &["BF16"]),
    ];
    for (value, too_narrow, wide_enough) in cases {
        model.tensor("model.layers.1.mlp.up_proj.weight").values[1000] = value;
        model.write_folder(sandbox.path("large"));
        for kind in too_narrow {
            let words = ["blk.1.ffn_up.weight", "reaches only", "BF16"];
            sandbox.refuses(&format!("convert large -o refused.gguf --outtype {kind}"), &words);
            assert!(!sandbox.path("refused.gguf").exists());
        }
        for kind in wide_enough {
            sandbox.output(&format!("convert large -o out.gguf --outtype {kind}"));
            let kept = sandbox.values("out.gguf", "blk.1.ffn_up.weight")[1000];
            assert!((kept / value - 1.0).abs() < 0.02, "{kind} has {kept}");
        }
    }
}
