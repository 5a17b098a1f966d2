// The ops that carry a state from token to token. A grid's first axis runs over the step's spans.

#include "functions.cuh"
#include "metadata.cuh"

// States are counted from the start of the given segment, and are beyond its end if they lie in another.
template <class Args> INLINE Span own_span(const Args &p) {
    const Span span = ((const Span *)(p.metadata + p.spans))[blockIdx.x];
    const unsigned state_before = p.is_in_place ? span.state_after : span.state_before;
    return {span.first_row, span.end_row, span.state_after - p.first_state, state_before - p.first_state};
}

// A causal depthwise convolution. A thread takes one column through a span's rows, with the last eight in registers.
extern "C" __global__ void __launch_bounds__(128) convolution(const ConvolutionArgs p) {
    take_turn();
    const Span span = own_span(p);
    const unsigned column = blockIdx.y * blockDim.x + threadIdx.x;
    if (column >= p.width || span.state_after >= p.bound_states) {
        return;
    }
    // Where a state keeps one of the last `kept` of the eight.
    const auto stored = [&](unsigned state, unsigned index) -> float & {
        return p.states[((Offset)state * p.kept + (index + p.kept - 8)) * p.width + column];
    };
    const bool has_past = row_field(p.metadata, span.first_row, POSITION) != 0;
    float taps[8], history[8];
#pragma unroll
    for (unsigned index = 0; index < 8; index++) {
        taps[index] = p.taps[8 * column + index];
        history[index] = has_past && index + p.kept >= 8 ? stored(span.state_before, index) : 0.0f;
    }
    for (Offset row = span.first_row; row < span.end_row; row++) {
        float sum = 0.0f;
#pragma unroll
        for (unsigned index = 0; index < 8; index++) {
            history[index] = index < 7 ? history[index + 1] : p.input[row * p.width + column];
            sum = fmaf(history[index], taps[index], sum);
        }
        p.output[row * p.width + column] = sum;
    }
#pragma unroll
    for (unsigned index = 0; index < 8; index++) {
        if (index + p.kept >= 8) {
            stored(span.state_after, index) = history[index];
        }
    }
}

// The gated delta rule (Yang et al., 2024) or Mamba-2 (Dao and Gu, 2024). `COLUMN_LANES` neighbouring lanes keep one
// column of a head's state in their registers.
extern "C" __global__ void __launch_bounds__(128) linear_recurrence(const LinearRecurrenceArgs p) {
    take_turn();
    constexpr unsigned COLUMN_LANES = 8, PER_LANE = MAX_KEY_SIZE / COLUMN_LANES;
    const Span span = own_span(p);
    const unsigned first_row = span.first_row + p.skipped, end_row = min_of(span.end_row, first_row + p.taken);
    if (span.state_after >= p.bound_states || first_row >= end_row) {
        return;
    }
    const unsigned head = blockIdx.y, slice = threadIdx.x % COLUMN_LANES;
    const unsigned own_column = (blockIdx.z * blockDim.x + threadIdx.x) / COLUMN_LANES;
    const bool is_inside = own_column < p.value_size, has_past = row_field(p.metadata, first_row, POSITION) != 0;
    const unsigned column = min_of(own_column, p.value_size - 1);
    const auto stored = [&](unsigned state) {
        return p.states + ((Offset)state * p.value_heads + head) * p.key_size * p.value_size + column;
    };
    const float *before = stored(span.state_before);
    float state[PER_LANE];
#pragma unroll
    for (unsigned index = 0; index < PER_LANE; index++) {
        const unsigned line = index * COLUMN_LANES + slice;
        state[index] = is_inside && has_past && line < p.key_size ? before[line * p.value_size] : 0.0f;
    }

    const unsigned keys_width = p.key_heads * p.key_size, width = p.value_heads * p.value_size;
    const unsigned in_keys = head / p.run % p.key_heads * p.key_size;
#pragma unroll 1
    for (Offset row = first_row; row < end_row; row++) {
        const float *heads = p.heads + row * (2 * keys_width + width);
        const float *queries = heads + p.first_query + in_keys, *keys = heads + p.first_key + in_keys;
        float key[PER_LANE], key_state = 0.0f, query_state = 0.0f, key_key = 0.0f, query_query = 0.0f, query_key = 0.0f;
#pragma unroll
        for (unsigned index = 0; index < PER_LANE; index++) {
            const unsigned line = index * COLUMN_LANES + slice;
            const float query = line < p.key_size ? queries[line] : 0.0f;
            key[index] = line < p.key_size ? keys[line] : 0.0f;
            key_state = fmaf(key[index], state[index], key_state);
            query_state = fmaf(query, state[index], query_state);
            key_key = fmaf(key[index], key[index], key_key);
            query_query = fmaf(query, query, query_query);
            query_key = fmaf(query, key[index], query_key);
        }
        const float decay = p.decay[row * p.value_heads + head];
        const float time_step = fmaxf(decay, 0.0f) + log1pf(expf(-fabsf(decay)));
        const float retention = expf(p.rates[head] * time_step);
        const float value = heads[p.first_value + head * p.value_size + column];
        float change = value * time_step;
        if (p.is_delta) {
            const float key_inverse_norm = 1.0f / sqrtf(sum_over<COLUMN_LANES>(key_key) + p.epsilon);
            const float error = value - retention * sum_over<COLUMN_LANES>(key_state) * key_inverse_norm;
            change = error * sigmoid(p.beta[row * p.value_heads + head]) * key_inverse_norm;
        }
#pragma unroll
        for (unsigned index = 0; index < PER_LANE; index++) {
            state[index] = fmaf(key[index], change, state[index] * retention);
        }
        float answer = sum_over<COLUMN_LANES>(fmaf(retention, query_state, query_key * change));
        if (p.is_delta) {
            answer *= 1.0f / sqrtf((sum_over<COLUMN_LANES>(query_query) + p.epsilon) * (float)p.key_size);
        } else {
            answer = fmaf(value, p.rates[p.value_heads + head], answer);
        }
        if (slice == 0 && is_inside) {
            p.output[row * width + head * p.value_size + column] = answer;
        }
    }

    float *after = stored(span.state_after);
#pragma unroll
    for (unsigned index = 0; index < PER_LANE; index++) {
        const unsigned line = index * COLUMN_LANES + slice;
        if (is_inside && line < p.key_size) {
            after[line * p.value_size] = state[index];
        }
    }
}
