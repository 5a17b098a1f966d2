//! Values inside the keys, against a cache that stores each key a second time as its value.

use ingle_cpu::{Cpu, Isa};
use ingle_graph::{Backend, Builder, CacheTypes, Graph, Limits, Mask, Qkv, Step, Store};

const HEADS: usize = 16;
const KEY_SIZE: usize = 576;
const VALUE_SIZE: usize = 512;

fn graph(values_in_keys: bool, types: CacheTypes) -> Graph {
    let mut graph = Builder::default();
    let query = graph.input("query", HEADS * KEY_SIZE);
    let key = graph.input("key", KEY_SIZE);
    let attended = if values_in_keys {
        graph.latent_attention(query, key, VALUE_SIZE, 0.07)
    } else {
        let attended = graph.attention(Qkv { query, key, value: key }, KEY_SIZE, 0.07, Mask::Causal);
        graph.slice_in_parts(attended, KEY_SIZE, 0..VALUE_SIZE)
    };
    graph.finish(attended).with_cache(types).unwrap()
}

/// The results of a prefill that ends in the second KV tile, and of a decode step.
fn bits(cpu: &Cpu, graph: &Graph) -> Vec<u32> {
    let mut program = cpu.compile(graph, Limits { tokens: 270, outputs: 0 }).unwrap();
    let mut bits = Vec::new();
    for positions in [0..270, 270..271] {
        let mut step = Step::default();
        step.push(&vec![0; positions.len()], positions.start, &Vec::from_iter(0..17), 0);
        for input in &graph.main().inputs {
            let width = graph.width(input.value);
            let indices = positions.start * width..positions.end * width;
            let rows = Vec::from_iter(indices.map(|index| (index * index % 1009) as f32 / 500.0 - 1.0));
            program.write(input.value, &rows).unwrap();
        }
        bits.extend(program.run(&step).unwrap().iter().map(|element| element.to_bits()));
    }
    bits
}

#[test]
fn values_inside_the_keys_give_the_same_bits_from_half_the_cache() {
    let cpu = Cpu::with(Isa::available()[0], 2).unwrap();
    for format in CacheTypes::FORMATS {
        let types = CacheTypes { keys: format, values: format };
        let latent = graph(true, types);
        let doubled = graph(false, types);
        assert_eq!(2 * latent.stored_bytes(Store::Pages), doubled.stored_bytes(Store::Pages));
        assert!(bits(&cpu, &latent) == bits(&cpu, &doubled), "{format}");
    }
}
