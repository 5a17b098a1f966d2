//! Gives each value a place on the device, reusing buffers whose values are no longer read.
//!
//! wgpu tracks whole buffers, and lets no dispatch both read and write one. So in place of one arena there are a few
//! buffers, each of which holds the outputs of one node at a time.

use ingle_graph::{Error, Graph, Limits, Op, Value};
use ingle_lowering::max_rows;

use crate::device::{Buffer, Device, View};

/// The coarsest alignment that a device may ask of a binding.
const ALIGNMENT: usize = 256;

pub struct Values {
    buffers: Vec<Buffer>,
    /// Each value's place.
    places: Vec<Place>,
}

#[derive(Clone, Copy, Default)]
struct Place {
    buffer: usize,
    start: usize,
    bytes: usize,
}

/// A buffer, while values are still being assigned to it.
#[derive(Default)]
struct PlannedBuffer {
    bytes: usize,
    /// The last node that reads what the buffer holds.
    last_use: usize,
}

/// The bytes that a value takes.
pub fn value_bytes(graph: &Graph, value: Value, limits: Limits) -> usize {
    (4 * max_rows(graph, value, limits) * graph.width(value)).max(1).next_multiple_of(ALIGNMENT)
}

impl Values {
    pub fn new(device: &Device, graph: &Graph, limits: Limits) -> Result<Self, Error> {
        let mut last_use = vec![0; graph.values.len()];
        for (place, node) in graph.nodes.iter().enumerate() {
            // Neighbouring inputs are written in any order.
            let inputs = graph.nodes[place..].iter().take_while(|node| matches!(node.op, Op::Input)).count();
            node.op.inputs().iter().chain(&node.outputs).for_each(|value| last_use[value.0] = place + inputs);
        }
        last_use[graph.output.0] = usize::MAX;

        let mut planned: Vec<PlannedBuffer> = Vec::new();
        let mut places = vec![Place::default(); graph.values.len()];
        for (place, node) in graph.nodes.iter().enumerate() {
            let Some(last) = node.outputs.iter().map(|value| last_use[value.0]).max() else { continue };
            let needed: usize = node.outputs.iter().map(|&value| value_bytes(graph, value, limits)).sum();
            let free = (0..planned.len()).filter(|&buffer| planned[buffer].last_use < place);
            let closest = free.min_by_key(|&buffer| planned[buffer].bytes.abs_diff(needed));
            let buffer = closest.unwrap_or_else(|| {
                planned.push(PlannedBuffer::default());
                planned.len() - 1
            });
            planned[buffer] = PlannedBuffer { bytes: planned[buffer].bytes.max(needed), last_use: last };
            let mut start = 0;
            for &value in &node.outputs {
                places[value.0] = Place { buffer, start, bytes: value_bytes(graph, value, limits) };
                start += places[value.0].bytes;
            }
        }
        let buffers = planned.iter().map(|buffer| device.buffer("a batch of tokens", buffer.bytes));
        Ok(Self { buffers: buffers.collect::<Result<_, _>>()?, places })
    }

    pub fn of(&self, value: Value) -> View<'_> {
        let Place { buffer, start, bytes } = self.places[value.0];
        self.buffers[buffer].part(start, bytes)
    }

    /// Neighbouring outputs of one node, as one binding.
    pub fn of_all(&self, values: &[Value]) -> View<'_> {
        View { bytes: values.iter().map(|&value| self.of(value).bytes).sum(), ..self.of(values[0]) }
    }
}
