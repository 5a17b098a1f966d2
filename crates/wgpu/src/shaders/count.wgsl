// Ends a pass, to show that it ran. `before` is a copy of the count.

@compute @workgroup_size(1)
fn main() {
    count[0] = before[0] + 1u;
}
