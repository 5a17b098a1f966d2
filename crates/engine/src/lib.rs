//! The scheduler, page table and samplers.
