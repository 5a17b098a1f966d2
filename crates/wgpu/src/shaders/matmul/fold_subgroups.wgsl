// Adds up the slices that share a subgroup, whatever its size.

struct Invocation {
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_size) subgroup_size: u32,
}

fn fold(invocation: Invocation, sums: vec4f) -> Folded {
    var folded = Folded(sums, 1u);
    for (var apart = 4u; apart < invocation.subgroup_size; apart *= 2u) {
        if (apart & SLICE_BITS) != 0u {
            folded = Folded(folded.sums + subgroupShuffleXor(folded.sums, apart), 2u * folded.slices);
        }
    }
    return folded;
}
