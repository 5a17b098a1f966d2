// Decode attention, split-KV. A workgroup makes the softmax partials of one chunk, for four heads of a GQA group.

var<workgroup> probabilities: array<vec4f, CHUNK>;
// Each team's sums, for each query.
var<workgroup> team_sums: array<vec4f, 4 * CHUNK>;

@compute @workgroup_size(CHUNK)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = metadata[params.list + id.z];
    let visible = visible_to(row);
    let chunks = chunks_of(visible);
    if chunks.x + id.x >= chunks.y {
        return;
    }
    let first = (chunks.x + id.x) * CHUNK;
    let group = params.heads / params.kv_heads;
    let kv_head = id.y / div_ceil(group, 4u);
    let in_group = id.y % div_ceil(group, 4u) * 4u + COUNTING;
    let heads = kv_head * group + min(in_group, vec4(group - 1u));

    // Each thread scores one position.
    let position = first + thread;
    let is_visible = position >= visible.x && position < visible.y;
    var scores = vec4(LOWEST);
    if is_visible {
        let lines = lines_of(page_of(row, position), kv_head, position);
        value_lines[thread] = lines.y;
        let starts = (row * params.heads + heads) * key_quads();
        var products = vec4(0.0);
        for (var quad = 0u; quad < key_quads(); quad++) {
            products = accumulate(products, query_quads(starts, quad), cached_key(lines.x, quad));
        }
        let own = vec4(row_field(row, POSITION));
        let slopes = vec4(constants[heads.x].x, constants[heads.y].x, constants[heads.z].x, constants[heads.w].x);
        scores = scored(products, scales_at(own), slopes, own, position);
    }
    let max_score = reduce(thread, CHUNK, scores, false);
    let probability = select(vec4(0.0), exp(scores - max_score), is_visible);
    probabilities[thread] = probability;
    let exp_sum = reduce(thread, CHUNK, probability, true);

    // Each team sums a quarter of the positions, and then writes one head.
    let team = thread / TEAM;
    let lane = thread % TEAM;
    let partial = partial_at(id.z * params.slots + id.x, heads[team]);
    let has_head = in_group[team] < group;
    let places = clamp(visible, vec2(first + team * TEAM), vec2(first + (team + 1u) * TEAM)) - first;
    for (var first_quad = 0u; first_quad < value_quads(); first_quad += TEAM) {
        let quad = first_quad + lane;
        var sums = mat4x4f();
        for (var place = places.x; place < select(0u, places.y, quad < value_quads()); place++) {
            sums = add_value(sums, probabilities[place], place, quad);
        }
        team_sums[thread] = sums[0];
        team_sums[thread + CHUNK] = sums[1];
        team_sums[thread + 2u * CHUNK] = sums[2];
        team_sums[thread + 3u * CHUNK] = sums[3];
        workgroupBarrier();
        if has_head && quad < value_quads() {
            let at = team * CHUNK + lane;
            let two = team_sums[at] + team_sums[at + TEAM];
            partials[partial + quad] = two + team_sums[at + 2u * TEAM] + team_sums[at + 3u * TEAM];
        }
        workgroupBarrier();
    }
    if has_head && lane == 0u {
        partials[partial + value_quads()] = vec4(max_score[team], exp_sum[team], 0.0, 0.0);
    }
}
