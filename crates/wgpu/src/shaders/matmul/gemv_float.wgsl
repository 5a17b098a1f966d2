// A slice of a row, times up to four inputs in floats.

fn slice_sums(start: u32, slice: u32, inputs: vec4u, count: u32) -> vec4f {
    var sums = vec4(0.0);
    for (var run = slice; run < 2u * params.groups; run += SLICES) {
        let elements = unpack_floats(seek(start, params.groups, run / 2u), run % 2u);
        for (var index = 0u; index < count; index++) {
            let at = 8u * inputs[index] + 4u * run;
            var products = elements[0] * bitcast<vec4f>(input[at]);
            products = fma(elements[1], bitcast<vec4f>(input[at + 1u]), products);
            products = fma(elements[2], bitcast<vec4f>(input[at + 2u]), products);
            products = fma(elements[3], bitcast<vec4f>(input[at + 3u]), products);
            let sum = (products.x + products.y) + (products.z + products.w);
            sums += select(vec4(0.0), vec4(sum), COUNTING == vec4(index));
        }
    }
    return sums;
}
