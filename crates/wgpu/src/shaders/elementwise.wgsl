// The element-wise ops. A thread makes one element.

@group(0) @binding(1) var<storage> left: array<f32>;
@group(0) @binding(2) var<storage> right: array<f32>;
@group(0) @binding(3) var<storage> constants: array<u32>;
@group(0) @binding(4) var<storage, read_write> output: array<f32>;

fn element(row: u32, column: u32) -> f32 {
    let left_row = row * params.left_width;
    let right_row = row * params.right_width;
    let own = left[left_row + min(column, params.left_width - 1u)];
    // With routes on the right: how many experts a token has.
    let top_k = max(params.right_width / 2u, 1u);
    switch params.kind {
        case ElementwiseKind_Select: { return left[row_field(row, SELECTED) * params.width + column]; }
        case ElementwiseKind_Scale: { return own * params.factor; }
        case ElementwiseKind_Bias: { return own + bitcast<f32>(constants[column]); }
        case ElementwiseKind_ExpertBias: {
            let part = params.width / top_k;
            return own + bitcast<f32>(constants[u32(right[right_row + column / part]) * part + column % part]);
        }
        case ElementwiseKind_Add: { return fma(right[right_row + column], params.factor, own); }
        case ElementwiseKind_Multiply: { return own * right[right_row + column / (params.width / params.right_width)]; }
        case ElementwiseKind_Slice: { return left[left_row + constants[column]]; }
        case ElementwiseKind_Concat: {
            if column < params.left_width {
                return own;
            }
            return right[right_row + column - params.left_width];
        }
        case ElementwiseKind_Gated: {
            return gated(own, right[right_row + column], params.function_kind, params.function_limit);
        }
        case ElementwiseKind_Activate: { return activated(own, params.function_kind, params.function_limit); }
        case ElementwiseKind_Rope: {
            let rope = Rope(params.rope_angles, params.rope_pairs, params.rope_halves);
            let place = column % params.head_size;
            return rotated(rope, row, place, own, left[left_row + column - place + partner(rope, place)]);
        }
        default: {
            var sum = 0.0;
            for (var slot = 0u; slot < top_k; slot++) {
                sum = fma(left[left_row + slot * params.width + column], right[right_row + top_k + slot], sum);
            }
            return sum;
        }
    }
}

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < params.width {
        output[id.y * params.width + id.x] = element(id.y, id.x);
    }
}
