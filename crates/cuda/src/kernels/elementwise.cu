// The element-wise ops. A thread makes one element.

#include "functions.cuh"
#include "metadata.cuh"

struct ElementwiseOp {
    const unsigned *metadata, *constants;
    const float *left, *right;
    float *output;
    // The rest is `ElementwiseOp::words`.
    enum : unsigned {
        SELECT,
        SCALE,
        BIAS,
        EXPERT_BIAS,
        ADD,
        MULTIPLY,
        SLICE,
        CONCAT,
        GATED,
        ACTIVATE,
        ROPE,
        COMBINE
    } kind;
    unsigned width, left_width, right_width;
    float factor;
    Function function;
    unsigned head_size;
    Rope rope;
};

INLINE float element_of(const ElementwiseOp &p, unsigned row, unsigned column) {
    const float *left = p.left + (Offset)row * p.left_width, *right = p.right + (Offset)row * p.right_width;
    // With routes on the right: how many experts a token has.
    const unsigned top_k = p.right_width / 2;
    switch (p.kind) {
    case ElementwiseOp::SELECT:
        return p.left[(Offset)row_field(p.metadata, row, SELECTED) * p.width + column];
    case ElementwiseOp::SCALE:
        return left[column] * p.factor;
    case ElementwiseOp::BIAS:
        return left[column] + float_of(p.constants[column]);
    case ElementwiseOp::EXPERT_BIAS: {
        const unsigned part = p.width / top_k;
        return left[column] + float_of(p.constants[(unsigned)right[column / part] * part + column % part]);
    }
    case ElementwiseOp::ADD:
        return fmaf(right[column], p.factor, left[column]);
    case ElementwiseOp::MULTIPLY:
        return left[column] * right[column / (p.width / p.right_width)];
    case ElementwiseOp::SLICE:
        return left[p.constants[column]];
    case ElementwiseOp::CONCAT:
        return column < p.left_width ? left[column] : right[column - p.left_width];
    case ElementwiseOp::GATED:
        return gated(left[column], right[column], p.function);
    case ElementwiseOp::ACTIVATE:
        return activated(left[column], p.function);
    case ElementwiseOp::ROPE:
        return rotated(p.metadata, p.rope, row, left + column / p.head_size * p.head_size, column % p.head_size);
    default:
        float sum = 0.0f;
        for (unsigned slot = 0; slot < top_k; slot++) {
            sum = fmaf(left[slot * p.width + column], right[top_k + slot], sum);
        }
        return sum;
    }
}

extern "C" __global__ void __launch_bounds__(256) elementwise(const ElementwiseOp p) {
    const unsigned row = blockIdx.x, column = blockIdx.y * blockDim.x + threadIdx.x;
    if (column < p.width) {
        p.output[(Offset)row * p.width + column] = element_of(p, row, column);
    }
}
