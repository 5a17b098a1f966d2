// Floats, and integers with one scale to a block.

#pragma once

#include "pieces.cuh"

// A float format has `element(block, index)`, for blocks of 32.
struct Float {
    static constexpr bool IS_FLOAT = true;
    // Whether its elements are F16s already, and whether they have more bits than one.
    static constexpr bool IS_HALF = false, IS_LONG = false;
};

struct F32 : Float {
    static constexpr bool IS_LONG = true;
    static INLINE float element(Block block, unsigned index) { return float_of(block.word(4 * index)); }
};

struct F16 : Float {
    static constexpr bool IS_HALF = true;
    static INLINE float element(Block block, unsigned index) { return block.half(2 * index); }
};

struct BF16 : Float {
    static INLINE float element(Block block, unsigned index) { return float_of(block.field(0, index, 16) << 16); }
};

template <unsigned AT> struct ScaleAt : Quantized {
    static INLINE float scale(Block block, unsigned) { return block.half(AT); }
};

struct ScaleAndOffset : ScaleAt<0> {
    static constexpr bool HAS_OFFSETS = true;
    static INLINE float offset(Block block, unsigned) { return block.half(2); }
};

struct Q4_0 : ScaleAt<0> {
    static INLINE unsigned codes(Block block, unsigned run, unsigned quad) {
        return centred(packed(block, 2, 4, 16, run, quad), 8);
    }
};

struct Q4_1 : ScaleAndOffset {
    static INLINE unsigned codes(Block block, unsigned run, unsigned quad) {
        return packed(block, 4, 4, 16, run, quad);
    }
};

INLINE unsigned five_bit_codes(Block block, unsigned at, unsigned run, unsigned quad) {
    return packed(block, at + 4, 4, 16, run, quad) | bits_as_bytes(block.field(at, 4 * run + quad, 4)) << 4;
}

struct Q5_0 : ScaleAt<0> {
    static INLINE unsigned codes(Block block, unsigned run, unsigned quad) {
        return centred(five_bit_codes(block, 2, run, quad), 16);
    }
};

struct Q5_1 : ScaleAndOffset {
    static INLINE unsigned codes(Block block, unsigned run, unsigned quad) {
        return five_bit_codes(block, 4, run, quad);
    }
};

struct Q8_0 : ScaleAt<0> {
    static INLINE unsigned codes(Block block, unsigned run, unsigned quad) {
        return block.word(2 + 16 * run + 4 * quad);
    }
};

struct TQ1_0 : ScaleAt<52> {
    // A digit in base three of each even byte, which is a fraction of 256.
    static INLINE unsigned digits(unsigned word, unsigned power) {
        constexpr unsigned EVEN = 0x00ff00ff;
        return ((word & EVEN) * power & EVEN) * 3 >> 8 & EVEN;
    }

    // Ten runs share 32 bytes, five the next 16, and the last has four to itself.
    static INLINE unsigned codes(Block block, unsigned run, unsigned quad) {
        const unsigned word = block.word(run < 10 ? run % 2 * 16 + 4 * quad : run < 15 ? 32 + 4 * quad : 48);
        const unsigned digit = run < 10 ? run / 2 : run < 15 ? run - 10 : quad;
        const unsigned power = 0x511b090301ull >> 8 * digit & 255;
        return centred(digits(word, power) | digits(word >> 8, power) << 8, 1);
    }
};

struct TQ2_0 : ScaleAt<64> {
    static INLINE unsigned codes(Block block, unsigned run, unsigned quad) {
        return centred(packed(block, 0, 2, 32, run, quad), 1);
    }
};
