// Activations and gates. Fused and unfused ops share them, and so give the same bits.

#pragma once

#include "arithmetic.cuh"

INLINE float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

INLINE float activated(float x, FunctionParams function) {
    switch (function.kind) {
    case FunctionKind::Gelu:
        return 0.5f * x * (1.0f + erff(0.70710678f * x));
    case FunctionKind::GeluTanh:
        return x * sigmoid(1.59576912f * fmaf(0.044715f * x, x * x, x));
    case FunctionKind::Silu:
        return x * sigmoid(x);
    case FunctionKind::Sigmoid:
        return sigmoid(x);
    case FunctionKind::Tanh:
        return tanhf(x);
    default:
        return clamped(x, function.limit);
    }
}

INLINE float gated(float gate, float up, FunctionParams function) {
    if (function.kind != FunctionKind::ClampedSwiGlu) {
        return activated(gate, function) * up;
    }
    const float limited = fminf(gate, function.limit);
    return limited * sigmoid(1.702f * limited) * (clamped(up, function.limit) + 1.0f);
}
