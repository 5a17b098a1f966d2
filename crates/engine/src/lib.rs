//! One loop that serves any number of requests: continuous batching over shared pages, sampling, and text.

mod engine;
mod pages;
mod random;
pub mod sampler;
mod scheduler;
mod stops;

pub use engine::{Capacity, Ending, Engine, Error, Event, Request, Shorten, Usage, keeping};
pub use random::Random;
pub use sampler::{Sampling, Stage};
