// The epilogue of GEMV and GEMM. An *item* is one token's product with one matrix: `row × parts + part`.

#pragma once

#include "formats.cuh"
#include "functions.cuh"
#include "inputs.cuh"

// The input has a part for each item, or one for each token.
INLINE unsigned part_of(const MatMulArgs &p, unsigned item) { return p.has_parts ? item : item / p.parts; }

// Applies the epilogue to an item's product with one row, and writes it. A warp calls it together, for a tile's rows.
INLINE void apply_epilogue(const MatMulArgs &p, unsigned item, unsigned row, float sum) {
    const bool is_inside = row < p.rows, is_paired = p.epilogue.kind == EpilogueKind::GatedPairs;
    if (p.has_bias && is_inside) {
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
    if (p.epilogue.kind >= EpilogueKind::GatedPairs) {
        sum = gated(is_paired ? sum : output[place], up, p.epilogue.function);
    } else if (p.epilogue.kind == EpilogueKind::Add) {
        sum = fmaf(sum, p.epilogue.factor, p.residual[place]);
    }
    output[place] = sum;
}
