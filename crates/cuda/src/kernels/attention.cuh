// The KV cache layout that attention's kernels share.
//
// A layer's page holds position after position, each as it is saved: all heads' keys, then their values. A softmax
// *partial* is one head's result over some positions: the maximum score, the sum of the exponentials, and the sum of
// the values weighted by those.

#pragma once

#include "metadata.cuh"

// Probabilities are this much larger than in a softmax, which keeps small ones within an F16's reach.
constexpr float PROBABILITY_SCALE = 4096.0f;
// Where the running maximum starts: so far above `LOWEST` that a masked position's probability is zero.
constexpr float FLOOR = LOWEST / 2;

struct Positions {
    unsigned start, end;

    INLINE bool holds(unsigned position) const { return start <= position && position < end; }
};

INLINE Positions visible(const AttentionArgs &p, unsigned row) {
    const unsigned after = row_field(p.metadata, row, POSITION) + 1;
    const unsigned own_end =
        row_field(p.metadata, row, p.scoring.mask == MaskKind::Bidirectional ? SPAN_END : MASK_END);
    return {after - min_of(after, p.scoring.window), p.scoring.mask == MaskKind::Cross ? p.scoring.context : own_end};
}

INLINE unsigned position_bytes(const AttentionArgs &p) {
    return p.kv_heads * (p.keys.head_bytes + p.values.head_bytes);
}

// Where one position of a row's sequence is cached.
INLINE unsigned char *cached_at(const AttentionArgs &p, unsigned row, unsigned position) {
    const unsigned place = position / PAGE_TOKENS;
    const Offset page = p.pages_field ? p.metadata[row_field(p.metadata, row, p.pages_field) + place] : place;
    return p.cache + (page * PAGE_TOKENS + position % PAGE_TOKENS) * position_bytes(p);
}

// Where a head's key starts within a cached position.
INLINE unsigned key_start(const AttentionArgs &p, unsigned head) { return head * p.keys.head_bytes; }

// Where a head's value starts within a cached position.
INLINE unsigned value_start(const AttentionArgs &p, unsigned head) {
    return key_start(p, p.kv_heads) + head * p.values.head_bytes;
}

// Tensor cores take a head's elements by sixteens.
INLINE unsigned padded_size(const AttentionArgs &p) { return 16 * div_ceil(p.head_size, 16); }

// How many partials a head of a row has.
INLINE unsigned partial_count(const AttentionArgs &p, Positions seen) {
    return p.slots ? div_ceil(seen.end, CHUNK) - seen.start / CHUNK : 1;
}

// The partial in one of a head's slots. `entry` is the row's place in the list.
INLINE float *partial_of(const AttentionArgs &p, unsigned entry, unsigned row, unsigned head, unsigned slot) {
    const Offset index = p.slots ? ((Offset)entry * p.heads + head) * p.slots + slot : (Offset)row * p.heads + head;
    return p.partials + index * (2 + padded_size(p));
}

struct HeadMemory {
    float elements[MAX_HEAD_SIZE];
};

// `ingle_graph`'s `hadamard`, to the bit. The whole block calls it, and may then read any of the elements.
INLINE void hadamard(float *elements, unsigned len, CacheType cached) {
    sync_block();
    if (cached.format == CacheFormat::F16) {
        return;
    }
    const unsigned run = len & (0 - len);
    for (unsigned apart = 1; apart < run; apart *= 2) {
        const float factor = 2 * apart == run ? 1.0f / sqrtf((float)run) : 1.0f;
        for (unsigned pair = threadIdx.x; pair < len / 2; pair += blockDim.x) {
            const unsigned first = 2 * pair - (pair & (apart - 1));
            const float x = elements[first], y = elements[first + apart];
            elements[first] = (x + y) * factor;
            elements[first + apart] = (x - y) * factor;
        }
        sync_block();
    }
}
