// The embedding lookup: each token's row of a table. A thread makes 16 elements.

#include "formats.cuh"
#include "metadata.cuh"

template <class Format> INLINE void embed_as(const EmbedArgs &p) {
    const unsigned first = 16 * (blockIdx.y * blockDim.x + threadIdx.x);
    if (first >= p.columns) {
        return;
    }
    const unsigned row = min_of(row_field(p.metadata, blockIdx.x, p.field), p.table.rows - 1);
    const Piece piece = load_piece(tile_of(p.table, 0, row / TILE_ROWS), first / PIECE_LEN, row % TILE_ROWS);
    float *output = p.output + (Offset)blockIdx.x * p.columns + first;
    if constexpr (Format::IS_FLOAT) {
        for (unsigned index = 0; index < min_of(16u, p.columns - first); index++) {
            output[index] = float_weight<Format>(piece, first % PIECE_LEN + index);
        }
    } else {
        const Run run = unpack<Format>(piece, first % PIECE_LEN / 16);
#pragma unroll
        for (unsigned index = 0; index < 16; index++) {
            output[index] = fmaf(signed_byte(run.codes.words[index / 4], index % 4), run.scale, run.offset);
        }
    }
}

extern "C" __global__ void __launch_bounds__(128) embed(const EmbedArgs p) { embed_as<FORMAT>(p); }
