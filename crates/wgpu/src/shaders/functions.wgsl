// Element-wise functions and gates. Fused and unfused ops share them, and so give the same bits.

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

fn activated(x: f32, activation: u32, parameter: f32) -> f32 {
    switch activation {
        case ACTIVATION_RELU: { return max(x, 0.0); }
        case ACTIVATION_RELU_SQUARED: { return max(x, 0.0) * max(x, 0.0); }
        case ACTIVATION_GELU: { return x * normal_cdf(x); }
        case ACTIVATION_GELU_TANH: { return x * sigmoid(1.59576912 * fma(0.044715 * x, x * x, x)); }
        case ACTIVATION_SILU: { return x * sigmoid(x); }
        case ACTIVATION_SIGMOID: { return sigmoid(x); }
        case ACTIVATION_TANH: { return bounded_tanh(x); }
        case ACTIVATION_CLAMP, default: { return clamp(x, -parameter, parameter); }
    }
}

fn gated(gate: f32, up: f32, activation: u32, parameter: f32, is_clamped_swiglu: u32) -> f32 {
    if is_clamped_swiglu != 0u {
        let limited = min(gate, parameter);
        return limited * sigmoid(1.702 * limited) * (clamp(up, -parameter, parameter) + 1.0);
    }
    return activated(gate, activation, parameter) * up;
}
