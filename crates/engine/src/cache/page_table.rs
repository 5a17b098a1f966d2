//! One sequence's part of the KV cache.

use super::{
    conversations::Continuation,
    hybrid::HybridState,
    pages::{PageId, Salt},
};

/// A sequence's page table: the KV pages that hold its tokens, and its windowed and recurrent layers' state.
#[derive(Default)]
pub struct PageTable {
    pub salt: Salt,
    /// Set if the sequence is a conversation's next turn.
    pub continuation: Option<Continuation>,
    pub pages: Vec<PageId>,
    pub hybrid: HybridState,
}
