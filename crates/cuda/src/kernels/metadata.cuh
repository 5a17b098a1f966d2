// A step's metadata: a record for each row, then lists whose places come in each kernel's parameters. All that changes
// from one decode step to the next is here, which lets a CUDA graph be replayed.

#pragma once

#include "arithmetic.cuh"

INLINE unsigned row_field(const unsigned *metadata, unsigned row, unsigned field) {
    return metadata[RECORD_WORDS * row + field];
}

// One element of a head after RoPE (Su et al., 2021), in one of the step's rows.
INLINE float rotated(const unsigned *metadata, RopeParams rope, unsigned row, const float *head, unsigned column) {
    if (column >= 2 * rope.pairs) {
        return head[column];
    }
    const unsigned across = column < rope.pairs ? column + rope.pairs : column - rope.pairs;
    const unsigned partner = rope.halves ? across : column ^ 1,
                   pair = rope.halves ? min_of(column, across) : column / 2;
    const unsigned *cos_sin = metadata + rope.angles + 2 * (row * rope.pairs + pair);
    const float sine = float_of(cos_sin[1]);
    return fmaf(head[column], float_of(cos_sin[0]), head[partner] * (column < partner ? -sine : sine));
}
