// Applies RoPE to a row's queries and keys, and appends its keys and values to the KV cache. A workgroup takes one head
// of any of the three.
//
// The rounding is that of `encode_cached`, to the bit, whichever way the device rounds halves and quotients.

const QUERY = 0u;
const KEY = 1u;
const VALUE = 2u;
const LARGEST_HALF = 65504.0;

var<workgroup> scales: array<u32, MAX_HEAD_SIZE / 32>;

fn input_of(kind: u32, at: u32) -> f32 {
    switch kind {
        case QUERY: { return query[at]; }
        case KEY: { return key[at]; }
        default: { return value[at]; }
    }
}

fn finite(x: vec4f) -> vec4f {
    return select(vec4(-LARGEST_HALF), min(x, vec4(LARGEST_HALF)), x > vec4(-LARGEST_HALF));
}

// The bits of the nearest halves, with ties to even.
fn halves_of(x: vec4f) -> vec4u {
    let size = bitcast<vec4u>(abs(x));
    let normal = (size - (112u << 23u) + 0xfffu + ((size >> vec4(13u)) & vec4(1u))) >> vec4(13u);
    let subnormal = vec4u(round(min(abs(x), vec4(1.0)) * 16777216.0));
    return select(normal, subnormal, size < vec4(113u << 23u)) | ((bitcast<vec4u>(x) >> vec4(16u)) & vec4(0x8000u));
}

// The correctly rounded quotient of two positive elements: the device's own, put right by its exact remainder.
fn quotient(top: f32, bottom: f32) -> f32 {
    let bits = bitcast<vec3u>(vec3(top, bottom, top / bottom));
    let digits = (bits & vec3(0x7fffffu)) | vec3(0x800000u);
    let powers = bits >> vec3(23u);
    let remainder = (digits.x << ((powers.x + 150u - powers.y - powers.z) & 31u)) - digits.y * digits.z;
    return bitcast<f32>(bits.z + (2u * remainder + 17u * digits.y) / (2u * digits.y) - 8u);
}

fn quad_at(quad: u32) -> vec4f {
    return vec4(elements[4u * quad], elements[4u * quad + 1u], elements[4u * quad + 2u], elements[4u * quad + 3u]);
}

// Divides a block by its scale, and keeps that.
fn scale_block(block: u32, format: u32) {
    var furthest = 0.0;
    for (var at = 32u * block; at < 32u * block + 32u; at++) {
        let x = finite(vec4(elements[at])).x;
        furthest = select(furthest, x, abs(x) > abs(furthest));
    }
    var scale = select(furthest * -0.125, quotient(max(abs(furthest), 1e-30), 127.0), format == Format_Q8_0);
    let bits = halves_of(vec4(scale)).x;
    scales[block] = bits;
    if format == Format_Q4_0 {
        scale = unpack2x16float(bits).x;
    }
    let inverse = sign(scale) * quotient(1.0, max(abs(scale), 1e-33));
    for (var at = 32u * block; at < 32u * block + 32u; at++) {
        elements[at] = finite(vec4(elements[at])).x * inverse;
    }
}

fn encoded_word(index: u32, format: u32, size: u32) -> u32 {
    let codes = 2u * code_units(format, size);
    if index >= codes {
        let block = 2u * (index - codes);
        let pair = vec2(block, block + 1u);
        let rescale = select(vec2(0u), vec2(scales[pair.x], scales[pair.y]), pair < vec2(size / 32u));
        return rescale.x | (rescale.y << 16u);
    } else if format == Format_Q8_0 {
        let x = quad_at(index);
        return packed_bytes(vec4i(sign(x) * min(floor(abs(x) + 0.5), vec4(127.0))));
    }
    let quad = index / 4u * 8u + index % 4u;
    let low = clamp(vec4i(quad_at(quad) + 8.5), vec4(0), vec4(15));
    return packed_bytes(low + 16 * clamp(vec4i(quad_at(quad + 4u) + 8.5), vec4(0), vec4(15)));
}

fn encoded_unit(unit: u32, format: u32, size: u32) -> vec2u {
    if format == Format_F16 {
        let halves = halves_of(finite(quad_at(unit)));
        return halves.xz | (halves.yw << vec2(16u));
    }
    return vec2(encoded_word(2u * unit, format, size), encoded_word(2u * unit + 1u, format, size));
}

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = id.y;
    let kind = u32(id.x >= params.heads) + u32(id.x >= params.heads + params.kv_heads);
    let head = id.x - vec3(0u, params.heads, params.heads + params.kv_heads)[kind];
    let size = select(params.key_size, params.value_size, kind == VALUE);
    let start = (row * select(params.kv_heads, params.heads, kind == QUERY) + head) * size;
    let rope = Rope(params.rope_angles, select(params.rope_pairs, 0u, kind == VALUE), params.rope_halves);
    for (var column = thread; column < 4u * div_ceil(size, 4u); column += 64u) {
        var x = 0.0;
        if column < size {
            let paired = input_of(kind, start + partner(rope, column));
            x = rotated(rope, row, column, input_of(kind, start + column), paired);
        }
        elements[column] = x;
    }
    let format = select(KEYS, VALUES, kind == VALUE);
    let run = select(params.key_rotation, params.value_rotation, kind == VALUE);
    hadamard(thread, size, run, select(params.key_rotation_scale, params.value_rotation_scale, kind == VALUE));
    if kind != QUERY && format != Format_F16 && thread < size / 32u {
        scale_block(thread, format);
    }
    workgroupBarrier();

    if kind == QUERY {
        for (var quad = thread; quad < key_quads(); quad += 64u) {
            queries[(row * params.heads + head) * key_quads() + quad] = quad_at(quad);
        }
        return;
    }
    let position = row_field(row, POSITION);
    let page = page_of(row, position);
    if page < params.pages {
        let lines = lines_of(page, head, position);
        for (var unit = thread; unit < select(params.value_units, params.key_units, kind == KEY); unit += 64u) {
            let at = select(lines.y + unit, lines.x + unit * PAGE_TOKENS, kind == KEY);
            cache[at] = encoded_unit(unit, format, size);
        }
    }
}
