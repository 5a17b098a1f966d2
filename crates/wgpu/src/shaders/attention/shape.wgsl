// The mask that attention's kernels share, and the layout of a page, which `pages.rs` describes.
//
// Positions are taken in fixed chunks. A softmax *partial* is a head's output so far, not yet divided, in runs of four
// elements, and one more run that starts with the maximum score and the sum of the exponentials.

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
    let own_end = row_field(row, select(MASK_END, SPAN_END, params.scoring_mask == MaskKind_Bidirectional));
    let end = select(own_end, params.scoring_context, params.scoring_mask == MaskKind_Cross);
    return vec2(after - min(after, params.scoring_window), end);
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
