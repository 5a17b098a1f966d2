// Flash attention for a prompt. A workgroup takes one head of up to 16 rows of a sequence through a pass's chunks.
//
// A team has four of the rows. A position that a row does not see leaves its tally exactly as it was, so its bits do
// not depend on which rows share its tile.

// For each team, each of a chunk's positions.
var<workgroup> shares: array<vec4f, 4 * CHUNK>;
var<workgroup> key_lines: array<u32, CHUNK>;

@compute @workgroup_size(CHUNK)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first_row = tables[params.list + 2u * id.x];
    let end_row = tables[params.list + 2u * id.x + 1u];
    let head = id.y;
    let key_head = head / (params.heads / params.key_heads);
    let team = thread / TEAM;
    let lane = thread % TEAM;
    let own_rows = min(4u, end_row - min(end_row, first_row + 4u * team));
    let rows = min(first_row + 4u * team + COUNTING, vec4(end_row - 1u));

    let seen = vec2(visible(first_row).x, visible(end_row - 1u).y);
    let positions = about(first_row, POSITION) + rows - first_row;
    let firsts = vec4(visible(rows.x).x, visible(rows.y).x, visible(rows.z).x, visible(rows.w).x);
    let ends = vec4(visible(rows.x).y, visible(rows.y).y, visible(rows.z).y, visible(rows.w).y);
    let scales = scales_at(positions);
    let slopes = vec4(constants[head].x);
    let starts = (rows * params.heads + head) * quads();
    let own_tallies = (rows * params.heads + head) * (quads() + 1u);

    var highest = vec4(LOWEST);
    var total = vec4(0.0);
    for (var index = 0u; index < own_rows; index++) {
        if params.is_first == 0u {
            let before = tallies[own_tallies[index] + quads()];
            highest = select(highest, before.xxxx, COUNTING == vec4(index));
            total = select(total, before.yyyy, COUNTING == vec4(index));
        }
        for (var quad = lane; quad < select(0u, quads(), params.is_first != 0u); quad += TEAM) {
            tallies[own_tallies[index] + quad] = vec4(0.0);
        }
    }

    let chunks = chunks_of(seen);
    let own_quads = select(0u, quads(), own_rows != 0u);
    for (var chunk = chunks.x; chunk < chunks.y; chunk++) {
        // Each thread finds one position's lines, and scores four. Those that no row sees stand in for a seen one.
        let first = chunk * CHUNK;
        let places = clamp(seen, vec2(first), vec2(first + CHUNK)) - first;
        let found = first + clamp(thread, places.x, places.y - 1u);
        let lines = lines_of(page_of(first_row, found), key_head, found);
        key_lines[thread] = lines.x;
        value_lines[thread] = lines.y;
        workgroupBarrier();
        let scored_places = lane + TEAM * COUNTING;
        let keys = vec4(
            key_lines[scored_places.x],
            key_lines[scored_places.y],
            key_lines[scored_places.z],
            key_lines[scored_places.w],
        );
        var products = mat4x4f();
        for (var quad = 0u; quad < own_quads; quad++) {
            let numbers = query_quads(starts, quad);
            products[0] = accumulate(products[0], numbers, cached(KEYS, keys.x, PAGE_TOKENS, quad));
            products[1] = accumulate(products[1], numbers, cached(KEYS, keys.y, PAGE_TOKENS, quad));
            products[2] = accumulate(products[2], numbers, cached(KEYS, keys.z, PAGE_TOKENS, quad));
            products[3] = accumulate(products[3], numbers, cached(KEYS, keys.w, PAGE_TOKENS, quad));
        }

        var raised = highest;
        for (var place = lane; place < CHUNK; place += TEAM) {
            let is_seen = (vec4(first + place) >= firsts) & (vec4(first + place) < ends);
            let scores = select(vec4(LOWEST), scored(products[0], scales, slopes, positions, first + place), is_seen);
            shares[team * CHUNK + place] = scores;
            raised = max(raised, scores);
            products = mat4x4(products[1], products[2], products[3], products[0]);
        }
        raised = reduce(thread, TEAM, raised, false);
        var added = vec4(0.0);
        for (var at = team * CHUNK + lane; at < (team + 1u) * CHUNK; at += TEAM) {
            let scores = shares[at];
            let share = select(exp(scores - raised), vec4(0.0), scores == vec4(LOWEST));
            shares[at] = share;
            added += share;
        }
        let kept = fading(highest, raised);
        total = fma(total, kept, reduce(thread, TEAM, added, true));
        highest = raised;

        for (var quad = lane; quad < own_quads; quad += TEAM) {
            var sums = mat4x4f();
            for (var place = places.x; place < places.y; place++) {
                sums = add_value(sums, shares[team * CHUNK + place], place, quad);
            }
            for (var index = 0u; index < own_rows; index++) {
                let at = own_tallies[index] + quad;
                tallies[at] = fma(tallies[at], vec4(kept[index]), sums[0]);
                sums = mat4x4(sums[1], sums[2], sums[3], sums[0]);
            }
        }
        workgroupBarrier();
    }
    storageBarrier();
    if lane < own_rows {
        tallies[own_tallies[lane] + quads()] = vec4(highest[lane], total[lane], 0.0, 0.0);
    }
}
