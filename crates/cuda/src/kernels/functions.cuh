// Activations and gates. Fused and unfused ops share them, and so give the same bits.

#pragma once

#include "arithmetic.cuh"

INLINE float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

INLINE float activated(float x, FunctionParams function) {
    switch (function.activation) {
    case ACTIVATION_RELU:
        return fmaxf(x, 0.0f);
    case ACTIVATION_RELU_SQUARED:
        return fmaxf(x, 0.0f) * fmaxf(x, 0.0f);
    case ACTIVATION_GELU:
        return 0.5f * x * (1.0f + erff(0.70710678f * x));
    case ACTIVATION_GELU_TANH:
        return x * sigmoid(1.59576912f * fmaf(0.044715f * x, x * x, x));
    case ACTIVATION_SILU:
        return x * sigmoid(x);
    case ACTIVATION_SIGMOID:
        return sigmoid(x);
    case ACTIVATION_TANH:
        return tanhf(x);
    case ACTIVATION_CLAMP:
    default:
        return clamped(x, function.parameter);
    }
}

INLINE float gated(float gate, float up, FunctionParams function) {
    if (!function.is_clamped_swiglu) {
        return activated(gate, function) * up;
    }
    const float limited = fminf(gate, function.parameter);
    return limited * sigmoid(1.702f * limited) * (clamped(up, function.parameter) + 1.0f);
}
