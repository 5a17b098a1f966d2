// GEMV, for decode rows, whose time goes into reading the weights.
//
// A workgroup takes one tile and up to four items. A thread takes one row and one slice of its columns, so neighbours
// read neighbouring words. Every item goes through the same instructions, so its bits do not depend on the others.

const SLICES = 16u;
// The bits of a thread's index that give its slice. One is low, so that even a small subgroup has sums to fold.
const SLICE_BITS = 0xe4u;

// Sums, each of which covers this many neighbouring slices.
struct Folded {
    sums: vec4f,
    slices: u32,
}

var<workgroup> partial_sums: array<vec4f, SLICES * TILE_ROWS>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, invocation: Invocation) {
    let thread = invocation.thread;
    let row = (thread & 3u) | ((thread >> 1u) & 12u);
    let slice = ((thread >> 2u) & 1u) | ((thread >> 4u) & 14u);

    // Routed items each have a matrix of their own, and so a workgroup.
    let together = select(4u, 1u, params.is_routed != 0u);
    let count = min(together, params.count - together * id.x);
    let listed = params.list + together * id.x + min(COUNTING, vec4(count - 1u));
    let tokens = vec4(metadata[listed.x], metadata[listed.y], metadata[listed.z], metadata[listed.w]);
    let items = tokens * params.parts + id.z;
    var matrix = id.z;
    if params.is_routed != 0u {
        matrix = min(u32(bitcast<f32>(routing[2u * params.parts * tokens.x + id.z])), params.matrices - 1u);
    }

    let inputs = select(tokens, items, params.has_parts != 0u) * params.groups;
    let sums = slice_sums(weights_start(matrix, id.y * TILE_ROWS + row), slice, inputs, count);
    let folded = fold(invocation, sums);
    partial_sums[slice * TILE_ROWS + row] = folded.sums;
    workgroupBarrier();

    let own = thread / TILE_ROWS;
    let own_row = thread % TILE_ROWS;
    let is_up = params.epilogue_kind == EpilogueKind_GatedPairs && own_row % 2u == 1u;
    if own >= count || is_up || id.y * TILE_ROWS + own_row >= params.rows {
        return;
    }
    var pair = vec2(0.0);
    for (var at = own_row; at < SLICES * TILE_ROWS; at += folded.slices * TILE_ROWS) {
        pair += vec2(partial_sums[at][own], partial_sums[at | 1u][own]);
    }
    apply_epilogue(items[own], id.y * TILE_ROWS + own_row, pair);
}
