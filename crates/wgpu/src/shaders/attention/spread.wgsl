// One head in workgroup memory, shared by 64 threads, and its Hadamard transform.

var<workgroup> numbers: array<f32, MAX_HEAD_SIZE>;

// Every thread must call it. It also waits for `numbers` to be written.
fn spread(thread: u32, format: u32) {
    workgroupBarrier();
    let run = select(1u << countTrailingZeros(params.head_size), 1u, format == F16);
    for (var apart = 1u; apart < run; apart *= 2u) {
        let factor = select(1.0, params.spread_factor, 2u * apart == run);
        for (var pair = thread; pair < params.head_size / 2u; pair += 64u) {
            let first = pair + (pair & ~(apart - 1u));
            let x = numbers[first];
            let y = numbers[first + apart];
            numbers[first] = (x + y) * factor;
            numbers[first + apart] = (x - y) * factor;
        }
        workgroupBarrier();
    }
}
