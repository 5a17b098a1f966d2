// A slice of a row, times up to four inputs in int8.

fn slice_sums(start: u32, slice: u32, inputs: vec4u, count: u32) -> vec4f {
    var sums = vec4(0.0);
    for (var group = slice; group < params.groups; group += SLICES) {
        let within = seek(start, params.groups, group);
        let low = unpack(within, 0u);
        let high = unpack(within, 1u);
        for (var index = 0u; index < count; index++) {
            let at = 3u * (inputs[index] + group);
            let totals = bitcast<vec4f>(input[at + 2u]);
            let products = vec2(dot16(low.codes, input[at]), dot16(high.codes, input[at + 1u]));
            var sum = low.scale * f32(products.x + products.y);
            if SCALES_HALVES {
                sum = fma(low.scale, f32(products.x), high.scale * f32(products.y));
            }
            sum *= totals.x;
            if HAS_OFFSETS {
                sum = fma(low.offset, totals.y, fma(high.offset, totals.z, sum));
            }
            sums += select(vec4(0.0), vec4(sum), COUNTING == vec4(index));
        }
    }
    return sums;
}
