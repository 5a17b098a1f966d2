// The gated delta rule (Yang et al., 2024) or Mamba-2 (Dao and Gu, 2024). A workgroup takes 16 columns of a head's state
// through some of a span's rows. Each thread keeps every sixteenth element of one column in registers.

// Each thread's parts of k·S and q·S, and each slice's of k·k, q·q and q·k.
var<workgroup> with_state: array<vec2f, 256>;
var<workgroup> with_each_other: array<vec3f, 16>;

fn four_of_head(start: u32, first: u32) -> vec4f {
    let places = first + 16u * COUNTING;
    let at = start + min(places, vec4(params.key_size - 1u));
    return select(vec4(0.0), vec4(heads[at.x], heads[at.y], heads[at.z], heads[at.w]), places < vec4(params.key_size));
}

fn slice_of_head(start: u32, slice: u32) -> mat4x4f {
    return mat4x4(
        four_of_head(start, slice),
        four_of_head(start, slice + 64u),
        four_of_head(start, slice + 128u),
        four_of_head(start, slice + 192u),
    );
}

fn product(left: mat4x4f, right: mat4x4f) -> f32 {
    return dot(left[0], right[0]) + dot(left[1], right[1]) + dot(left[2], right[2]) + dot(left[3], right[3]);
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let span = span_at(id.x);
    let first_row = span.first_row + params.skipped;
    if span.state_after >= params.bound_states || first_row >= span.end_row {
        return;
    }
    let head = id.y;
    let key_head = head / params.run % params.key_heads;
    let slice = thread / 16u;
    let is_inside = 16u * id.z + thread % 16u < params.value_size;
    let column = min(16u * id.z + thread % 16u, params.value_size - 1u);
    let head_len = params.key_size * params.value_size;
    let before = (span.state_before * params.value_heads + head) * head_len + column;
    let after = (span.state_after * params.value_heads + head) * head_len + column;
    var loaded = array<vec4f, 4>();
    if is_inside && row_field(first_row, POSITION) != 0u {
        for (var line = slice; line < params.key_size; line += 16u) {
            let element = vec4(states[before + line * params.value_size]);
            loaded[line / 64u] = select(loaded[line / 64u], element, COUNTING == vec4(line / 16u % 4u));
        }
    }

    // This copy is never indexed by a variable, which would take it out of the registers.
    var state = mat4x4(loaded[0], loaded[1], loaded[2], loaded[3]);
    let keys_width = params.key_heads * params.key_size;
    let width = params.value_heads * params.value_size;
    for (var row = first_row; row < min(span.end_row, first_row + params.taken); row++) {
        let start = row * (2u * keys_width + width);
        let query = slice_of_head(start + params.first_query + key_head * params.key_size, slice);
        let key = slice_of_head(start + params.first_key + key_head * params.key_size, slice);
        with_state[thread] = vec2(product(key, state), product(query, state));
        if thread % 16u == 0u {
            with_each_other[slice] = vec3(product(key, key), product(query, query), product(query, key));
        }
        workgroupBarrier();
        var recalled = vec2(0.0);
        var products = vec3(0.0);
        for (var other = 0u; other < 16u; other++) {
            recalled += with_state[16u * other + thread % 16u];
            products += with_each_other[other];
        }
        workgroupBarrier();

        let x = decay[row * params.value_heads + head];
        let time_step = max(x, 0.0) + log(1.0 + exp(-abs(x)));
        let retention = exp(rates[head] * time_step);
        let value = heads[start + params.first_value + head * params.value_size + column];
        var change: f32;
        var answer: f32;
        if params.is_delta != 0u {
            let inverse_norms = inverseSqrt(products.xy + params.epsilon);
            let error = value - retention * recalled.x * inverse_norms.x;
            change = error * sigmoid(beta[row * params.value_heads + head]) * inverse_norms.x;
            answer = (retention * recalled.y + products.z * change) * inverse_norms.y;
            answer *= inverseSqrt(f32(params.key_size));
        } else {
            change = value * time_step;
            answer = retention * recalled.y + products.z * change + value * rates[params.value_heads + head];
        }
        state = state * retention + key * change;
        if slice == 0u && is_inside {
            output[row * width + head * params.value_size + column] = answer;
        }
    }

    loaded = array(state[0], state[1], state[2], state[3]);
    if is_inside {
        for (var line = slice; line < params.key_size; line += 16u) {
            states[after + line * params.value_size] = loaded[line / 64u][line / 16u % 4u];
        }
    }
}
