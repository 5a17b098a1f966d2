// Floats, and integers with one scale to a block.

#pragma once

#include "pieces.cuh"

struct F32 : Floats {
    static constexpr bool IS_LONG = true;
    static INLINE float element(Block block, unsigned index) { return float_of(block.striped(index)); }
};

struct F16 : Floats {
    static constexpr bool IS_HALF = true;
    static INLINE float element(Block block, unsigned index) {
        return from_half(block.striped(index / 2) >> index % 2 * 16);
    }
};

struct BF16 : Floats {
    static INLINE float element(Block block, unsigned index) {
        return float_of(block.striped(index / 2) >> index % 2 * 16 << 16);
    }
};

struct ScaleFirst : Blocks {
    static INLINE float scale(Block block, unsigned) { return block.half(0); }
};

struct ScaleAndOffset : ScaleFirst {
    static constexpr bool HAS_OFFSETS = true;
    static INLINE float offset(Block block) { return block.half(2); }
};

struct Q1_0 : ScaleFirst {
    // A byte of 0 becomes −1, and one of 1 stays.
    static INLINE unsigned codes(Block block, unsigned run) {
        return ~(bits_as_bytes(block.field(2, run, 16) >> 4 * fragment_place()) * 0xfe);
    }
};

// The lane has a byte of each run. Its codes select their levels, for two runs at once.
struct Q2_0 : ScaleFirst {
    static INLINE unsigned codes(Block block, unsigned run) {
        constexpr unsigned LEVELS = 0x020100ff;
        const unsigned both = block.striped(0) >> run / 2 * 16;
        const unsigned even = permute_bytes(LEVELS, 0, both & 0x3333);
        const unsigned odd = permute_bytes(LEVELS, 0, both >> 2 & 0x3333);
        return permute_bytes(even, odd, run % 2 ? 0x7362 : 0x5140);
    }
};

struct Q4_0 : ScaleFirst {
    static INLINE unsigned codes(Block block, unsigned run) { return centred(packed(block, 2, 4, 16, run), 8); }
};

struct Q4_1 : ScaleAndOffset {
    static INLINE unsigned codes(Block block, unsigned run) { return packed(block, 4, 4, 16, run); }
};

INLINE unsigned five_bit_codes(Block block, unsigned at, unsigned run) {
    return packed(block, at + 4, 4, 16, run) | bits_as_bytes(block.field(at, run, 16) >> 4 * fragment_place()) << 4;
}

struct Q5_0 : ScaleFirst {
    static INLINE unsigned codes(Block block, unsigned run) { return centred(five_bit_codes(block, 2, run), 16); }
};

struct Q5_1 : ScaleAndOffset {
    static INLINE unsigned codes(Block block, unsigned run) { return five_bit_codes(block, 4, run); }
};

struct Q8_0 : ScaleFirst {
    static INLINE unsigned codes(Block block, unsigned run) { return block.quad(2 + 16 * run); }
};

// A superblock whose scale is the F16 at a place.
template <unsigned AT> struct ScaleAt : Superblocks {
    static INLINE float scale(Block block) { return block.half(AT); }
};

// The same with no multipliers.
template <unsigned AT> struct OnlyScaleAt : ScaleAt<AT> { static constexpr bool HAS_MULTIPLIERS = false; };

struct TQ1_0 : OnlyScaleAt<52> {
    // A digit in base three of each even byte, which is a fraction of 256.
    static INLINE unsigned digits(unsigned word, unsigned power) {
        constexpr unsigned EVEN = 0x00ff00ff;
        return ((word & EVEN) * power & EVEN) * 3 >> 8 & EVEN;
    }

    // Ten runs share 32 bytes, five the next 16, and the last has four to itself.
    static INLINE unsigned codes(Block block, unsigned run) {
        const unsigned word = run < 15 ? block.quad(run < 10 ? run % 2 * 16 : 32) : block.word(48);
        const unsigned digit = run < 10 ? run / 2 : run < 15 ? run - 10 : fragment_place();
        const unsigned power = 0x511b090301ull >> 8 * digit & 255;
        return centred(digits(word, power) | digits(word >> 8, power) << 8, 1);
    }
};

struct TQ2_0 : OnlyScaleAt<64> {
    static INLINE unsigned codes(Block block, unsigned run) { return centred(packed(block, 0, 2, 32, run), 1); }
};
