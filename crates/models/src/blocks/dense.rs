//! sentence-transformers' `Dense` modules: linear layers that follow the pooling.

use ingle_graph::{Activation, Value};

use crate::{ModelError, net::Net};

/// GGUF's name for the `Dense` module with this index. Its folder's number counts the transformer and the pooling too.
pub fn name(index: usize) -> String {
    format!("dense_{}", index + 2)
}

/// The key that is true if a tanh follows the module called `name`.
pub fn tanh_key(name: &str) -> String {
    format!("ingle.{name}_tanh")
}

pub fn is_present(net: &Net) -> bool {
    net.has(&format!("{}.weight", name(0)))
}

/// Applies all the modules, in order.
pub fn apply(net: &mut Net, pooled: Value) -> Result<Value, ModelError> {
    let mut vector = pooled;
    for name in (0..).map(name) {
        let Some(rows) = net.rows(&format!("{name}.weight")) else { break };
        vector = net.linear(&name, vector, rows)?;
        if net.optional(&tanh_key(&name))? == Some(true) {
            vector = net.activate(vector, Activation::Tanh);
        }
    }
    Ok(vector)
}
