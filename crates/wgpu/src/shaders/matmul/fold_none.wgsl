// Without subgroups, all slices are added up in workgroup memory.

struct Invocation {
    @builtin(local_invocation_index) thread: u32,
}

fn fold(invocation: Invocation, sums: vec4f) -> Folded {
    return Folded(sums, 1u);
}
