//! A model with every kind of thing that has to be placed.

use ingle_graph::{Builder, Graph, Limits, Mask, Qkv, Rows, Value, Weight, WeightId};
use ingle_quant::Format;

pub const LAYERS: usize = 6;
pub const WIDTH: usize = 16;
pub const VOCABULARY: usize = 50;

#[derive(Default)]
pub struct Design {
    /// The token table is the output layer too.
    pub tied: bool,
    /// Layer 3 attends to layer 2's cache.
    pub shares_a_cache: bool,
    /// Rows from outside are added in the first and the last layer, and each layer's result is an output.
    pub has_ports: bool,
    /// All layers attend in the same scratch pages.
    pub is_encoder: bool,
}

fn weight(graph: &mut Builder, name: String, shape: [usize; 3]) -> WeightId {
    let seed = name.bytes().map(usize::from).sum::<usize>();
    let element = |index: usize| ((seed + index * index) as f32).sin() / 4.0;
    let bytes: Vec<u8> = (0..shape.iter().product()).map(element).flat_map(f32::to_le_bytes).collect();
    graph.weight(Weight::new(name, Format::F32, shape, &bytes.into()))
}

impl Design {
    /// Odd layers have a window, and a convolution whose length is their own.
    pub fn graph(&self) -> Graph {
        let mut graph = Builder::default();
        let port = if self.has_ports { Some(graph.input("rows", WIDTH)) } else { None };
        let table = weight(&mut graph, "table".into(), [1, VOCABULARY, WIDTH]);
        let mut state = graph.embed(table);
        let mut attended = None;
        let mut results = Vec::new();
        for layer in 0..LAYERS {
            graph.enter_layer(format!("blk.{layer}."));
            let product = |graph: &mut Builder, name: &str, input: Value, shape, routes| {
                let weight = weight(graph, format!("blk.{layer}.{name}"), shape);
                graph.matmul(input, weight, routes)
            };
            if let Some(port) = port
                && (layer == 0 || layer == LAYERS - 1)
            {
                state = graph.add(state, port, 1.0);
            }
            let [query, key, value] =
                ["q", "k", "v"].map(|name| product(&mut graph, name, state, [1, WIDTH, WIDTH], None));
            let mut update = match attended {
                Some(earlier) if self.shares_a_cache && layer == 3 => graph.shared_attention(query, earlier, 0.3),
                _ if self.is_encoder => graph.encoder_attention(Qkv { query, key, value }, 8, 0.3, Mask::Bidirectional),
                _ if layer % 2 == 1 => graph.attention(Qkv { query, key, value }, 8, 0.3, Mask::Sliding(5)),
                _ => graph.attention(Qkv { query, key, value }, 8, 0.3, Mask::Causal),
            };
            attended = Some(update);
            if layer % 2 == 1 {
                update = graph.convolution(update, &vec![0.3; WIDTH * (layer + 1)]);
            }
            let by_head = weight(&mut graph, format!("blk.{layer}.by_head"), [2, 8, 8]);
            update = graph.batched_matmul(update, by_head);
            state = graph.add(state, update, 0.5);
            if layer == LAYERS - 1 {
                state = graph.select(state);
            }
            let scores = product(&mut graph, "router", state, [1, 4, WIDTH], None);
            let routes = graph.route(scores, 2);
            let [gate, up] =
                ["gate_exps", "up_exps"].map(|name| product(&mut graph, name, state, [4, 8, WIDTH], Some(routes)));
            let up = graph.expert_bias(up, [0.1; 32].into(), routes);
            let gated = graph.gated(gate, up);
            let outputs = product(&mut graph, "down_exps", gated, [4, WIDTH, 8], Some(routes));
            let update = graph.combine(outputs, routes);
            state = graph.add(state, update, 0.5);
            results.push(state);
        }
        graph.scope("");
        let head = if self.tied { table } else { weight(&mut graph, "head".into(), [1, VOCABULARY, WIDTH]) };
        let logits = graph.matmul(state, head, None);
        if self.has_ports {
            for result in results {
                graph.output("result", result);
            }
        }
        graph.finish(logits).fused()
    }
}

/// An encoder of two layers, and a decoder of three that attends to its states.
pub fn encoder_and_decoder() -> Graph {
    let mut graph = Builder::default();
    let linear = |graph: &mut Builder, name: String, input: Value| {
        let weight = weight(graph, name, [1, WIDTH, graph.width(input)]);
        graph.matmul(input, weight, None)
    };
    let frames = graph.input_with_rows("frames", WIDTH, Rows::ratio(2, 1));
    let windows = graph.windows(frames, 3, 2, 1);
    let mut state = linear(&mut graph, "convolution".into(), windows);
    for layer in 0..2 {
        graph.enter_layer(format!("enc.{layer}."));
        let [query, key, value] = ["q", "k", "v"].map(|name| linear(&mut graph, format!("enc.{layer}.{name}"), state));
        state = graph.encoder_attention(Qkv { query, key, value }, 8, 0.3, Mask::Local(3));
    }
    let contexts = [0, 1, 2].map(|layer| {
        graph.enter_layer(format!("blk.{layer}."));
        let [key, value] = ["k", "v"].map(|name| linear(&mut graph, format!("blk.{layer}.{name}"), state));
        graph.append_context(key, value, 8)
    });
    graph.output("states", state);
    graph.end_entry_point("encoder", Some(Limits { tokens: 40, outputs: 1 }));

    graph.scope("");
    let table = weight(&mut graph, "table".into(), [1, VOCABULARY, WIDTH]);
    let mut state = graph.embed(table);
    for (layer, context) in contexts.into_iter().enumerate() {
        graph.enter_layer(format!("blk.{layer}."));
        let query = linear(&mut graph, format!("blk.{layer}.q"), state);
        let attended = graph.cross_attention(query, context, 0.3);
        state = graph.add(state, attended, 1.0);
    }
    graph.scope("");
    let logits = linear(&mut graph, "head".into(), state);
    graph.finish(logits).fused()
}
