//! Dense feed-forward networks (FFNs): the two-layer MLP, and the GLU variants (Shazeer, 2020).

use ingle_graph::{Activation, Gating, Value};

use crate::{ModelError, net::Net};

/// SwiGLU's gating: `silu(gate) × up`.
pub const SWIGLU: Gating = Gating::By(Activation::Silu);
/// GeGLU's gating: `gelu(gate) × up`, with GELU's tanh approximation.
pub const GEGLU: Gating = Gating::By(Activation::GeluTanh);

/// The two-layer MLP: `ffn_down(activation(ffn_up(input)))`.
pub fn mlp(net: &mut Net, input: Value, activation: Activation) -> Result<Value, ModelError> {
    sized_mlp(net, "", input, net.size("feed_forward_length")?, activation)
}

/// A two-layer MLP of any `intermediate_size`, whose tensors have `suffix` after their names.
pub fn sized_mlp(
    net: &mut Net,
    suffix: &str,
    input: Value,
    intermediate_size: usize,
    activation: Activation,
) -> Result<Value, ModelError> {
    let up = net.linear(&format!("ffn_up{suffix}"), input, intermediate_size)?;
    let activated = net.activate(up, activation);
    net.linear(&format!("ffn_down{suffix}"), activated, net.width(input))
}

/// The GeGLU FFN: `ffn_down(gelu(ffn_gate(input)) × ffn_up(input))`.
pub fn geglu(net: &mut Net, input: Value) -> Result<Value, ModelError> {
    glu(net, "", input, net.size("feed_forward_length")?, GEGLU)
}

/// The SwiGLU FFN: `ffn_down(silu(ffn_gate(input)) × ffn_up(input))`.
pub fn swiglu(net: &mut Net, input: Value) -> Result<Value, ModelError> {
    glu(net, "", input, net.size("feed_forward_length")?, SWIGLU)
}

/// A GLU of any `intermediate_size`, whose tensors have `suffix` after their names. `ffn_up` may hold the gate's rows
/// too, before its own.
pub fn glu(
    net: &mut Net,
    suffix: &str,
    input: Value,
    intermediate_size: usize,
    gating: Gating,
) -> Result<Value, ModelError> {
    let [gate, up, down] = ["ffn_gate", "ffn_up", "ffn_down"].map(|name| format!("{name}{suffix}"));
    let [gate, up] = match net.rows(&format!("{up}.weight")) {
        Some(rows) if rows == 2 * intermediate_size && !net.has(&format!("{gate}.weight")) => {
            net.split_linear(&up, input, [intermediate_size; 2])?
        }
        _ => [net.linear(&gate, input, intermediate_size)?, net.linear(&up, input, intermediate_size)?],
    };
    let gated = net.gated_by(gate, up, gating);
    net.linear(&down, gated, net.width(input))
}
