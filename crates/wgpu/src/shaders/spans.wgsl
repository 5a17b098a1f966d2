// The step's sequences, as the recurrent ops see them. They change a state where it lies.

struct Span {
    first_row: u32,
    end_row: u32,
    // Counted from the start of the bound segment. It is beyond the end if the state lies in another.
    state: u32,
}

fn span_at(list: u32, index: u32, first_state: u32) -> Span {
    let at = list + 4u * index;
    return Span(metadata[at], metadata[at + 1u], metadata[at + 2u] - first_state);
}
