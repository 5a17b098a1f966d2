// The KV cache layout that attention's kernels share.
//
// A layer's page holds position after position, each as it is saved: all heads' keys, then their values, unless those
// are in the keys. A softmax *partial* is one head's result over some positions: the maximum score, the sum of the
// exponentials, and the sum of the values weighted by those.

#pragma once

#include "metadata.cuh"

// The formats that `KEYS` and `VALUES` may be.
enum CacheFormat { F16, Q8_0, Q4_0 };

// Probabilities are this much larger than in a softmax, which keeps small ones within an F16's reach.
constexpr float PROBABILITY_SCALE = 4096.0f;
// Where the running maximum starts: so far above `LOWEST` that a masked position's probability is zero.
constexpr float FLOOR = LOWEST / 2;

struct Positions {
    unsigned start, end;

    INLINE bool holds(unsigned position) const { return start <= position && position < end; }
};

INLINE Positions visible_to(const AttentionArgs &p, unsigned row) {
    const unsigned *range = p.metadata + p.ranges + 2 * row;
    return {range[0], range[1]};
}

INLINE unsigned position_bytes(const AttentionArgs &p) { return p.kv_heads * (p.key_bytes + p.value_bytes); }

// Where one position of a row's sequence is cached.
INLINE unsigned char *cached_at(const AttentionArgs &p, unsigned row, unsigned position) {
    const Offset page = p.metadata[row_field(p.metadata, row, p.pages_field) + position / PAGE_TOKENS];
    return p.cache + (page * PAGE_TOKENS + position % PAGE_TOKENS) * position_bytes(p);
}

// Where a head's key starts within a cached position.
INLINE unsigned key_start(const AttentionArgs &p, unsigned head) { return head * p.key_bytes; }

// Where a head's value starts within a cached position.
INLINE unsigned value_start(const AttentionArgs &p, unsigned head) {
    return VALUES_IN_KEYS ? key_start(p, head) : key_start(p, p.kv_heads) + head * p.value_bytes;
}

// Tensor cores take a head's elements by sixteens.
INLINE unsigned padded(unsigned size) { return 16 * div_ceil(size, 16); }

// How many partials a head of a row has.
INLINE unsigned partial_count(const AttentionArgs &p, Positions visible) {
    return p.slots ? div_ceil(visible.end, CHUNK) - visible.start / CHUNK : 1;
}

// The partial in one of a head's slots. `entry` is the row's place in the list.
INLINE float *partial_of(const AttentionArgs &p, unsigned entry, unsigned row, unsigned head, unsigned slot) {
    const Offset index = p.slots ? ((Offset)entry * p.heads + head) * p.slots + slot : (Offset)row * p.heads + head;
    return p.partials + index * (2 + padded(p.value_size));
}

struct HeadMemory {
    float elements[MAX_HEAD_SIZE];
};

// `ingle_graph`'s `hadamard`, to the bit. The whole block calls it, and may then read any of the elements.
INLINE void hadamard(float *elements, unsigned len, unsigned run) {
    sync_block();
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
