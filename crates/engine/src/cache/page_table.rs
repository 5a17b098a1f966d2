//! One sequence's part of the KV cache.

use super::{
    hybrid::HybridState,
    pages::{PageId, Salt},
};

/// A sequence's page table: the KV pages that hold its tokens, and its windowed and recurrent layers' state.
#[derive(Default)]
pub struct PageTable {
    pub salt: Salt,
    pub pages: Vec<PageId>,
    pub hybrid: HybridState,
}
