//! Tiny models against `transformers`, and with faulty settings.

mod encoders;
mod logits;
mod settings;
