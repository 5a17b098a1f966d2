// Takes the place of the kernels' instructions.cuh, and of what NVRTC knows without a header.
#pragma once

#include "threads.h"

#define __device__
#define __forceinline__ inline
#define __noinline__ [[gnu::noinline]]
#define threadIdx (::stand_in::lane->index)
#define blockIdx ::stand_in::block_index
#define blockDim ::stand_in::block_size
#define gridDim ::stand_in::grid_size

extern "C" {
float fmaf(float, float, float), fminf(float, float), fmaxf(float, float), fabsf(float), sqrtf(float);
float expf(float), logf(float), log1pf(float), tanhf(float), erff(float), rintf(float), roundf(float);
}

namespace stand_in {

template <auto function> constexpr Kernel kernel(unsigned max_threads) {
    return [=]<class Parameters>(void (*)(Parameters)) {
        auto run = [](const void *parameters) { function(*static_cast<const Parameters *>(parameters)); };
        return Kernel{run, sizeof(Parameters), max_threads};
    }(function);
}

// Registers go to an `mma` and come back.
template <class Number, int A, int B, int C>
inline void multiply(Collective shape, int line, Number (&c)[C], const unsigned (&a)[A], const unsigned (&b)[B]) {
    __builtin_memcpy(lane->operands, a, sizeof a);
    __builtin_memcpy(lane->operands + 4, b, sizeof b);
    __builtin_memcpy(lane->results, c, sizeof c);
    meet(shape, line);
    __builtin_memcpy(c, lane->results, sizeof c);
}

inline void load(Collective layout, int line, unsigned (&out)[4], const void *row) {
    lane->address = row;
    meet(layout, line);
    __builtin_memcpy(out, lane->results, sizeof out);
}

} // namespace stand_in

// The line that an instruction is called from, on which all the lanes that meet must agree.
#define LINE int line = __builtin_LINE()

template <class Layout> inline Layout &shared_memory() {
    return *static_cast<Layout *>(stand_in::shared(sizeof(Layout)));
}

inline void sync_block(LINE) { stand_in::meet(stand_in::barrier, line); }

inline void sync_warp(LINE) { stand_in::meet(stand_in::warp_barrier, line); }

inline float float_of(unsigned bits) { return __builtin_bit_cast(float, bits); }

inline unsigned bits_of(float number) { return __builtin_bit_cast(unsigned, number); }

inline float shuffle_xor(float value, int mask, LINE) {
    stand_in::lane->operands[0] = bits_of(value);
    stand_in::lane->operands[1] = mask;
    stand_in::meet(stand_in::shuffle_butterfly, line);
    return float_of(stand_in::lane->results[0]);
}

inline unsigned atomic_add(unsigned *counter, unsigned amount) { return (*counter += amount) - amount; }

inline void prefetch(const void *address) { *static_cast<const volatile char *>(address); }

[[gnu::noinline, gnu::const]] static int dp4a(unsigned left, unsigned right, int sum) {
    using Bytes [[gnu::vector_size(16)]] = char;
    using Words [[gnu::vector_size(16)]] = unsigned;
    auto widen = [](unsigned four) { return __builtin_ia32_pmovsxbw128(Bytes(Words{four})); };
    auto pairs = __builtin_ia32_pmaddwd128(widen(left), widen(right));
    return unsigned(sum) + pairs[0] + pairs[1];
}

[[gnu::noinline]] static unsigned permute_bytes(unsigned low, unsigned high, unsigned selector) {
    // CUDA's function ignores the high bit of a nibble, and the instruction does not.
    if (selector & 0x8888) stand_in::fault("the selector %#x has a nibble above 7", selector);
    unsigned long long bytes = 1ull * high << 32 | low;
    auto pick = [&](int place) { return unsigned(bytes >> 8 * (selector >> 4 * place & 7) & 0xff) << 8 * place; };
    return pick(0) | pick(1) | pick(2) | pick(3);
}

inline unsigned count_ones(unsigned bits) { return __builtin_popcount(bits); }

inline float from_half(unsigned bits) { return __builtin_bit_cast(_Float16, static_cast<unsigned short>(bits)); }

inline unsigned to_half(float number) { return __builtin_bit_cast(unsigned short, _Float16(number)); }

inline void load_matrices(unsigned (&out)[4], const void *row, LINE) {
    stand_in::load(stand_in::ldmatrix_x4<false>, line, out, row);
}

inline void load_matrices_transposed(unsigned (&out)[4], const void *row, LINE) {
    stand_in::load(stand_in::ldmatrix_x4<true>, line, out, row);
}

inline void mma_m8n8k16_s8(int &c0, int &c1, unsigned a, unsigned b, LINE) {
    int c[] = {c0, c1};
    stand_in::multiply(stand_in::mma_s8<8, 16>, line, c, {a}, {b});
    c0 = c[0], c1 = c[1];
}

inline void mma_m16n8k8_f16(float (&c)[4], unsigned a0, unsigned a1, unsigned b, LINE) {
    stand_in::multiply(stand_in::mma_f16<8>, line, c, {a0, a1}, {b});
}

#if __CUDA_ARCH__ >= 800

inline void mma_m16n8k16_s8(int (&c)[4], unsigned a0, unsigned a1, unsigned b, LINE) {
    stand_in::multiply(stand_in::mma_s8<16, 16>, line, c, {a0, a1}, {b});
}

inline void mma_m16n8k32_s8(int (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1, LINE) {
    stand_in::multiply(stand_in::mma_s8<16, 32>, line, c, a, {b0, b1});
}

inline void mma_m16n8k16_f16(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1, LINE) {
    stand_in::multiply(stand_in::mma_f16<16>, line, c, a, {b0, b1});
}

#endif

#undef LINE
