// The element-wise ops. A thread makes one element.

#include "functions.cuh"
#include "metadata.cuh"

INLINE float element_of(const ElementwiseArgs &p, unsigned row, unsigned column) {
    const float *left = p.left + (Offset)row * p.op.left_width, *right = p.right + (Offset)row * p.op.right_width;
    // With routes on the right: how many experts a token has.
    const unsigned top_k = p.op.right_width / 2;
    switch (p.op.kind) {
    case ElementwiseKind::Select:
        return p.left[(Offset)row_field(p.metadata, row, SELECTED) * p.op.width + column];
    case ElementwiseKind::Scale:
        return left[column] * p.op.factor;
    case ElementwiseKind::Bias:
        return left[column] + float_of(p.constants[column]);
    case ElementwiseKind::ExpertBias: {
        const unsigned part = p.op.width / top_k;
        return left[column] + float_of(p.constants[(unsigned)right[column / part] * part + column % part]);
    }
    case ElementwiseKind::Add:
        return fmaf(right[column], p.op.factor, left[column]);
    case ElementwiseKind::Multiply:
        return left[column] * right[column / (p.op.width / p.op.right_width)];
    case ElementwiseKind::Slice:
        return left[p.constants[column]];
    case ElementwiseKind::Concat:
        return column < p.op.left_width ? left[column] : right[column - p.op.left_width];
    case ElementwiseKind::Gated:
        return gated(left[column], right[column], p.op.function);
    case ElementwiseKind::Activate:
        return activated(left[column], p.op.function);
    case ElementwiseKind::Rope:
        return rotated(p.metadata, p.op.rope, row, left + column / p.op.head_size * p.op.head_size,
                       column % p.op.head_size);
    default:
        float sum = 0.0f;
        for (unsigned slot = 0; slot < top_k; slot++) {
            sum = fmaf(left[slot * p.op.width + column], right[top_k + slot], sum);
        }
        return sum;
    }
}

extern "C" __global__ void __launch_bounds__(256) elementwise(const ElementwiseArgs p) {
    const unsigned row = blockIdx.x, column = blockIdx.y * blockDim.x + threadIdx.x;
    if (column < p.op.width) {
        p.output[(Offset)row * p.op.width + column] = element_of(p, row, column);
    }
}
