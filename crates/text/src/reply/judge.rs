//! What a parser asks of the tools' schemas, which only a grammar or a validator can tell.

use serde_json::Value;

use super::Fit;

/// Knows which calls are valid.
pub trait CallJudge: Send + Sync {
    /// How `calls` compares with the whole, valid calls that a reply could end in.
    fn fit(&self, calls: &str) -> Fit;

    /// Whether a tool with this `schema` may have `value` for its argument `name`.
    fn allows(&self, schema: &Value, name: &str, value: &Value) -> bool;
}
