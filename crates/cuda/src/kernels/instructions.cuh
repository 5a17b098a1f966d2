// All that the kernels take from the hardware, beside CUDA's keywords, index variables and scalar mathematics.
//
// Whatever involves a warp is called by all 32 of its lanes together. In the layouts, which are those of NVIDIA's PTX
// manual, a lane is `4 × line + place`, and the first of the elements in a register lies in its lowest bits.

#pragma once

// The block's shared memory, which starts out holding anything. A kernel asks for one type.
template <class Layout> __device__ __forceinline__ Layout &shared_memory() {
    __shared__ Layout memory;
    return memory;
}

__device__ __forceinline__ void sync_block() { __syncthreads(); }

__device__ __forceinline__ void sync_warp() { __syncwarp(); }

// The `value` of the lane whose number differs from this one's in the bits of `mask`.
__device__ __forceinline__ float shuffle_xor(float value, int mask) { return __shfl_xor_sync(~0u, value, mask); }

// Adds to a counter, and gives what was there before.
__device__ __forceinline__ unsigned atomic_add(unsigned *counter, unsigned amount) {
    return atomicAdd(counter, amount);
}

// Starts to bring global memory into the second-level cache.
__device__ __forceinline__ void prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(address)));
}

// `sum` plus the products of four pairs of signed bytes.
__device__ __forceinline__ int dp4a(unsigned left, unsigned right, int sum) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(left), "r"(right));
    return sum;
}

// Each of the low four nibbles of `selector`, from 0 to 7, picks one of the bytes of `low` and then `high`.
__device__ __forceinline__ unsigned permute_bytes(unsigned low, unsigned high, unsigned selector) {
    return __byte_perm(low, high, selector);
}

__device__ __forceinline__ unsigned count_ones(unsigned bits) { return __popc(bits); }

__device__ __forceinline__ float float_of(unsigned bits) { return __uint_as_float(bits); }

__device__ __forceinline__ unsigned bits_of(float number) { return __float_as_uint(number); }

// The F16 in the low 16 bits.
__device__ __forceinline__ float from_half(unsigned bits) {
    float number;
    asm("cvt.f32.f16 %0, %1;" : "=f"(number) : "h"((unsigned short)bits));
    return number;
}

// The nearest F16, with ties to even.
__device__ __forceinline__ unsigned to_half(float number) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(number));
    return bits;
}

// Loads four matrices of 8 × 8 16-bit elements from shared memory. Lane `8 × m + r` points to row `r` of matrix `m`,
// which is aligned to 16 bytes. `out[m]` gets columns `2 × place` and the next of row `line`.
__device__ __forceinline__ void load_matrices(unsigned (&out)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"((unsigned)__cvta_generic_to_shared(row))
                 : "memory");
}

// As `load_matrices`, but `out[m]` gets rows `2 × place` and the next of column `line`.
__device__ __forceinline__ void load_matrices_transposed(unsigned (&out)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"((unsigned)__cvta_generic_to_shared(row))
                 : "memory");
}

// The `mma` functions add A × B to C, and are named by their shapes. A register of A holds neighbouring elements of row
// `line`, and one of B those of column `line`: bytes from `4 × place` on, or F16s from `2 × place` on. With 16 rows,
// A's odd registers are 8 rows down. Further registers are 16 bytes further along. C has columns `2 × place` and the
// next of row `line`, and then those of the row 8 down.

__device__ __forceinline__ void mma_m8n8k16_s8(int &c0, int &c1, unsigned a, unsigned b) {
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+r"(c0), "+r"(c1)
                 : "r"(a), "r"(b));
}

__device__ __forceinline__ void mma_m16n8k8_f16(float (&c)[4], unsigned a0, unsigned a1, unsigned b) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a0), "r"(a1), "r"(b));
}

#if __CUDA_ARCH__ >= 800

__device__ __forceinline__ void mma_m16n8k16_s8(int (&c)[4], unsigned a0, unsigned a1, unsigned b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
                 : "r"(a0), "r"(a1), "r"(b));
}

__device__ __forceinline__ void mma_m16n8k32_s8(int (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

__device__ __forceinline__ void mma_m16n8k16_f16(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

#endif
