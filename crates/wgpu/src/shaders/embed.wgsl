// Looks up each token's row of a table, if it is in the bound shard. A thread unpacks 16 elements.

@group(0) @binding(3) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = row_field(id.y, params.by) - params.first_row;
    let first = 16u * id.x;
    if row >= params.rows || first >= params.width {
        return;
    }
    let group = seek(row_start(row, params.row_words), div_ceil(params.width, 32u), id.x / 2u);
    var elements = unpack_floats(group, id.x % 2u);
    for (var index = 0u; index < min(16u, params.width - first); index++) {
        output[id.y * params.width + first + index] = elements[index / 4u][index % 4u];
    }
}
