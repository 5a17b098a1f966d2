// The weights of a piece, in whichever format the module is compiled for: that is `FORMAT`.

#pragma once

#include "formats_codebook.cuh"
#include "formats_k.cuh"
#include "formats_plain.cuh"

// The block that holds one of a piece's weights.
INLINE Block block_of(const Piece &piece, unsigned weight) { return {piece, weight / BLOCK_LEN * BLOCK_BYTES}; }

template <class Format> INLINE Run unpack(const Piece &piece, unsigned index) {
    const Block block = block_of(piece, 16 * index);
    const unsigned own = index % (BLOCK_LEN / 16);
    Run run;
#pragma unroll
    for (unsigned quad = 0; quad < 4; quad++) {
        run.codes.words[quad] = Format::codes(block, own, quad);
    }
    run.scale = Format::scale(block, own);
    run.offset = Format::offset(block, own);
    return run;
}

template <class Format> INLINE float float_weight(const Piece &piece, unsigned index) {
    return Format::element(block_of(piece, index), index % BLOCK_LEN);
}

// Matmuls go through a piece in *steps*: two groups of quantized weights, or one of floats.
constexpr unsigned STEP_LEN = FORMAT::IS_FLOAT ? 32 : 64, PIECE_STEPS = PIECE_LEN / STEP_LEN;

// Matrices of so many rows, each of so many pieces.
struct Weights {
    const unsigned char *bytes;
    unsigned rows, pieces;
};

// Where one of a matrix's tiles starts.
INLINE const unsigned char *tile_of(const Weights &weights, unsigned matrix, unsigned index) {
    const Offset tile = (Offset)matrix * div_ceil(weights.rows, TILE_ROWS) + index;
    return weights.bytes + tile * weights.pieces * TILE_ROWS * PIECE_BYTES;
}
