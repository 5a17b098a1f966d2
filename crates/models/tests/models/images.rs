//! Every family's pixel values, embeddings and logits against those that `fixtures/generate_images.py` got from
//! `transformers`.

use std::{fs, path::Path};

use ingle_cpu::Cpu;
use ingle_graph::{Backend, Limits, Reference, Step, Task};
use ingle_media::Size;
use ingle_models::{ImagePart, ImageRun, MediaEncoder, Model, Projector, Source, ports};
use ingle_testkit::{Format, Tiny, encoded, prepared_test_image, vision_cases};
use ingle_text::{ChatTemplate, Conversation, Message, Tokenizer};
use serde_json::{Value, from_value, json};

use crate::logits::{TOLERANCE, converted, folder};

fn projector(model: &Tiny) -> Result<Projector, ingle_models::Error> {
    Projector::open(&model.write_folder(tempfile::tempdir().unwrap().path()))
}

fn written(source: &Source) -> Result<Projector, ingle_models::Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, encoded(source, Format::F32)).unwrap();
    Projector::open(file.path())
}

fn runs(projector: &Projector, [width, height]: [usize; 2]) -> Vec<ImageRun> {
    let run = |part| if let ImagePart::Tokens(run) = part { Some(run) } else { None };
    projector.layout(Size { width, height }).into_iter().filter_map(run).collect()
}

fn count(projector: &Projector, size: [usize; 2]) -> usize {
    runs(projector, size).iter().map(|run| run.count).sum()
}

/// Each image's rows, which must be as many as its layout says.
fn encode(projector: &Projector, sizes: &[[usize; 2]], backend: &dyn Backend) -> Vec<Vec<f32>> {
    let rows = |&[width, height]: &[usize; 2]| {
        let rows = ingle_testkit::encode(backend, projector, &prepared_test_image(projector, width, height));
        assert_eq!(rows.len(), count(projector, [width, height]) * projector.embedding_width());
        rows
    };
    sizes.iter().map(rows).collect()
}

/// The logits of a prompt that has text before, between and after two images.
fn logits(
    source: &Source,
    projector: &Projector,
    sizes: &[[usize; 2]],
    images: &[Vec<f32>],
    backend: &dyn Backend,
) -> Vec<f32> {
    let model = Model::build_with_companions(source, &[], None, projector.into()).unwrap();
    let mut tokens = vec![];
    let mut mask = vec![];
    let mut rows = vec![];
    let mut coordinates = vec![];
    let mut bidirectional = vec![];
    let mut next = 0;
    for (index, text) in [vec![5, 9, 77], vec![31, 8], (100..114).collect()].into_iter().enumerate() {
        coordinates.extend((next..next + text.len()).map(|coordinate| [coordinate; 3]));
        next += text.len();
        tokens.extend(text);
        mask.resize(tokens.len(), 1.0);
        rows.resize(tokens.len() * projector.embedding_width(), 0.0);
        if index < 2 {
            rows.extend(&images[index]);
            for run in runs(projector, sizes[index]) {
                bidirectional.extend(run.bidirectional.then_some(tokens.len()..tokens.len() + run.count));
                coordinates.extend((0..run.count).map(|row| run.coordinates(row, next)));
                tokens.resize(tokens.len() + run.count, 0);
                next += run.advance();
            }
            mask.resize(tokens.len(), 0.0);
        }
    }
    let mut step = Step::default();
    step.push(&tokens, 0, &Vec::from_iter(0..32), tokens.len());
    coordinates.into_iter().enumerate().for_each(|(row, place)| step.set_coordinates(row, place));
    bidirectional.into_iter().for_each(|rows| step.bidirectional_rows(rows));
    let limits = Limits { tokens: tokens.len(), outputs: tokens.len() };
    let program = &mut *backend.compile(&model.graph.fused(), limits).unwrap();
    let inputs = [(ports::TEXT_MASK, &mask[..]), (ports::MEDIA_EMBEDDINGS, &rows[..])];
    let mut task = Task::start(program, ports::TEXT, step, &inputs).unwrap();
    task.read(program, ports::LOGITS).unwrap().to_vec()
}

fn largest_difference(found: &[f32], sample: &Value) -> f32 {
    let expected: Vec<f32> = from_value(sample["numbers"].clone()).unwrap();
    let found = found.iter().step_by(sample["stride"].as_u64().unwrap() as usize);
    assert_eq!(found.len(), expected.len());
    found.zip(expected).map(|(found, expected)| (found - expected).abs()).max_by(f32::total_cmp).unwrap()
}

/// One byte that is off by one moves a sum by 0.007 or more.
#[test]
fn images_of_every_shape_have_the_processors_pixel_values_and_count_of_tokens() {
    for case in vision_cases() {
        let name = case["name"].as_str().unwrap();
        let projector = projector(&Tiny::vision(name)).unwrap();
        for (index, [width, height]) in
            from_value::<Vec<[usize; 2]>>(case["sizes"].clone()).unwrap().into_iter().enumerate()
        {
            let values = prepared_test_image(&projector, width, height).pixel_values();
            let sum: f64 =
                values.iter().zip((1..=7).cycle()).map(|(&value, by)| f64::from(value) * f64::from(by)).sum();
            let (length, expected): (usize, f64) = from_value(case["pixels"][index].clone()).unwrap();
            assert!(
                values.len() == length && (sum - expected).abs() < 0.004,
                "{name}, {width} × {height}: {sum} for {expected}"
            );
            assert_eq!(count(&projector, [width, height]), case["counts"][index], "{name}, {width} × {height}");
        }
    }
}

#[test]
fn embeddings_and_logits_match_transformers_from_folders_and_from_gguf_files() {
    let cpu = Cpu::new(Some(1)).unwrap();
    for case in vision_cases() {
        let name = case["name"].as_str().unwrap();
        let sizes = from_value::<Vec<_>>(case["sizes"].clone()).unwrap();
        let model = Tiny::vision(name);
        let original = projector(&model).unwrap();
        // The CPU also rounds a tower's weights and activations to 16 bits.
        let ways: [(_, _, &dyn Backend, _); 2] = [
            (converted(&model), written(original.source()).unwrap(), &cpu, 2.0 * TOLERANCE),
            (folder(&model).unwrap(), original, &Reference, TOLERANCE),
        ];
        for (source, projector, backend, tolerance) in ways {
            let images = encode(&projector, &sizes, backend);
            let all = images.concat();
            let embeddings: Vec<_> =
                all.chunks(projector.embedding_width()).flat_map(|row| &row[..64]).copied().collect();
            let in_rows = largest_difference(&embeddings, &case["embeddings"]);
            let in_logits = largest_difference(&logits(&source, &projector, &sizes, &images, backend), &case["logits"]);
            println!("{name}: rows are off by {in_rows}, and logits by {in_logits}");
            // Rows reach 25.
            assert!(in_rows < 2.0 * TOLERANCE && in_logits < tolerance, "{name}");
        }
    }
}

#[test]
fn a_slightly_wrong_setting_of_a_tower_is_far_outside_the_tolerance() {
    let cpu = Cpu::new(Some(1)).unwrap();
    for (name, setting, value) in [
        ("qwen25vl", "vision_config.window_size", json!(24)),
        ("qwen25vl", "vision_config.fullatt_block_indexes", json!([2])),
        ("gemma4", "vision_config.rms_norm_eps", json!(0.1)),
        ("glm-ocr", "vision_config.rms_norm_eps", json!(0.3)),
        ("pixtral", "text_config.rms_norm_eps", json!(0.8)),
    ] {
        let case = vision_cases().into_iter().find(|case| case["name"] == name).unwrap();
        let sizes = from_value::<Vec<_>>(case["sizes"].clone()).unwrap();
        let wrong = projector(&Tiny::vision(name).with(setting, value)).unwrap();
        let difference = largest_difference(&encode(&wrong, &sizes, &cpu).concat(), &case["embeddings"]);
        assert!(difference > 8.0 * TOLERANCE, "{setting} moves {name} by only {difference}");
    }
}

/// It names no layer to stop at, ends in a spare one, and has the FFN matrices under each other's names.
#[test]
fn a_file_in_moondreams_form_gives_the_embeddings_of_the_same_weights_as_a_llava() {
    let llava = projector(&Tiny::vision("llava-siglip")).unwrap();
    let cpu = Cpu::new(Some(1)).unwrap();
    let mut source = llava.source().clone();
    source.metadata.remove("clip.vision.feature_layer");
    source.metadata.set("clip.vision.block_count", 3_u32);
    for mut tensor in std::mem::take(&mut source.tensors) {
        let name = tensor.weight.name.replace("ffn_up", "@").replace("ffn_down", "ffn_up").replace('@', "ffn_down");
        let spare = name.contains("blk.1.").then(|| name.replace("blk.1.", "blk.2."));
        for name in spare.into_iter().chain([name]) {
            tensor.weight.name = name;
            source.tensors.push(tensor.clone());
        }
    }
    let moondream = written(&source).unwrap();
    assert!(moondream.chat_template().unwrap().contains("Question: "));
    let [found, expected] = [&moondream, &llava].map(|projector| encode(projector, &[[40, 30]], &cpu).concat());
    // Its head has the other GELU.
    assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 0.01));
}

#[test]
fn a_limit_on_image_tokens_holds_for_every_shape() {
    let cpu = Cpu::new(Some(1)).unwrap();
    for (name, most) in [
        ("smolvlm", 20),
        ("smolvlm", 4),
        ("llava-next", 60),
        ("llava-next", 16),
        ("qwen3vl", 7),
        ("qwen3vl", 1),
        ("qwen25vl", 7),
        ("glm-ocr", 7),
        ("pixtral", 7),
        ("pixtral", 1),
    ] {
        let mut projector = projector(&Tiny::vision(name)).unwrap();
        assert!(count(&projector, [200, 170]) > most);
        projector.limit_tokens(most);
        let sizes = [[200, 170], [1, 1], [1, 30_000], [30_000, 1], [17, 16]];
        for rows in encode(&projector, &sizes, &cpu) {
            assert!((1..=most).contains(&(rows.len() / projector.embedding_width())), "{name}");
        }
    }
}

#[test]
fn a_projector_of_another_model_is_refused() {
    let cases = [
        (Tiny::dense(128), "smolvlm", "its embeddings have 64 elements, and the model's have 128"),
        (Tiny::dense(64), "gemma3", "no llama model takes"),
        (Tiny::vision("qwen3vl"), "qwen35", "it feeds 0 further layers, and the model expects 2"),
    ];
    for (model, name, expected) in cases {
        let projector = projector(&Tiny::vision(name)).unwrap();
        let built = Model::build_with_companions(&folder(&model).unwrap(), &[], None, (&projector).into());
        assert!(built.err().unwrap().to_string().contains(expected), "{expected}");
    }
    let text = converted(&Tiny::dense(64));
    let smol = projector(&Tiny::vision("smolvlm")).unwrap();
    assert!(written(&text).err().unwrap().to_string().contains("not an image projector"));
    assert!(Model::build(smol.source()).err().unwrap().to_string().contains("give this with --mmproj"));
    assert!(projector(&Tiny::dense(64)).err().unwrap().to_string().contains("has no image encoder"));
}

#[test]
fn a_setting_that_is_not_implemented_is_refused_by_name() {
    let cases = [
        ("smolvlm", "vision_config.hidden_act", json!("relu")),
        ("smolvlm", "preprocessor.resample", json!(0)),
        ("smolvlm", "preprocessor.do_rescale", json!(false)),
        ("smolvlm", "scale_factor", json!(3)),
        ("llava", "vision_feature_layer", json!([-2, -1])),
        ("llava", "preprocessor.crop_size", json!(12)),
        ("llava-next", "image_grid_pinpoints", json!([[16, 20]])),
        ("gemma3", "preprocessor.do_pan_and_scan", json!(true)),
        ("gemma3", "mm_tokens_per_image", json!(9)),
        ("qwen3vl", "vision_config.deepstack_visual_indexes", json!([0, 3])),
        ("qwen25vl", "vision_config.fullatt_block_indexes", json!([0, 2])),
        ("qwen25vl", "vision_config.window_size", json!(4)),
        ("glm-ocr", "vision_config.hidden_act", json!("gelu_new")),
        ("pixtral", "vision_config.rope_theta", json!(100.0)),
        ("pixtral", "vision_feature_layer", json!(-2)),
    ];
    for (name, setting, value) in cases {
        let message = projector(&Tiny::vision(name).with(setting, value)).err().unwrap().to_string();
        assert!(message.contains(setting.rsplit('.').next().unwrap()), "{setting}: {message}");
    }
}

#[test]
fn no_value_of_any_key_and_no_lost_matrix_makes_a_panic() {
    let cpu = Cpu::new(Some(1)).unwrap();
    for name in ["smolvlm", "llava-next", "gemma3", "qwen3vl", "qwen25vl", "glm-ocr", "pixtral"] {
        let source = projector(&Tiny::vision(name)).unwrap().source().clone();
        for (key, value) in
            source.metadata.iter().flat_map(|(key, _)| [0, 1, 3, 64, u32::MAX].map(|value| (key, value)))
        {
            let mut changed = source.clone();
            changed.metadata.set(key, value);
            if let Ok(projector) = written(&changed) {
                encode(&projector, &[[40, 3]], &cpu);
            }
        }
        for lost in (0..source.tensors.len()).filter(|&lost| source.tensors[lost].shape.len() == 2) {
            let mut changed = source.clone();
            let name = changed.tensors.remove(lost).weight.name;
            assert!(written(&changed).is_err(), "{name}");
        }
    }
}

#[test]
fn the_projector_beside_a_model_is_the_one_named_after_it() {
    let cases: [(&str, &[&str], Option<usize>); 11] = [
        ("SmolVLM-256M-Q4_K_M.gguf", &["mmproj-SmolVLM-256M-f16.gguf", "mmproj-SmolVLM-256M-Q8_0.gguf"], Some(1)),
        ("SmolVLM-256M-F16.gguf", &["mmproj-SmolVLM-256M-f16.gguf", "mmproj-SmolVLM-256M-Q8_0.gguf"], Some(0)),
        ("SmolLM2-135M-Q8_0.gguf", &["mmproj-SmolVLM-256M-Q8_0.gguf", "mmproj.gguf.part", "._mmproj.gguf"], None),
        (
            "gemma-3-4b-it-Q4_0.gguf",
            &["mmproj-F16.gguf", "gemma-3-4b-it.mmproj-f32.gguf", "mmproj-gemma-3-12b-it.gguf"],
            Some(1),
        ),
        ("SmolLM2-135M-Q8_0.gguf", &["mmproj-F16.gguf", "SmolVLM-256M-Q8_0.gguf"], None),
        ("gemma-3-4b-it.gguf", &["mmproj-model-f16.gguf", "gemma-3-1b-it.gguf"], None),
        ("SmolVLM-256M-Q8_0.gguf", &["mmproj-SmolVLM-256M-f16.gguf", "SmolLM2-135M-Q8_0.gguf"], Some(0)),
        (
            "Qwen3-VL-2B-UD-Q4_K_XL.gguf",
            &["mmproj-F16.gguf", "Qwen3-VL-2B-IQ4_XS.gguf", "Qwen3-VL-2B-00001-of-00002.gguf", "imatrix.gguf"],
            Some(0),
        ),
        ("ggml-model-q5_k.gguf", &["mmproj-model-f16.gguf"], Some(0)),
        ("moondream2-text-model-f16_ct-vicuna.gguf", &["moondream2-mmproj-f16-20250414.gguf"], Some(0)),
        ("models--a--b/snapshots/c/Q4_0/b.gguf", &["models--a--b/snapshots/c/other-name-mmproj.gguf"], Some(0)),
    ];
    for (model, files, expected) in cases {
        let scratch = tempfile::tempdir().unwrap();
        let path = |name: &str| scratch.path().join(name);
        fs::create_dir_all(Path::parent(&path(model)).unwrap()).unwrap();
        files.iter().for_each(|file| fs::write(path(file), "").unwrap());
        assert_eq!(Projector::beside(&path(model)), expected.map(|index| path(files[index])), "{model}");
    }
}

#[test]
fn files_without_a_chat_template_get_their_familys() {
    let model = Tiny::vision("llava-siglip");
    let llava = projector(&model).unwrap();
    let scratch = tempfile::tempdir().unwrap();
    let mut source = llava.source().clone();
    source.metadata.remove("clip.vision.feature_layer");
    let tokenizer = Tokenizer::from_folder(&model.write_folder(scratch.path())).unwrap();
    let turns = [("user", "<image>\nWhat?"), ("assistant", " A sign."), ("user", "Why?")];
    let conversation = Conversation::new(turns.map(|(role, text)| Message::new(role, text)).into());
    for (projector, expected) in [
        (llava, "USER: <image>\nWhat? ASSISTANT: A sign.<|im_end|>USER: Why? ASSISTANT:"),
        (written(&source).unwrap(), "<image>\n\nQuestion: What?\n\nAnswer: A sign.\n\nQuestion: Why?\n\nAnswer:"),
    ] {
        let template = ChatTemplate::generic(projector.chat_template().unwrap()).unwrap();
        assert_eq!(template.prompt(&tokenizer, &conversation).unwrap().text, expected);
    }
}
