// Integers with one scale to a block.

fn unpack_q1_0(group: u32, half: u32) -> Run {
    return with_zero_point(2u * bits_as_bytes(word(group) >> (16u * half)), block_scale());
}

// Each byte is spread over a word: first its nibbles, and then their halves.
fn unpack_q2_0(group: u32, half: u32) -> Run {
    let bytes = (vec4(word(2u * group + half)) >> (8u * COUNTING)) & vec4(255u);
    let nibbles = (bytes | (bytes << vec4(12u))) & vec4(0x000f000fu);
    return with_zero_point((nibbles | (nibbles << vec4(6u))) & vec4(3u * ONES), block_scale());
}

fn unpack_q4_0(group: u32, half: u32) -> Run {
    return with_zero_point(layer(0u, 4u * half, 15u), block_scale());
}

fn unpack_q4_1(group: u32, half: u32) -> Run {
    let header = unpack2x16float(word(0u));
    return Run(layer(1u, 4u * half, 15u), header.x, header.y);
}

fn five_bit_codes(index: u32, half: u32) -> vec4u {
    return layer(index + 1u, 4u * half, 15u) | (16u * bits_as_bytes(word(index) >> (16u * half)));
}

fn unpack_q5_0(group: u32, half: u32) -> Run {
    return with_zero_point(five_bit_codes(0u, half), block_scale());
}

fn unpack_q5_1(group: u32, half: u32) -> Run {
    let header = unpack2x16float(word(0u));
    return Run(five_bit_codes(1u, half), header.x, header.y);
}

fn unpack_q8_0(group: u32, half: u32) -> Run {
    return Run(four_words(4u * half), block_scale(), 0.0);
}

// The leading digit in base three of each even byte, as a fraction of 256, after it is multiplied by `powers`.
fn leading_digits(words: vec4u, powers: vec4u) -> vec4u {
    let even = vec4(0x00ff00ffu);
    return (((((words & even) * powers) & even) * 3u) >> vec4(8u)) & even;
}

// Ten runs share 32 bytes, five the next 16, and the last has four to itself.
fn unpack_tq1_0(group: u32, half: u32) -> Run {
    let run = 2u * group + half;
    let at = select(select(8u, 4u * half, run < 10u) + COUNTING, vec4(12u), run == 15u);
    let digits = select(vec4(select(run - 10u, group, run < 10u)), COUNTING, run == 15u);
    let powers = select((vec4(0x1b090301u) >> (digits % 4u * 8u)) & vec4(255u), vec4(81u), digits == vec4(4u));
    let words = vec4(word(at.x), word(at.y), word(at.z), word(at.w));
    let codes = leading_digits(words, powers) | (256u * leading_digits(words >> vec4(8u), powers));
    return with_zero_point(codes, block_scale());
}

fn unpack_tq2_0(group: u32, half: u32) -> Run {
    return with_zero_point(layer(group / 4u * 8u + 4u * half, group % 4u * 2u, 3u), block_scale());
}
