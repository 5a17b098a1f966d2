//! Ollama's models: their names, the stores that hold them, and the library that they are downloaded from.
//!
//! ```text
//! manifests/HOST/NAMESPACE/MODEL/TAG    lists a model's layers: its weights, template, parameters and so on
//! blobs/sha256-HASH                     a layer, which several models may share
//! ```
//!
//! ingle's own downloads have the same layout, in a folder of its own. Ollama's stores are never written.

mod library;
mod manifest;
mod name;
mod store;

pub use self::{
    library::Library,
    manifest::{Manifest, OpeningMessage},
    name::Name,
    store::{Store, Stored},
};
