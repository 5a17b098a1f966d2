// Ends a pass, to show that it ran. In place of a step's tables it is given the count of the passes before it.

@group(0) @binding(1) var<storage, read_write> passes: array<u32>;

@compute @workgroup_size(1)
fn main() {
    passes[0] = metadata[0] + 1u;
}
