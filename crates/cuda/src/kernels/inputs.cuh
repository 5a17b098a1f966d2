// RMSNorm and LayerNorm, and the forms in which matmuls take their activations.
//
// A warp takes a *stretch* of columns, eight to a lane, so four lanes hold a *group* of 32.

#pragma once

#include "arithmetic.cuh"

struct Eight {
    float elements[8];
};

// Loads eight elements. Those at `len` and beyond are zero. If `len` is a multiple of four, `line` is aligned to a
// unit.
INLINE Eight load_eight(const float *line, unsigned first, unsigned len) {
    Eight eight;
    if (len % 4 == 0) {
#pragma unroll
        for (int start = 0; start < 8; start += 4) {
            const Unit unit = first + start < len ? *(const Unit *)(line + first + start) : Unit{};
#pragma unroll
            for (int index = 0; index < 4; index++) {
                eight.elements[start + index] = float_of(unit.words[index]);
            }
        }
    } else {
#pragma unroll
        for (int index = 0; index < 8; index++) {
            eight.elements[index] = first + index < len ? line[first + index] : 0.0f;
        }
    }
    return eight;
}

// Activations, and the gain of their norm.
struct Source : SourceParams {
    const float *elements, *gain;
};

// An element `x` of a row becomes `(x − center) × factor × gain`.
struct Statistics {
    float center, factor;
};

// A row's mean and inverse RMS. The whole block calls it. The order of the sums does not depend on how many warps that
// has.
INLINE Statistics statistics(const Source &source, unsigned row, float (&sums)[STRETCH_WARPS]) {
    Statistics found{0.0f, 1.0f};
    const float *line = source.elements + (Offset)row * source.width;
    // The first pass finds the mean, and the second the mean square.
#pragma unroll 1
    for (unsigned pass = source.normed ? !source.centered : 2; pass < 2; pass++) {
        for (unsigned slice = warp(); slice < STRETCH_WARPS; slice += blockDim.x / 32) {
            float sum = 0.0f;
#pragma unroll 2
            for (unsigned first = slice * STRETCH + 8 * lane(); first < source.width;
                 first += STRETCH_WARPS * STRETCH) {
                const Eight eight = load_eight(line, first, source.width);
#pragma unroll
                for (int index = 0; index < 8; index++) {
                    const float x = first + index < source.width ? eight.elements[index] - found.center : 0.0f;
                    sum = fmaf(x, pass == 0 ? 1.0f : x, sum);
                }
            }
            sum = sum_over<32>(sum);
            if (lane() == 0) {
                sums[slice] = sum;
            }
        }
        sync_block();
        float total = 0.0f;
        for (const float sum : sums) {
            total += sum;
        }
        sync_block();
        const float mean = total / (float)source.width;
        found = pass == 0 ? Statistics{mean, 1.0f} : Statistics{found.center, 1.0f / sqrtf(mean + source.epsilon)};
    }
    return found;
}

// This lane's elements of a stretch of a part. Parts are counted through all rows.
INLINE Eight load_normed(const Source &source, Statistics statistics, unsigned part, unsigned stretch) {
    const unsigned first = stretch * STRETCH + 8 * lane();
    Eight eight = load_eight(source.elements + (Offset)part * source.columns, first, source.columns);
    if (source.normed) {
        const float *gains = source.gain + part % (source.width / source.columns) * source.columns;
        const Eight gain = load_eight(gains, first, source.columns);
#pragma unroll
        for (int index = 0; index < 8; index++) {
            float &x = eight.elements[index];
            x = (x - statistics.center) * statistics.factor * gain.elements[index];
        }
    }
    return eight;
}

// Activations as int8, for matmuls with quantized weights. The sums are scaled already.
struct alignas(16) Int8Group {
    Unit codes[2];
    struct alignas(16) Header {
        float scale, sum, half_sums[2];
    } header;
};

// Activations for a GEMM with float weights: the high F16s of a `Split`, then the low ones, with one scale.
struct alignas(16) SplitGroup {
    struct Plane {
        Unit halves[4];
        struct alignas(16) Header {
            float scale, unused[3];
        } header;
    } planes[2];
};

INLINE float group_peak(const Eight &eight) {
    float peak = 0.0f;
    for (const float x : eight.elements) {
        peak = fmaxf(peak, fabsf(x));
    }
    return max_over<4>(peak);
}

// Quantizes a stretch to int8, and writes the first `count` of its `groups`.
INLINE void store_int8(const Eight &eight, Int8Group *groups, unsigned count) {
    const float peak = group_peak(eight), inverse = 127.0f / fmaxf(peak, 1e-30f), scale = peak * (1.0f / 127.0f);
    unsigned words[2] = {};
#pragma unroll
    for (int index = 0; index < 8; index++) {
        words[index / 4] |= (bits_of(fmaf(eight.elements[index], inverse, ROUNDER)) & 255) << index % 4 * 8;
    }
    const float own_half = sum_over<2>((float)dp4a(words[0], 0x01010101, dp4a(words[1], 0x01010101, 0)));
    const float other_half = shuffle_xor(own_half, 2);
    if (lane() / 4 < count) {
        Int8Group &group = groups[lane() / 4];
        ((Offset *)group.codes)[lane() % 4] = words[0] | (Offset)words[1] << 32;
        if (lane() % 4 == 0) {
            group.header = {scale, scale * (own_half + other_half), {scale * own_half, scale * other_half}};
        }
    }
}

// A power of two that brings `peak` to between 2¹⁴ and 2¹⁵, where F16s reach furthest below it.
struct Scaling {
    float scale, inverse;
};

INLINE Scaling scaling_for(float peak) {
    const unsigned exponent = max_of(bits_of(peak) >> 23, 15u) - 14;
    return {float_of(exponent << 23), float_of((254 - exponent) << 23)};
}

// Splits a stretch into F16s, and writes the first `count` of its `groups`.
INLINE void store_split(const Eight &eight, SplitGroup *groups, unsigned count) {
    const Scaling scaling = scaling_for(group_peak(eight));
    Unit high, low;
#pragma unroll
    for (int word = 0; word < 4; word++) {
        const Split pair =
            split(eight.elements[2 * word] * scaling.inverse, eight.elements[2 * word + 1] * scaling.inverse);
        high.words[word] = pair.high;
        low.words[word] = pair.low;
    }
    if (lane() / 4 < count) {
        SplitGroup &group = groups[lane() / 4];
        group.planes[0].halves[lane() % 4] = high;
        group.planes[1].halves[lane() % 4] = low;
        if (lane() % 4 < 2) {
            group.planes[lane() % 4].header = {scaling.scale, {}};
        }
    }
}
