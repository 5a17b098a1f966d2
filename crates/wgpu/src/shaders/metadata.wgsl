// A step's metadata: a record for each row, then lists whose places come in each kernel's `params`.

fn row_field(row: u32, field: u32) -> u32 {
    return metadata[RECORD_WORDS * row + field];
}

// RoPE (Su et al., 2021). The host works out the cosines and sines, since a GPU's are poor at large angles.
struct Rope {
    angles: u32,
    pairs: u32,
    halves: u32,
}

// The column of a head that `column` is rotated with, or itself.
fn partner(rope: Rope, column: u32) -> u32 {
    let across = select(column - rope.pairs, column + rope.pairs, column < rope.pairs);
    return select(column, select(column ^ 1u, across, rope.halves != 0u), column < 2u * rope.pairs);
}

fn rotated(rope: Rope, row: u32, column: u32, own: f32, partners: f32) -> f32 {
    let other = partner(rope, column);
    if other == column {
        return own;
    }
    let pair = select(column / 2u, min(column, other), rope.halves != 0u);
    let at = rope.angles + 2u * (row * rope.pairs + pair);
    let sine = bitcast<f32>(metadata[at + 1u] ^ (u32(column < other) << 31u));
    return fma(own, bitcast<f32>(metadata[at]), partners * sine);
}
