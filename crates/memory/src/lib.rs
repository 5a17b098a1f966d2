//! The memory that is really there, and the budgets that weights, KV caches and requests in flight draw on.

mod budget;
#[cfg(target_os = "linux")]
mod linux;
mod system;

pub use budget::{Budget, Lease};
pub use system::{available, fit_allocator_to_limits, installed};
