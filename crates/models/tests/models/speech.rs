//! Whisper's two entry points.

use ingle_cpu::Cpu;
use ingle_graph::{Backend, Limits, Program, Step, Task};
use ingle_models::{AlignmentHead, Model, Speech, ports};
use ingle_testkit::Tiny;

use crate::logits::folder;

const MEL_BINS: usize = 8;
const POSITIONS: usize = 100;
const CONTEXT_PAGES: [[u32; 7]; 2] = [[0, 2, 4, 6, 8, 10, 12], [13, 11, 9, 7, 5, 3, 1]];

/// Encodes a spectrogram that depends on `window` into that window's context pages.
fn encode(program: &mut dyn Program, window: usize) {
    let mel = Vec::from_iter((0..2 * POSITIONS * MEL_BINS).map(|index| (index * (window + 1) % 13) as f32 / 6.0 - 1.0));
    let mut step = Step::default();
    step.push_uncached(&[0; POSITIONS], 0);
    step.set_context(&CONTEXT_PAGES[window], POSITIONS);
    Task::start(program, ports::ENCODER, step, &[(ports::MEL, &mel)]).unwrap().finish(program).unwrap();
}

/// The logits after the same three tokens, for each of `windows`, from one step.
fn decode(program: &mut dyn Program, windows: &[usize]) -> Vec<f32> {
    let mut step = Step::default();
    for &window in windows {
        step.push(&[5, 6, 7], 0, &[window as u32], 1);
        step.set_context(&CONTEXT_PAGES[window], POSITIONS);
    }
    Task::start(program, ports::TEXT, step, &[]).unwrap().read(program, ports::LOGITS).unwrap().to_vec()
}

#[test]
fn each_sequence_of_a_step_attends_to_the_window_that_was_encoded_into_its_pages() {
    let graph = Speech::build(&folder(&Tiny::whisper(MEL_BINS, POSITIONS)).unwrap()).unwrap().graph.fused();
    let cpu = Cpu::new(Some(1)).unwrap();
    let compile = || cpu.compile(&graph, Limits { tokens: 6, outputs: 2 }).unwrap();
    let alone = [0, 1].map(|window| {
        let program = &mut *compile();
        encode(program, window);
        decode(program, &[window])
    });
    assert_ne!(alone[0], alone[1]);

    let program = &mut *compile();
    encode(program, 0);
    encode(program, 1);
    assert_eq!(decode(program, &[0, 1]), alone.concat());
}

#[test]
fn only_layers_with_an_alignment_head_give_their_keys_and_queries() {
    let mut source = folder(&Tiny::whisper(MEL_BINS, POSITIONS)).unwrap();
    source.metadata.set("whisper.alignment_heads", vec![0, 1]);
    let Speech { graph, alignment_heads, .. } = Speech::build(&source).unwrap();
    assert_eq!(alignment_heads, [AlignmentHead { layer: 0, head: 1 }]);
    let outputs = |name| Vec::from_iter(graph.entry_point(name).unwrap().outputs.iter().map(|port| &port.name));
    assert_eq!(outputs(ports::ENCODER), [ports::HIDDEN, &ports::cross_keys(0)]);
    assert_eq!(outputs(ports::TEXT), [ports::LOGITS, &ports::cross_queries(0)]);
}

#[test]
fn speech_and_text_models_are_refused_in_each_others_place() {
    let message = Model::build(&folder(&Tiny::whisper(MEL_BINS, POSITIONS)).unwrap()).err().unwrap().to_string();
    assert!(message.contains("it is a speech model"), "{message}");
    let message = Speech::build(&folder(&Tiny::dense(64)).unwrap()).err().unwrap().to_string();
    assert!(message.contains("it is a llama model, which cannot transcribe"), "{message}");
}
