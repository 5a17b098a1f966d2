//! A request's logits depend on the model and its tokens, and on nothing else.

use std::thread;

use ingle_cpu::{Cpu, Isa};
use ingle_graph::{Backend, Graph, Limits, PAGE_TOKENS, Reference, Step};
use ingle_models::Source;
use ingle_testkit::{Fixture, Format, Tiny, VOCABULARY, logits};

use crate::{greedy, load};

/// Long enough for attention to merge several chunks, and no multiple of a page or a tile.
const LENGTH: usize = 301;
/// For the fixtures of the families, whose windows are shorter.
const FAMILY_LENGTH: usize = 53;

fn tokens(seed: usize, length: usize) -> Vec<u32> {
    (0..length).map(|index| ((index + seed) * (index + 7) % VOCABULARY) as u32).collect()
}

/// Calls `check` with each unfused graph, its tokens, and a judge of its logits from some position on.
fn for_each_model(check: impl Fn(&Graph, &[u32], &dyn Fn(&str, usize, &[f32]))) {
    let mut windowed = Tiny::dense(96);
    windowed.config["model_type"] = "mistral".into();
    windowed.config["sliding_window"] = 70.into();
    let models = [(Tiny::dense(256), Format::Q4_K), (Tiny::experts(64), Format::Q8_0), (windowed, Format::F16)];
    let models = models.map(|(model, format)| (format.to_string(), model, format, LENGTH));
    let families = Fixture::families().into_iter().filter(|fixture| !fixture.is_encoder);
    let families = families.map(|fixture| (fixture.name, fixture.model, Format::Q8_0, FAMILY_LENGTH));
    for (name, model, format, length) in models.into_iter().chain(families) {
        let folder = tempfile::tempdir().unwrap();
        let own = tokens(0, length);
        let source = Source::open(&model.write_gguf(folder.path().join("tiny.gguf"), format)).unwrap();
        let graph = ingle_models::Model::build(&source).unwrap().graph;
        let expected = logits(&cpu(1), &graph.clone().fused(), &own, length);

        // Equal bits would prove nothing if they were all wrong alike. The families' own tests rule that out for them.
        if length == LENGTH {
            let exact = logits(&Reference, &graph, &own[..4], 4);
            assert!(exact.iter().zip(&expected).all(|(exact, found)| (exact - found).abs() < 0.3), "{name}");
        }

        check(&graph, &own, &|how, start, found| {
            let expected = &expected[start * VOCABULARY..];
            assert_eq!(found.len(), expected.len());
            let first = found.iter().zip(expected).position(|(found, expected)| found.to_bits() != expected.to_bits());
            assert_eq!(first.map(|place| start + place / VOCABULARY), None, "{name}, {how}: a position differs");
        });
    }
}

fn cpu(threads: usize) -> Cpu {
    Cpu::with(Isa::available()[0], threads).unwrap()
}

#[test]
fn threads_batch_sizes_and_fusion_change_no_bit() {
    for_each_model(|graph, own, judge| {
        let fused = graph.clone().fused();
        assert!(fused.nodes.len() < graph.nodes.len());
        for (threads, batch) in [(2, LENGTH), (5, 64), (1, 1), (3, 1), (1, 2), (1, 3), (2, 5), (1, 8), (1, 17)] {
            judge(&format!("{threads} threads, batch {batch}"), 0, &logits(&cpu(threads), &fused, own, batch));
        }
        for batch in [1, 100] {
            judge(&format!("unfused, batch {batch}"), 0, &logits(&cpu(1), graph, own, batch));
        }
    });
}

#[test]
fn instruction_sets_change_no_bit() {
    assert_eq!(Isa::available().last().unwrap().name(), "scalar");
    for_each_model(|graph, own, judge| {
        for (isa, batch) in Isa::available().into_iter().flat_map(|isa| [(isa, 2), (isa, 100)]) {
            let found = logits(&Cpu::with(isa, 1).unwrap(), &graph.clone().fused(), own, batch);
            judge(&format!("{}, batch {batch}", isa.name()), 0, &found);
        }
    });
}

#[test]
fn neighbours_in_a_batch_and_a_reused_prefix_change_no_bit() {
    const SHARED: usize = 3 * PAGE_TOKENS;
    for_each_model(|graph, own, judge| {
        let mut program = cpu(2).compile(&graph.clone().fused(), Limits { tokens: LENGTH, outputs: LENGTH }).unwrap();
        // Four sequences, whose pages lie shuffled together and backwards.
        let pages = [0, 1, 2, 3].map(|first| (first..80).step_by(4).rev().collect::<Vec<u32>>());
        let others = [1, 2].map(|seed| tokens(seed, LENGTH));
        let mut step = Step::default();
        let mut found = Vec::new();
        for (index, chunk) in own.chunks(6).enumerate() {
            step.clear();
            step.push(&others[0][index..][..1], index, &pages[0], 1);
            step.set_states(0, 0);
            step.push(chunk, 6 * index, &pages[1], chunk.len());
            // The state after the shared tokens stays in its slot.
            step.set_states(if 6 * index > SHARED { 2 } else { 1 }, if 6 * index >= SHARED { 2 } else { 1 });
            step.push(&others[1][5 * index..][..5], 5 * index, &pages[2], 0);
            step.set_states(3, 3);
            found.extend(&program.run(&step).unwrap()[VOCABULARY..]);
        }
        judge("among neighbours", 0, &found);

        let pages = [&pages[1][..SHARED / PAGE_TOKENS], &pages[3][SHARED / PAGE_TOKENS..]].concat();
        step.clear();
        step.push(&own[SHARED..], SHARED, &pages, own.len() - SHARED);
        step.set_states(1, 4);
        judge("after a reused prefix", SHARED, program.run(&step).unwrap());
    });
}

#[test]
fn a_request_gets_the_same_text_alone_and_among_others_with_too_few_pages() {
    for tiny in [Tiny::dense(64), Tiny::experts(64)] {
        let start = |model: &ingle::Model, index: usize| {
            let mut options = greedy(60);
            options.sampling.temperature = (index % 2) as f32;
            options.sampling.seed = Some(index as u64);
            model.complete(&format!("All of these start alike: {}", "xyz".repeat(index)), &options).unwrap()
        };
        // Each request takes six or seven of the twelve pages by its end.
        let (crowded, _folder) = load(&tiny, 12 * PAGE_TOKENS);
        let together = thread::scope(|scope| {
            let replies = [0, 1, 2, 3, 4, 5].map(|index| start(&crowded, index));
            replies.map(|mut reply| scope.spawn(move || reply.text().unwrap())).map(|reader| reader.join().unwrap())
        });
        for (index, text) in together.iter().enumerate() {
            let (alone, _folder) = load(&tiny, 512);
            assert_eq!((text.len(), text), (60, &start(&alone, index).text().unwrap()), "request {index}");
        }
    }
}
