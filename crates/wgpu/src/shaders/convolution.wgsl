// A causal depthwise convolution. A thread takes one column through a span's rows, with the last eight in registers.

fn pushed(history: mat2x4f, x: f32) -> mat2x4f {
    return mat2x4(vec4(history[0].yzw, history[1].x), vec4(history[1].yzw, x));
}

fn four_taps(at: u32) -> vec4f {
    return vec4(taps[at], taps[at + 1u], taps[at + 2u], taps[at + 3u]);
}

@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let span = span_at(id.x);
    let column = 128u * id.y + thread;
    if column >= params.width || span.state_after >= params.bound_states {
        return;
    }
    var history = mat2x4f();
    if row_field(span.first_row, POSITION) != 0u {
        for (var row = 0u; row < params.kept; row++) {
            history = pushed(history, states[(span.state_before * params.kept + row) * params.width + column]);
        }
    }
    let older = four_taps(8u * column);
    let newer = four_taps(8u * column + 4u);
    for (var row = span.first_row; row < span.end_row; row++) {
        history = pushed(history, input[row * params.width + column]);
        output[row * params.width + column] = dot(history[0], older) + dot(history[1], newer);
    }
    for (var row = params.kept; row > 0u; row--) {
        states[(span.state_after * params.kept + row - 1u) * params.width + column] = history[1].w;
        history = mat2x4(vec4(0.0, history[0].xyz), vec4(history[0].w, history[1].xyz));
    }
}
