//! Answers a reply parser's questions about calls that no grammar has settled.

use std::sync::Arc;

use ingle_text::{CallJudge, Fit};
use serde_json::Value;

use crate::{guidance, schema};

pub struct Judge(pub Arc<guidance::Grammar>);

impl CallJudge for Judge {
    fn fit(&self, calls: &str) -> Fit {
        // These calls may be a mere example in a block of code, so the reply does not fail with them.
        self.0.fit(calls).unwrap_or_else(|error| {
            tracing::warn!("A tool call could not be checked, and stays text. {error}.");
            Fit::No
        })
    }

    fn allows(&self, schema: &Value, name: &str, value: &Value) -> bool {
        schema::check::allows_argument(schema, name, value)
    }
}
