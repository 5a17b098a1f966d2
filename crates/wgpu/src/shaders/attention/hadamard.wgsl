// One head in workgroup memory, shared by 64 threads, and its Hadamard transform.

var<workgroup> elements: array<f32, MAX_HEAD_SIZE>;

// Transforms each `run` of `size` elements. Every thread must call it. It also waits for `elements` to be written.
fn hadamard(thread: u32, size: u32, run: u32, scale: f32) {
    workgroupBarrier();
    for (var apart = 1u; apart < run; apart *= 2u) {
        let factor = select(1.0, scale, 2u * apart == run);
        for (var pair = thread; pair < size / 2u; pair += 64u) {
            let first = pair + (pair & ~(apart - 1u));
            let x = elements[first];
            let y = elements[first + apart];
            elements[first] = (x + y) * factor;
            elements[first + apart] = (x - y) * factor;
        }
        workgroupBarrier();
    }
}
