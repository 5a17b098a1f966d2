// Tensor-core products of 16 rows with 8 columns, from the largest shapes that the GPU has, and their operands.

#pragma once

#include "arithmetic.cuh"

// A lane's row of A or C, column of B, and place along them. `instructions.cuh` has the layouts.
INLINE unsigned fragment_line() { return lane() / 4; }

INLINE unsigned fragment_place() { return lane() % 4; }

// An int8 product with k = 16.
INLINE void multiply_bytes(int (&c)[4], unsigned upper, unsigned lower, unsigned b) {
#if __CUDA_ARCH__ >= 800
    mma_m16n8k16_s8(c, upper, lower, b);
#else
    mma_m8n8k16_s8(c[0], c[1], upper, b);
    mma_m8n8k16_s8(c[2], c[3], lower, b);
#endif
}

// An int8 product with k = 32.
INLINE void multiply_bytes(int (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
    mma_m16n8k32_s8(c, a, b0, b1);
#else
    multiply_bytes(c, a[0], a[1], b0);
    multiply_bytes(c, a[2], a[3], b1);
#endif
}

// An F16 product with k = 16.
INLINE void multiply_halves(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
    mma_m16n8k16_f16(c, a, b0, b1);
#else
    mma_m16n8k8_f16(c, a[0], a[1], b0);
    mma_m16n8k8_f16(c, a[2], a[3], b1);
#endif
}

// The loaders take two units, from `unit` on, of each of 16 `lines` in shared memory. A line is an odd number of units,
// so that eight of them lie in different banks.

// Loads an A fragment, whose rows are the lines.
template <unsigned UNITS> INLINE void load_rows(unsigned (&a)[4], const Unit (*lines)[UNITS], unsigned unit) {
    load_matrices(a, &lines[lane() % 16][unit + lane() / 16]);
}

// Loads two B fragments, whose columns are the lines.
template <unsigned UNITS> INLINE void load_columns(unsigned (&b)[4], const Unit (*lines)[UNITS], unsigned unit) {
    load_matrices(b, &lines[lane() / 16 * 8 + lane() % 8][unit + lane() / 8 % 2]);
}

// Loads two B fragments of F16s, whose rows are the lines.
template <unsigned UNITS> INLINE void load_across(unsigned (&b)[4], const Unit (*lines)[UNITS], unsigned unit) {
    load_matrices_transposed(b, &lines[lane() % 16][unit + lane() / 16]);
}
