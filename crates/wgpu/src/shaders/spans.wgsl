// The step's sequences, as the recurrent ops see them.

struct Span {
    first_row: u32,
    end_row: u32,
    // States are counted from the start of the bound segment, and are beyond its end if they lie in another.
    state_after: u32,
    state_before: u32,
}

fn span_at(index: u32) -> Span {
    let at = params.spans + 4u * index;
    let after = metadata[at + 2u] - params.first_state;
    let before = select(metadata[at + 3u] - params.first_state, after, params.is_in_place != 0u);
    return Span(metadata[at], metadata[at + 1u], after, before);
}
