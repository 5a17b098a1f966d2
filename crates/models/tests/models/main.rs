//! Tiny models against `transformers`, and with faulty settings.

mod logits;
mod settings;
