// The parameters and the epilogue that GEMV and GEMM share. An *item* is one token's product with one matrix:
// `row × top_k + slot`.

#pragma once

#include "formats.cuh"
#include "functions.cuh"
#include "inputs.cuh"

struct MatMul {
    Weights weights;
    Source source;
    // What `prepare` made of the source, if it ran.
    const Unit *prepared;
    // The step's rows that this kernel takes.
    const unsigned *rows;
    // In decode the rows' routes, and in prefill what `group_by_expert` made of those.
    const void *routing;
    // One element for each row of the weights, if there is any.
    const float *bias;
    const float *residual;
    // The weights of a stack: each one's output, and where its rows end.
    float *outputs[MAX_STACKED];
    unsigned ends[MAX_STACKED];
    unsigned count, experts, top_k;
    // The epilogue, as `EpilogueParams` numbers them.
    enum : unsigned { WRITE, ADD, GATED_PAIRS, GATED_BY_OUTPUT } epilogue;
    float factor;
    Function function;
};

// The input has a part for each item, or one for each token.
INLINE unsigned part_of(const MatMul &p, unsigned item) {
    return p.source.width == p.source.columns ? item / p.top_k : item;
}

// Applies the epilogue to an item's product with one row, and writes it. A warp calls it together, for a tile's rows.
INLINE void apply_epilogue(const MatMul &p, unsigned item, unsigned row, float sum) {
    const bool is_inside = row < p.weights.rows, is_paired = p.epilogue == MatMul::GATED_PAIRS;
    if (p.bias && is_inside) {
        sum += p.bias[row];
    }
    const float up = is_paired ? shuffle_xor(sum, 1) : sum;
    if (!is_inside || (is_paired && row % 2 == 1)) {
        return;
    }
    const unsigned column = is_paired ? row / 2 : row;
    float *output = p.outputs[0];
    unsigned start = 0, end = p.ends[0];
#pragma unroll
    for (unsigned next = 1; next < MAX_STACKED; next++) {
        if (column >= p.ends[next - 1]) {
            output = p.outputs[next];
            start = p.ends[next - 1];
            end = p.ends[next];
        }
    }
    const Offset place = (Offset)item * (end - start) + column - start;
    if (p.epilogue >= MatMul::GATED_PAIRS) {
        sum = gated(is_paired ? sum : output[place], up, p.function);
    } else if (p.epilogue == MatMul::ADD) {
        sum = fmaf(sum, p.factor, p.residual[place]);
    }
    output[place] = sum;
}
