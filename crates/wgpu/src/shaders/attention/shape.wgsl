// The parameters that attention's kernels share, and the layout of a page, which `pages.rs` describes.
//
// Positions are taken in fixed chunks. A softmax *partial* is a head's output so far, not yet divided, in runs of four
// elements, and one more run that starts with the maximum score and the sum of the exponentials.

struct Params {
    heads: u32,
    kv_heads: u32,
    head_size: u32,
    // The size of a cached key and of a value, in units of eight bytes.
    key_units: u32,
    value_units: u32,
    // The root of the length of a Hadamard run, inverted.
    hadamard_scale: f32,
    // Causal, bidirectional or cross, in that order.
    mask: u32,
    window: u32,
    context: u32,
    scale: f32,
    temperature_period: u32,
    temperature_beta: f32,
    soft_cap: f32,
    has_sinks: u32,
    angles: u32,
    pairs: u32,
    halves: u32,
    // The field of a row's record that says where its pages are listed, or zero if they are simply in order.
    pages_field: u32,
    // The pages that are bound.
    first_page: u32,
    pages: u32,
    // The rows or tiles, and the chunks, of this pass.
    list: u32,
    first_chunk: u32,
    end_chunk: u32,
    // Partials that each row has slots for.
    slots: u32,
    is_first: u32,
    is_last: u32,
}

var<immediate> params: Params;

const F16 = 0u;
const Q8_0 = 1u;
const Q4_0 = 2u;

fn quads() -> u32 {
    return div_ceil(params.head_size, 4u);
}

fn partial_at(index: u32, head: u32) -> u32 {
    return (index * params.heads + head) * (quads() + 1u);
}

// The first position that a row sees, and the one after its last.
fn visible(row: u32) -> vec2u {
    let after = row_field(row, POSITION) + 1u;
    let ends = vec3(row_field(row, MASK_END), row_field(row, SPAN_END), params.context);
    return vec2(after - min(after, params.window), ends[params.mask]);
}

// The chunks of this pass that hold some of the `seen` positions.
fn chunks_of(seen: vec2u) -> vec2u {
    return vec2(max(seen.x / CHUNK, params.first_chunk), min(div_ceil(seen.y, CHUNK), params.end_chunk));
}

fn page_of(row: u32, position: u32) -> u32 {
    var page = position / PAGE_TOKENS;
    if params.pages_field != 0u {
        page = metadata[row_field(row, params.pages_field) + page];
    }
    return page - params.first_page;
}

// Where a key starts, whose units are a page's tokens apart, and where a value does, whose units are neighbours.
fn lines_of(page: u32, kv_head: u32, position: u32) -> vec2u {
    let start = (page * params.kv_heads + kv_head) * PAGE_TOKENS * (params.key_units + params.value_units);
    let slot = position % PAGE_TOKENS;
    return start + vec2(slot, PAGE_TOKENS * params.key_units + slot * params.value_units);
}

fn code_units(format: u32) -> u32 {
    return params.head_size / select(16u, 8u, format == Q8_0);
}

// What a partial is multiplied by when the maximum score rises.
fn rescale_factor(before: vec4f, after: vec4f) -> vec4f {
    return select(exp(before - after), vec4(1.0), before == after);
}
