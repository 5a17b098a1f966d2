// Sums and maxima over a workgroup of 256, in a fixed order. Every thread must call, and all get the result.

var<workgroup> of_threads: array<f32, 256>;
var<workgroup> of_sixteens: array<f32, 16>;

fn reduce(thread: u32, own: f32, is_sum: bool) -> f32 {
    of_threads[thread] = own;
    workgroupBarrier();
    if thread < 16u {
        var result = own;
        for (var other = thread + 16u; other < 256u; other += 16u) {
            result = select(max(result, of_threads[other]), result + of_threads[other], is_sum);
        }
        of_sixteens[thread] = result;
    }
    workgroupBarrier();
    var result = of_sixteens[0];
    for (var other = 1u; other < 16u; other++) {
        result = select(max(result, of_sixteens[other]), result + of_sixteens[other], is_sum);
    }
    return result;
}
