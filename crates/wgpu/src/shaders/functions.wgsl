// Activations, gates and RoPE. Fused and unfused ops share them, and so give the same bits.

fn sigmoid(x: f32) -> f32 {
    return 1.0 / (1.0 + exp(min(-x, 80.0)));
}

// The built-in one overflows on some devices.
fn bounded_tanh(x: f32) -> f32 {
    let square = x * x;
    let series = fma(x * square, fma(square, 2.0 / 15.0, -1.0 / 3.0), x);
    return select(fma(2.0, sigmoid(2.0 * x), -1.0), series, square < 0.01);
}

// The standard normal distribution's CDF at `x`, by Abramowitz and Stegun's formula 7.1.26.
fn normal_cdf(x: f32) -> f32 {
    let t = 1.0 / fma(abs(x), 0.3275911 * 0.70710678, 1.0);
    let series = fma(fma(fma(fma(1.061405429, t, -1.453152027), t, 1.421413741), t, -0.284496736), t, 0.254829592);
    let tail = 0.5 * t * series * exp(-0.5 * x * x);
    return select(1.0 - tail, tail, x < 0.0);
}

fn activated(x: f32, kind: u32, limit: f32) -> f32 {
    switch kind {
        case FunctionKind_Gelu: { return x * normal_cdf(x); }
        case FunctionKind_GeluTanh: { return x * sigmoid(1.59576912 * fma(0.044715 * x, x * x, x)); }
        case FunctionKind_Silu: { return x * sigmoid(x); }
        case FunctionKind_Sigmoid: { return sigmoid(x); }
        case FunctionKind_Tanh: { return bounded_tanh(x); }
        default: { return clamp(x, -limit, limit); }
    }
}

fn gated(gate: f32, up: f32, kind: u32, limit: f32) -> f32 {
    if kind == FunctionKind_ClampedSwiGlu {
        let limited = min(gate, limit);
        return limited * sigmoid(1.702 * limited) * (clamp(up, -limit, limit) + 1.0);
    }
    return activated(gate, kind, limit) * up;
}

// RoPE (Su et al., 2021). The host works out the cosines and sines, since a GPU's are poor at large angles.
struct Rope {
    angles: u32,
    pairs: u32,
    halves: u32,
}

// The column of a head that `column` is rotated with, or itself.
fn partner(rope: Rope, column: u32) -> u32 {
    let across = select(column - rope.pairs, column + rope.pairs, column < rope.pairs);
    return select(column, select(column ^ 1u, across, rope.halves != 0u), column < 2u * rope.pairs);
}

fn rotated(rope: Rope, row: u32, column: u32, own: f32, partners: f32) -> f32 {
    let other = partner(rope, column);
    if other == column {
        return own;
    }
    let pair = select(column / 2u, min(column, other), rope.halves != 0u);
    let at = rope.angles + 2u * (row * rope.pairs + pair);
    let sine = bitcast<f32>(metadata[at + 1u] ^ (u32(column < other) << 31u));
    return fma(own, bitcast<f32>(metadata[at]), partners * sine);
}
