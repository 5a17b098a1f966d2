// A causal depthwise convolution. A thread takes one column through a span's rows, with the last eight in registers.

@group(0) @binding(1) var<storage> input: array<f32>;
// Eight for each column, oldest first, of which the leading ones may be zero.
@group(0) @binding(2) var<storage> taps: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> states: array<f32>;
@group(0) @binding(4) var<storage, read_write> output: array<f32>;

fn pushed(history: mat2x4f, x: f32) -> mat2x4f {
    return mat2x4(vec4(history[0].yzw, history[1].x), vec4(history[1].yzw, x));
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let span = span_at(params.spans, id.y, params.first_state);
    if id.x >= params.width || span.state >= params.states {
        return;
    }
    let state = span.state * params.kept * params.width + id.x;
    var history = mat2x4f();
    if row_field(span.first_row, POSITION) != 0u {
        for (var row = 0u; row < params.kept; row++) {
            history = pushed(history, states[state + row * params.width]);
        }
    }
    let older = taps[2u * id.x];
    let newer = taps[2u * id.x + 1u];
    for (var row = span.first_row; row < span.end_row; row++) {
        history = pushed(history, input[row * params.width + id.x]);
        output[row * params.width + id.x] = dot(history[0], older) + dot(history[1], newer);
    }
    for (var row = params.kept; row > 0u; row--) {
        states[state + (row - 1u) * params.width] = history[1].w;
        history = mat2x4(vec4(0.0, history[0].xyz), vec4(history[0].w, history[1].xyz));
    }
}
