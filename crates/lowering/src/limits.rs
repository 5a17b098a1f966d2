//! The sizes that a device must hold, and the errors for when it cannot.

use ingle_graph::{Backend, Error, Graph, Limits, Op, Rows, Store, Value};

/// The largest attention head. It sizes arrays in a workgroup's memory.
pub const MAX_HEAD_SIZE: usize = 1024;
/// The most experts in a layer. It sizes arrays in a workgroup's memory.
pub const MAX_EXPERTS: usize = 1024;

/// The rows that a value has in the largest step.
pub fn max_rows(graph: &Graph, value: Value, limits: Limits) -> usize {
    if graph.values[value.0].rows == Rows::Tokens { limits.tokens } else { limits.outputs }
}

/// The capacity that a store grows to when it needs `entries`: at most an eighth more, once there are many.
pub fn capacity_for(store: Store, entries: usize) -> usize {
    let least = if store == Store::States { 1 } else { 16 };
    entries.next_multiple_of((entries.next_power_of_two() / 16).max(least))
}

/// Why no GPU can run an op, if none can.
pub fn unsupported_op(graph: &Graph, op: &Op) -> Option<String> {
    match op {
        Op::Route { scores, .. } => too_many("experts", graph.width(*scores), MAX_EXPERTS),
        Op::Attention(op) => too_many("elements in a head", graph.caches[op.cache].head_size, MAX_HEAD_SIZE),
        Op::MatMul(op) => op.projections.iter().find_map(|projection| {
            if op.routes.is_some() && projection.bias.is_some() {
                return Some("a matmul with experts has a bias fused into it".to_owned());
            }
            too_many("experts", graph.weights[projection.weight.0].matrices.len(), MAX_EXPERTS)
        }),
        _ => None,
    }
}

/// Fails if a device does not support one of a graph's nodes.
pub fn accept(backend: &dyn Backend, device: &str, graph: &Graph, limits: Limits) -> Result<(), Error> {
    match graph.nodes.iter().find_map(|node| backend.unsupported_op(graph, node, limits)) {
        Some(reason) => Err(Error::Device(format!("{device} cannot run this model: {reason}. Use --device cpu."))),
        None => Ok(()),
    }
}

/// Why an op is unsupported, if `count` is more than `most`.
pub fn too_many(what: &str, count: usize, most: usize) -> Option<String> {
    (count > most).then(|| format!("it has {count} {what}, and the device takes at most {most}"))
}

/// The error for a device that holds `held` bytes and cannot allocate `more`. `what` completes "no memory for".
pub fn out_of_memory(device: &str, what: &str, more: usize, held: usize) -> Error {
    let [more, held] = [more, held].map(|bytes| bytes.div_ceil(1_000_000));
    Error::Device(format!(
        "{device} has no memory for {what} ({more} MB more, after {held} MB). Put fewer layers on it (-ngl), use a \
         smaller context (-c), or close other programs that use it."
    ))
}

/// The error for a device that has failed for good.
pub fn stopped(device: &str, cause: &str) -> Error {
    Error::Device(format!(
        "{device} has stopped working: {cause}. Start again. If it goes on, try a smaller batch, update the driver, \
         or use --device cpu."
    ))
}
