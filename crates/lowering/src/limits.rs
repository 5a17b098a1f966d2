//! How much a device is asked to hold, and what is said when it cannot go on.

use ingle_graph::{Backend, Error, Graph, Limits, Op, Rows, Store, Value};

/// It sizes arrays in a workgroup's memory.
pub const MAX_HEAD_SIZE: usize = 1024;
/// So does this.
pub const MAX_EXPERTS: usize = 1024;

/// The rows that a value has in the largest step.
pub fn most_rows(graph: &Graph, value: Value, limits: Limits) -> usize {
    if graph.values[value.0].rows == Rows::Tokens { limits.tokens } else { limits.outputs }
}

/// What a store grows to when it needs `entries`: at most an eighth more, once there are many.
pub fn capacity_for(store: Store, entries: usize) -> usize {
    let least = if store == Store::States { 1 } else { 16 };
    entries.next_multiple_of((entries.next_power_of_two() / 16).max(least))
}

/// Why no GPU can run an op, if none can.
pub fn unsupported_op(graph: &Graph, op: &Op) -> Option<String> {
    match op {
        Op::Route { scores, .. } => too_many("experts", graph.width(*scores), MAX_EXPERTS),
        Op::Attention(op) => too_many("numbers in a head", graph.caches[op.cache].head_size, MAX_HEAD_SIZE),
        Op::MatMul(op) => op.projections.iter().find_map(|projection| {
            if op.routes.is_some() && projection.bias.is_some() {
                return Some("a product with experts has a bias fused into it".to_owned());
            }
            too_many("experts", graph.weights[projection.weight.0].matrices.len(), MAX_EXPERTS)
        }),
        _ => None,
    }
}

/// Fails if a device objects to any of a graph's nodes.
pub fn accept(backend: &dyn Backend, device: &str, graph: &Graph, limits: Limits) -> Result<(), Error> {
    let refusal = |reason| Err(Error::Device(format!("{device} cannot run this model: {reason}. Use --device cpu.")));
    graph.nodes.iter().find_map(|node| backend.unsupported_op(graph, node, limits)).map_or(Ok(()), refusal)
}

/// An unsupported_op, if `count` is more than `most`.
pub fn too_many(what: &str, count: usize, most: usize) -> Option<String> {
    (count > most).then(|| format!("it has {count} {what}, and the device takes at most {most}"))
}

/// A device that holds `held` bytes refused `more`. `what` completes "no memory for".
pub fn out_of_memory(device: &str, what: &str, more: usize, held: usize) -> Error {
    let [more, held] = [more, held].map(|bytes| bytes.div_ceil(1_000_000));
    Error::Device(format!(
        "{device} has no memory for {what} ({more} MB more, after {held} MB). Put fewer layers on it (-ngl), use a \
         smaller context (-c), or close other programs that use it."
    ))
}

/// A device is given up.
pub fn stopped(device: &str, cause: &str) -> Error {
    Error::Device(format!(
        "{device} has stopped working: {cause}. Start again. If it goes on, try a smaller batch, update the driver, \
         or use --device cpu."
    ))
}
