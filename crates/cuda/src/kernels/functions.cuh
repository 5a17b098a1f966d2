// Activations and gates. Fused and unfused ops share them, and so give the same bits.

#pragma once

#include "arithmetic.cuh"

// An activation or a gate, numbered as in `function_params`.
struct Function {
    enum : unsigned { GELU, GELU_TANH, SILU, SIGMOID, TANH, CLAMP, LIMITED } kind;
    float limit;
};

INLINE float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

INLINE float activated(float x, Function function) {
    switch (function.kind) {
    case Function::GELU:
        return 0.5f * x * (1.0f + erff(0.70710678f * x));
    case Function::GELU_TANH:
        return x * sigmoid(1.59576912f * fmaf(0.044715f * x, x * x, x));
    case Function::SILU:
        return x * sigmoid(x);
    case Function::SIGMOID:
        return sigmoid(x);
    case Function::TANH:
        return tanhf(x);
    default:
        return clamped(x, function.limit);
    }
}

INLINE float gated(float gate, float up, Function function) {
    if (function.kind != Function::LIMITED) {
        return activated(gate, function) * up;
    }
    const float limited = fminf(gate, function.limit);
    return limited * sigmoid(1.702f * limited) * (clamped(up, function.limit) + 1.0f);
}
