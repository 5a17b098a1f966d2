//! Embedding and reranking.

use std::thread;

use std::time::Duration;

use ingle::{EmbedInput, EmbedOptions, LoadOptions, Model, Normalization, Pooling};
use ingle_testkit::{Fixture, Format, Tensor, Tiny};
use tempfile::TempDir;

use crate::{finish, greedy, load};

fn pooled(tiny: &Tiny, pooling: Pooling, batch: usize, threads: usize) -> (Model, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let mut options = LoadOptions::default();
    options.pooling = Some(pooling);
    options.batch = Some(batch);
    options.threads = Some(threads);
    (Model::load_with(tiny.write_gguf(folder.path().join("tiny.gguf"), Format::Q8_0), &options).unwrap(), folder)
}

/// Of 1 to 96 tokens, and alike at the start, as prompts that share pages are.
fn texts() -> Vec<String> {
    let letters = || "the quick brown fox jumps over a lazy dog".chars().cycle();
    [1, 96, 17, 16, 33, 2, 70, 70, 5].iter().map(|&length| letters().take(length).collect()).collect()
}

fn vector(model: &Model, text: &str, normalization: Normalization, dimensions: Option<usize>) -> Vec<f32> {
    let mut options = EmbedOptions::default();
    options.normalization = normalization;
    options.dimensions = dimensions;
    model.vectors(&[EmbedInput::Text(text)], &options).unwrap().next().unwrap().unwrap()
}

#[test]
fn a_vector_has_the_same_bits_alone_and_in_any_batch() {
    for tiny in [Tiny::encoder(0), Tiny::dense(64)] {
        for pooling in [Pooling::Mean, Pooling::Cls, Pooling::Last] {
            let (model, _folder) = pooled(&tiny, pooling, 512, 1);
            let alone: Vec<_> = texts().iter().flat_map(|text| model.embed(&[text]).unwrap()).collect();
            assert_eq!(model.embed(&texts()).unwrap(), alone);
            let (model, _folder) = pooled(&tiny, pooling, 13, 2);
            thread::scope(|scope| {
                (0..3).for_each(|_| _ = scope.spawn(|| assert_eq!(model.embed(&texts()).unwrap(), alone)));
            });
        }
    }
}

#[test]
fn each_pooling_is_what_its_name_says_of_the_tokens_vectors() {
    for tiny in [Tiny::encoder(0), Tiny::encoder(1), Tiny::dense(64)] {
        let by = |pooling| vector(&pooled(&tiny, pooling, 2, 1).0, "abc", Normalization::None, None);
        let all = by(Pooling::None);
        assert_eq!(all.len(), 3 * 64);
        assert_eq!(by(Pooling::Cls), all[..64]);
        assert_eq!(by(Pooling::Last), all[128..]);
        assert_eq!(by(Pooling::Mean), Vec::from_iter((0..64).map(|at| (all[at] + all[64 + at] + all[128 + at]) / 3.0)));
    }
}

#[test]
fn dense_modules_follow_the_pooling_and_give_the_same_bits_in_any_batch() {
    let scratch = tempfile::tempdir().unwrap();
    let plain = Model::load(Tiny::encoder(0).write_folder(scratch.path().join("plain"))).unwrap();
    let folder = Tiny::encoder(0).write_with_dense(scratch.path().join("dense"), &[96, 24]);
    let model = Model::load(&folder).unwrap();
    let dense = |input: Vec<f32>, outputs: usize| {
        let weight = Tensor::seeded("linear.weight", &[outputs, input.len()]).values;
        let bias = Tensor::seeded("linear.bias", &[outputs]).values;
        let dot = |row: &[f32]| row.iter().zip(&input).map(|(a, b)| a * b).sum::<f32>();
        Vec::from_iter(weight.chunks(input.len()).zip(bias).map(|(row, bias)| (dot(row) + bias).tanh()))
    };
    let expected = [96, 24].into_iter().fold(vector(&plain, "abc", Normalization::None, None), dense);
    let found = vector(&model, "abc", Normalization::None, None);
    assert_eq!((model.embedding_size(), found.len()), (24, 24));
    assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4), "{found:?} {expected:?}");

    let alone: Vec<_> = texts().iter().flat_map(|text| model.embed(&[text]).unwrap()).collect();
    assert_eq!(model.embed(&texts()).unwrap(), alone);

    let mut options = LoadOptions::default();
    options.pooling = Some(Pooling::None);
    assert_eq!(vector(&Model::load_with(folder, &options).unwrap(), "abc", Normalization::None, None).len(), 3 * 64);
}

#[test]
fn a_classifier_of_the_mean_gives_the_scores_that_transformers_does() {
    let fixture = Fixture::named("ModernBERT with a classifier of the mean, resaved");
    let scratch = tempfile::tempdir().unwrap();
    let model = Model::load(fixture.model.write_folder(scratch.path())).unwrap();
    let tokens = Fixture::tokens();
    let inputs = [EmbedInput::Text("another"), EmbedInput::Tokens(&tokens)];
    let scores = model.vectors(&inputs, &EmbedOptions::default()).unwrap().last().unwrap().unwrap();
    assert_eq!(scores.len(), fixture.expected.len());
    assert!(fixture.expected.iter().all(|&(label, score)| (scores[label] - score).abs() < 0.005), "{scores:?}");
}

#[test]
fn the_default_pooling_follows_the_kind_of_model() {
    let found = [Tiny::encoder(0), Tiny::encoder(1), Tiny::dense(64)].map(|tiny| load(&tiny, 64).0.pooling());
    assert_eq!(found, [Pooling::Mean, Pooling::Rank, Pooling::Last]);
}

#[test]
fn a_vector_is_cut_and_then_scaled() {
    let (model, _folder) = load(&Tiny::encoder(0), 64);
    let plain = vector(&model, "abc", Normalization::None, None);
    let magnitudes = || plain[..10].iter().map(|number| number.abs());
    for (normalization, size) in [
        (Normalization::Int16, magnitudes().fold(0.0, f32::max) / 32760.0),
        (Normalization::Norm(1), magnitudes().sum()),
        (Normalization::Norm(2), magnitudes().map(|size| size.powi(2)).sum::<f32>().sqrt()),
        (Normalization::Norm(3), magnitudes().map(|size| size.powi(3)).sum::<f32>().cbrt()),
    ] {
        let found = vector(&model, "abc", normalization, Some(10));
        assert_eq!(found.len(), 10);
        assert!(
            found.iter().zip(&plain).all(|(found, plain)| (found * size - plain).abs() < 1e-5),
            "{normalization:?}"
        );
    }
}

#[test]
fn a_pair_is_scored_alike_in_any_batch_and_unlike_its_joined_text() {
    let (model, _folder) = load(&Tiny::encoder(1), 96);
    let documents = ["one", "another document", ""];
    let scores = model.rerank("query", &documents).unwrap();
    assert_eq!(scores, documents.map(|document| model.rerank("query", &[document]).unwrap()[0]));
    assert_ne!(scores[..1], vector(&model, "queryone", Normalization::None, None));
    assert_eq!(scores[2..], vector(&model, "query", Normalization::None, None));
}

#[test]
fn replies_and_vectors_share_too_few_pages_unharmed() {
    let (model, _folder) = load(&Tiny::dense(64), 96);
    let reply = || finish(&mut model.complete("the quick brown fox jumps", &greedy(60)).unwrap());
    let text = reply();
    let vectors = model.embed(&texts()).unwrap();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..3).for_each(|_| assert_eq!(reply(), text)));
            scope.spawn(|| assert_eq!(model.embed(&texts()).unwrap(), vectors));
        }
    });
}

#[test]
fn waiting_takes_no_vector_and_cancelling_ends_the_rest() {
    let (model, _folder) = pooled(&Tiny::dense(64), Pooling::Last, 16, 1);
    let long = "x".repeat(100);
    let options = EmbedOptions::default();
    let mut inputs = vec![EmbedInput::Text(&long); 2000];
    inputs[0] = EmbedInput::Text("first");
    let expected = model.embed(&["first"]).unwrap();
    let mut vectors = model.vectors(&inputs, &options).unwrap();
    assert!(vectors.wait(Duration::MAX) && vectors.wait(Duration::ZERO));
    assert_eq!(vectors.next().unwrap().unwrap(), expected[0]);
    // It is behind all of those.
    assert!(!model.vectors(&inputs[..1], &options).unwrap().wait(Duration::ZERO));
    vectors.canceller().cancel();
    assert_eq!(vectors.find_map(Result::err).unwrap().kind(), ingle::ErrorKind::Cancelled);
    assert!(vectors.wait(Duration::MAX) && vectors.next().is_none());
}

#[test]
fn dropped_work_gives_its_pages_back() {
    let (model, _folder) = pooled(&Tiny::dense(64), Pooling::Last, 16, 1);
    let whole_context = "x".repeat(512);
    let expected = model.embed(&[&whole_context]).unwrap();
    let mut dropped = model.vectors(&[EmbedInput::Text(&whole_context); 1000], &EmbedOptions::default()).unwrap();
    dropped.next().unwrap().unwrap();
    drop(dropped);
    assert_eq!(model.embed(&[&whole_context]).unwrap(), expected);
}

#[test]
fn what_cannot_be_done_is_refused_with_the_cause() {
    let (encoder, _folder) = load(&Tiny::encoder(0), 4096);
    let (classifier, _other) = load(&Tiny::encoder(3), 20);
    let options = EmbedOptions::default();
    for (error, expected) in [
        (encoder.embed(&["a", &"a".repeat(97)]).err(), "index 1 has 97 tokens, but the context holds 96. Split it."),
        (encoder.embed(&[""]).err(), "The input is empty"),
        (encoder.vectors(&[EmbedInput::Tokens(&[260])], &options).err(), "the token 260, but the model knows only 260"),
        (encoder.complete("a", &greedy(1)).err(), "is an encoder"),
        (encoder.rerank("a", &["b"]).err(), "does not rank"),
        (classifier.rerank("a", &["b"]).err(), "scores 3 labels"),
        (classifier.embed(&["a"]).err(), "does not embed"),
        (
            classifier.vectors(&[EmbedInput::Pair(&"a".repeat(20), "b")], &options).err(),
            "21 tokens, but the context holds 20",
        ),
    ] {
        let message = error.expect(expected).to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_model_that_generates_ranks_by_how_much_it_prefers_yes_to_no() {
    let scratch = tempfile::tempdir().unwrap();
    let mut tiny = Tiny::dense(64);
    let folder = tiny.write_folder(scratch.path());
    let prompt = "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the \
        Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n\
        <Instruct>: Given a web search query, retrieve relevant passages that answer the query\n<Query>: Q\n\
        <Document>: D<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";
    crate::add_tokens(&folder, &[], &["yes", "no"]);
    let plain = Model::load(&folder).unwrap();
    let mut unscaled = EmbedOptions::default();
    unscaled.normalization = Normalization::None;
    let tokens = plain.tokenizer().encode(prompt, false, true);
    let hidden = plain.vectors(&[EmbedInput::Tokens(&tokens)], &unscaled).unwrap().next().unwrap().unwrap();
    let rows = &tiny.tensor("lm_head.weight").values;
    let expected: f32 = (0..64).map(|at| hidden[at] * (rows[at] - rows[64 + at])).sum();

    let mut options = LoadOptions::default();
    options.pooling = Some(Pooling::Rank);
    let asked = Model::load_with(&folder, &options).unwrap();
    std::fs::create_dir(folder.join("1")).unwrap();
    std::fs::write(folder.join("1/config.json"), r#"{"true_token_id": 0, "false_token_id": 1}"#).unwrap();
    std::fs::write(folder.join("modules.json"), r#"[{"type": "LogitScore", "path": "1"}]"#).unwrap();
    let file = scratch.path().join("reranker.gguf");
    ingle::quantize(&folder, &file, "F32", &Default::default(), &|_| {}).unwrap();
    let template = prompt.replace(">: Q\n", ">: {query}\n").replace(">: D<", ">: {document}<");
    let written = ingle::gguf::Gguf::open(&file).unwrap().get("tokenizer.chat_template.rerank");
    assert_eq!(written, Some(ingle::gguf::Value::Text(template)), "llama.cpp needs the question in the file");
    for model in [asked, Model::load(&folder).unwrap(), Model::load(&file).unwrap()] {
        let score = model.rerank("Q", &["D"]).unwrap()[0];
        assert!((score - expected).abs() < 1e-3 * expected.abs(), "{score} is not {expected}");
        let mut options = EmbedOptions::default();
        options.truncate_to = Some(model.vectors(&[EmbedInput::Pair("Q", "D")], &options).unwrap().tokens());
        let mut cut = model.vectors(&[EmbedInput::Pair("Q", "Document")], &options).unwrap();
        assert_eq!(cut.next().unwrap().unwrap(), [score], "the document is cut, and not the question around it");
    }
    let message = Model::load(&folder).unwrap().complete("a", &greedy(1)).err().unwrap().to_string();
    assert!(message.contains("has no output layer"), "{message}");
}

#[test]
fn an_input_is_cut_on_request_to_the_context_or_to_fewer_tokens() {
    let (model, _folder) = pooled(&Tiny::encoder(0), Pooling::Mean, 512, 1);
    let long = String::from_iter(('a'..='z').cycle().take(200));
    for (limit, truncate_start, kept) in [(usize::MAX, false, 0..96), (10, false, 0..10), (10, true, 190..200)] {
        let mut options = EmbedOptions::default();
        options.truncate_to = Some(limit);
        options.truncate_start = truncate_start;
        let tokens = Vec::from_iter(long.bytes().map(u32::from));
        for vector in model.vectors(&[EmbedInput::Text(&long), EmbedInput::Tokens(&tokens)], &options).unwrap() {
            assert_eq!(vector.unwrap(), model.embed(&[&long[kept.clone()]]).unwrap()[0]);
        }
    }
}
