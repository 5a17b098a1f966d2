// Formats whose codes index a table. `shaders.rs` says where each table starts in `codebooks`.

fn fields(bits: u32, width: u32) -> vec4u {
    return (vec4(bits) >> (width * COUNTING)) & vec4((1u << width) - 1u);
}

fn looked_up(at: vec4u) -> vec4u {
    return vec4(codebooks[at.x], codebooks[at.y], codebooks[at.z], codebooks[at.w]);
}

// Two entries of eight weights each.
fn two_entries(table: u32, indices: vec2u) -> vec4u {
    return looked_up(table + 2u * indices.xxyy + vec4(0u, 1u, 0u, 1u));
}

fn index_pair(group: u32, half: u32) -> vec2u {
    return fields(word(group) >> (16u * half), 8u).xy;
}

// Ternary entries, each moved an eighth down or up. The codes count eighths.
fn shifted(indices: vec2u, down: vec2u, scale: f32, multiplier: u32) -> Run {
    let plus_two = (two_entries(IQ1, indices) & vec4(3u * ONES)) ^ vec4(2u * ONES);
    let codes = centred(8u * plus_two + (1u - down.xxyy) * (2u * ONES), 17u);
    return Run(codes, scale * f32(2u * (multiplier & 7u) + 1u) / 8.0, 0.0);
}

fn unpack_iq1_s(group: u32, half: u32) -> Run {
    let high = field(256u + 16u * group, 16u);
    let indices = index_pair(group, half) + 256u * fields(high >> (6u * half), 3u).xy;
    return shifted(indices, vec2(high >> 15u), block_scale(), high >> 12u);
}

fn unpack_iq1_m(group: u32, half: u32) -> Run {
    let high = fields(field(256u + 16u * group + 8u * half, 8u), 4u).xy;
    let words = vec2(word(12u), word(13u));
    let quarters = ((words.xxyy >> vec4(12u, 28u, 12u, 28u)) & vec4(15u)) << (4u * COUNTING);
    let scale = unpack2x16float(quarters.x | quarters.y | quarters.z | quarters.w).x;
    let multiplier = select(words.x, words.y, group >= 4u) >> (group / 2u % 2u * 16u + group % 2u * 6u + 3u * half);
    return shifted(index_pair(group, half) + 256u * (high & vec2(7u)), high / 8u, scale, multiplier);
}

// No magnitude is zero, so negating one never carries into the next byte.
fn with_signs(magnitudes: vec4u, signs: u32, unit: f32, multiplier: u32) -> Run {
    let negative = bits_as_bytes(signs);
    return Run((magnitudes ^ (255u * negative)) + negative, block_scale() * unit * f32(2u * multiplier + 1u), 0.0);
}

// Completes two sets of seven sign bits, so that each has an even number of minus signs.
fn even_signs(sevens: vec2u) -> u32 {
    let eights = sevens + 128u * (countOneBits(sevens) & vec2(1u));
    return eights.x + 256u * eights.y;
}

fn unpack_iq2_xxs(group: u32, half: u32) -> Run {
    let rest = word(2u * group + 1u);
    let signs = even_signs(fields(rest >> (14u * half), 7u).xy);
    return with_signs(two_entries(IQ2_XXS, index_pair(2u * group, half)), signs, 0.125, rest >> 28u);
}

fn unpack_iq2_xs(group: u32, half: u32) -> Run {
    let pair = (vec2(word(2u * group + half)) >> vec2(0u, 16u)) & vec2(0xffffu);
    let multiplier = field(8u * (64u + group) + 4u * half, 4u);
    return with_signs(two_entries(IQ2_XS, pair % 512u), even_signs(pair / 512u), 0.125, multiplier);
}

fn unpack_iq2_s(group: u32, half: u32) -> Run {
    let indices = index_pair(group, half) + 256u * fields(field(8u * (64u + group) + 4u * half, 4u), 2u).xy;
    let multiplier = field(8u * (72u + group) + 4u * half, 4u);
    return with_signs(two_entries(IQ2_S, indices), word(8u + group) >> (16u * half), 0.125, multiplier);
}

fn unpack_iq3_xxs(group: u32, half: u32) -> Run {
    let rest = word(16u + group);
    let signs = even_signs(fields(rest >> (14u * half), 7u).xy);
    return with_signs(looked_up(IQ3_XXS + fields(word(2u * group + half), 8u)), signs, 0.25, rest >> 28u);
}

fn unpack_iq3_s(group: u32, half: u32) -> Run {
    let indices = fields(word(2u * group + half), 8u) + 256u * fields(field(8u * (64u + group) + 4u * half, 4u), 1u);
    let multiplier = field(8u * 104u + 4u * group, 4u);
    return with_signs(looked_up(IQ3_S + indices), word(18u + group) >> (16u * half), 1.0, multiplier);
}

// The levels of 16 four-bit codes, from a table that gives two at a time.
fn levels(table: u32, codes: vec4u) -> vec4u {
    let pairs = (codes | (codes >> vec4(4u))) & vec4(0x00ff00ffu);
    return looked_up(table + pairs % 0x10000u) | (looked_up(table + pairs / 0x10000u) << vec4(16u));
}

fn unpack_iq4_nl(group: u32, half: u32) -> Run {
    return Run(levels(IQ4, layer(0u, 4u * half, 15u)), block_scale(), 0.0);
}

fn unpack_iq4_xs(group: u32, half: u32) -> Run {
    let header = word(0u);
    let multiplier = ((word(1u) >> (4u * group)) & 15u) + 16u * ((header >> (16u + 2u * group)) & 3u);
    let scale = unpack2x16float(header).x * (f32(multiplier) - 32.0);
    return Run(levels(IQ4, layer(2u + 4u * group, 4u * half, 15u)), scale, 0.0);
}

fn unpack_mxfp4(group: u32, half: u32) -> Run {
    let scale = bitcast<f32>(codebooks[MXFP4_SCALES + (scale_bits() & 255u)]);
    return Run(levels(FP4, layer(0u, 4u * half, 15u)), scale, 0.0);
}

fn unpack_nvfp4(group: u32, half: u32) -> Run {
    let run = 2u * group + half;
    let words = vec2(word(1u + 2u * run), word(2u + 2u * run));
    let scale = bitcast<f32>(codebooks[NVFP4_SCALES + field(8u * run, 8u)]);
    return Run(levels(FP4, vec4(words, words >> vec2(4u)) & vec4(15u * ONES)), scale, 0.0);
}
