// Adds a pass's chunks to a row's tally, in order. After the last pass it makes the output. A workgroup takes one head.

@group(0) @binding(1) var<storage> chunk_tallies: array<vec4f>;
// Each head's slope and sink.
@group(0) @binding(2) var<storage> constants: array<vec2f>;
@group(0) @binding(3) var<storage, read_write> tallies: array<vec4f>;
@group(0) @binding(4) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let head = id.x;
    let row = tables[params.list + id.y];
    let tally = tally_at(row, head);
    let chunks = chunks_of(visible(row));
    let before = select(tallies[tally + quads()].xy, vec2(LOWEST, 0.0), params.is_first != 0u);
    storageBarrier();

    for (var quad = thread; quad < quads(); quad += 64u) {
        var highest = before.x;
        var total = before.y;
        var sums = select(tallies[tally + quad], vec4(0.0), params.is_first != 0u);
        for (var chunk = chunks.x; chunk < chunks.y; chunk++) {
            let other = tally_at(id.y * params.slots + chunk - chunks.x, head);
            let others = chunk_tallies[other + quads()];
            let raised = max(highest, others.x);
            let kept = fading(vec4(highest, others.xxx), vec4(raised));
            sums = fma(sums, kept.xxxx, chunk_tallies[other + quad] * kept.y);
            total = fma(total, kept.x, others.y * kept.y);
            highest = raised;
        }
        tallies[tally + quad] = sums;
        if quad == 0u {
            tallies[tally + quads()] = vec4(highest, total, 0.0, 0.0);
        }
        if params.has_sinks != 0u {
            total += exp(min(constants[head].y - highest, 80.0));
        }
        let result = sums / max(total, 1e-30);
        for (var index = 0u; index < 4u; index++) {
            numbers[4u * quad + index] = result[index];
        }
    }

    if params.is_last != 0u {
        spread(thread, VALUES);
        for (var column = thread; column < params.head_size; column += 64u) {
            output[(row * params.heads + head) * params.head_size + column] = numbers[column];
        }
    }
}
