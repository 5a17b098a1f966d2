// Floats, in blocks of 32. These give 16 weights as they are, in place of a `Run`.

fn unpack_f32(group: u32, half: u32) -> mat4x4f {
    let at = 16u * half;
    return mat4x4(
        bitcast<vec4f>(four_words(at)),
        bitcast<vec4f>(four_words(at + 4u)),
        bitcast<vec4f>(four_words(at + 8u)),
        bitcast<vec4f>(four_words(at + 12u)),
    );
}

fn four_f16(index: u32) -> vec4f {
    return vec4(unpack2x16float(word(index)), unpack2x16float(word(index + 1u)));
}

fn unpack_f16(group: u32, half: u32) -> mat4x4f {
    let at = 8u * half;
    return mat4x4(four_f16(at), four_f16(at + 2u), four_f16(at + 4u), four_f16(at + 6u));
}

fn four_bf16(index: u32) -> vec4f {
    let pairs = vec2(word(index), word(index + 1u));
    return bitcast<vec4f>((pairs.xxyy << vec4(16u, 0u, 16u, 0u)) & vec4(0xffff0000u));
}

fn unpack_bf16(group: u32, half: u32) -> mat4x4f {
    let at = 8u * half;
    return mat4x4(four_bf16(at), four_bf16(at + 2u), four_bf16(at + 4u), four_bf16(at + 6u));
}
