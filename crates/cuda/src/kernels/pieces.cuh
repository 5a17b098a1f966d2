// How weights are read, in the layout that `weights.rs` describes.
//
// A thread loads a *piece* of its row into registers. Every offset into it is known once loops are unrolled, so a
// format's bytes can stay as they are in the file, aligned or not.

#pragma once

#include "arithmetic.cuh"

constexpr unsigned PIECE_BYTES = PIECE_LEN / BLOCK_LEN * BLOCK_BYTES;

struct Piece {
    unsigned words[(PIECE_BYTES + 3) / 4];
};

// `pieces` is where a tile's start, and `row` counts within the tile.
INLINE Piece load_piece(const unsigned char *pieces, unsigned index, unsigned row) {
    const unsigned char *bytes = pieces + (Offset)index * TILE_ROWS * PIECE_BYTES;
    Piece piece;
#pragma unroll
    for (unsigned unit = 0; unit < PIECE_BYTES / 16; unit++) {
        const Unit loaded = ((const Unit *)bytes)[unit * TILE_ROWS + row];
#pragma unroll
        for (unsigned word = 0; word < 4; word++) {
            piece.words[4 * unit + word] = loaded.words[word];
        }
    }
#pragma unroll
    for (unsigned word = PIECE_BYTES / 16 * 4; word != PIECE_BYTES / 4; word++) {
        piece.words[word] = ((const unsigned *)bytes)[word * TILE_ROWS + row];
    }
    if constexpr (PIECE_BYTES % 4 != 0) {
        piece.words[(PIECE_BYTES - 1) / 4] = ((const unsigned short *)bytes)[PIECE_BYTES / 4 * 2 * TILE_ROWS + row];
    }
    return piece;
}

// One of a piece's blocks. Its methods take the offsets in bytes that the file's layout has.
struct Block {
    const Piece &piece;
    unsigned start;

    INLINE unsigned word(unsigned at) const {
        const unsigned index = (start + at) / 4, past = (start + at) % 4;
        return past ? permute_bytes(piece.words[index], piece.words[index + 1], 0x3210 + 0x1111 * past)
                    : piece.words[index];
    }

    // The `index`th field of `width` bits from `at` on. It lies in one word.
    INLINE unsigned field(unsigned at, unsigned index, unsigned width) const {
        const unsigned first = 8 * (start + at) + index * width;
        return piece.words[first / 32] >> first % 32 & ((1u << width) - 1);
    }

    INLINE unsigned byte(unsigned at) const { return field(at, 0, 8); }

    INLINE float half(unsigned at) const { return from_half(field(at, 0, 16)); }
};

// Sixteen weights, each `scale × code + offset`. The codes are signed bytes.
struct Run {
    Unit codes;
    float scale, offset;
};

// A quantized format has `codes(block, run, quad)`, which gives four of the codes of one of a block's runs, and
// `scale(block, run)`. It overrides what differs from this.
struct Quantized {
    static constexpr bool IS_FLOAT = false;
    // Whether the two runs of a group may have different scales.
    static constexpr bool SCALES_RUNS = false;
    static constexpr bool HAS_OFFSETS = false;

    static INLINE float offset(Block, unsigned) { return 0.0f; }
};

constexpr unsigned ONES = 0x01010101;

// The same `width` bits of each of four bytes.
INLINE unsigned layer(Block block, unsigned at, unsigned index, unsigned width) {
    return block.word(at) >> index * width & ((1u << width) - 1) * ONES;
}

// Four codes that are packed as `ingle_quant`'s `unpack` has it, in runs of `stride` bytes from `at` on.
INLINE unsigned packed(Block block, unsigned at, unsigned width, unsigned stride, unsigned run, unsigned quad) {
    const unsigned first = 16 * run + 4 * quad, layers = 8 / width;
    return layer(block, at + first / (layers * stride) * stride + first % stride, first / stride % layers, width);
}

// The low four bits, one to a byte.
INLINE unsigned bits_as_bytes(unsigned bits) { return (bits & 15) * 0x00204081 & ONES; }

INLINE unsigned centred(unsigned codes, unsigned zero) { return (codes + (128 - zero) * ONES) ^ 128 * ONES; }
