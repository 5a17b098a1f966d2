//! Gives each value a place on the device, reusing buffers whose values are no longer read.
//!
//! wgpu tracks whole buffers, and lets no dispatch both read and write one. So in place of one arena, each entry point
//! has a few buffers, each of which holds the outputs of one node at a time.

use ingle_graph::{EntryPoint, Error, Graph, Limits, Op, Value};
use ingle_lowering::{Queue, View, value_bytes};

/// The coarsest alignment that a device may ask of a binding.
const ALIGNMENT: usize = 256;

/// A buffer, while values are still being assigned to it.
#[derive(Default)]
struct PlannedBuffer {
    bytes: usize,
    /// The last node that reads what the buffer holds.
    last_use: usize,
    /// The nodes whose outputs the buffer holds in turn.
    writers: Vec<usize>,
}

/// The bytes that a value takes in its buffer.
pub fn aligned_bytes(graph: &Graph, value: Value, limits: Limits) -> usize {
    value_bytes(graph, value, limits).max(1).next_multiple_of(ALIGNMENT)
}

/// Allocates the buffers, and says where each value lies.
pub fn place(queue: &mut impl Queue, graph: &Graph, limits: Limits) -> Result<Vec<View>, Error> {
    let mut views = vec![View::NONE; graph.values.len()];
    for entry_point in &graph.entry_points {
        let limits = entry_point.limits(limits);
        for planned in plan(graph, entry_point, limits) {
            let buffer = queue.allocate("a batch of tokens", planned.bytes)?;
            for writer in planned.writers {
                let mut start = 0;
                for &value in &graph.nodes[writer].outputs {
                    views[value.0] = buffer.part(start, aligned_bytes(graph, value, limits));
                    start += views[value.0].bytes;
                }
            }
        }
    }
    Ok(views)
}

fn plan(graph: &Graph, entry_point: &EntryPoint, limits: Limits) -> Vec<PlannedBuffer> {
    let mut last_use = vec![0; graph.values.len()];
    for place in entry_point.nodes.clone() {
        let node = &graph.nodes[place];
        // Neighbouring inputs are written in any order.
        let inputs = graph.nodes[place..].iter().take_while(|node| matches!(node.op, Op::Input)).count();
        node.op.inputs().iter().chain(&node.outputs).for_each(|value| last_use[value.0] = place + inputs);
    }
    for output in &entry_point.outputs {
        last_use[output.value.0] = usize::MAX;
    }

    let mut planned: Vec<PlannedBuffer> = Vec::new();
    for place in entry_point.nodes.clone() {
        let outputs = &graph.nodes[place].outputs;
        let Some(last) = outputs.iter().map(|value| last_use[value.0]).max() else { continue };
        let needed: usize = outputs.iter().map(|&value| aligned_bytes(graph, value, limits)).sum();
        let free = (0..planned.len()).filter(|&buffer| planned[buffer].last_use < place);
        let closest = free.min_by_key(|&buffer| planned[buffer].bytes.abs_diff(needed)).unwrap_or(planned.len());
        if closest == planned.len() {
            planned.push(PlannedBuffer::default());
        }
        let buffer = &mut planned[closest];
        buffer.bytes = buffer.bytes.max(needed);
        buffer.last_use = last;
        buffer.writers.push(place);
    }
    planned
}
