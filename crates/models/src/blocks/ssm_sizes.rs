//! The sizes of a linear recurrence's heads, which GGUF stores under Mamba's `ssm.*` keys.

use ingle_graph::LinearRecurrence;

use super::MAX_HEAD_SIZE;
use crate::{ModelError, net::Net};

/// The heads of a linear recurrence. Mamba-2 calls a key head a group, and its size the state size.
#[derive(Clone, Copy)]
pub struct SsmSizes {
    pub key_heads: usize,
    pub key_size: usize,
    pub value_heads: usize,
    pub value_size: usize,
}

impl SsmSizes {
    pub fn load(net: &Net) -> Result<Self, ModelError> {
        let key_heads = net.size("ssm.group_count")?;
        let key_size = net.size("ssm.state_size")?;
        let value_heads = net.size("ssm.time_step_rank")?;
        let inner = net.size("ssm.inner_size")?;
        if key_size > LinearRecurrence::MAX_KEY_SIZE {
            Err(net.bad_value("ssm.state_size", key_size, format!("at most {}", LinearRecurrence::MAX_KEY_SIZE)))
        } else if !value_heads.is_multiple_of(key_heads) {
            Err(net.bad_value("ssm.group_count", key_heads, format!("a divisor of the {value_heads} value heads")))
        } else if !inner.is_multiple_of(value_heads) || inner / value_heads > MAX_HEAD_SIZE {
            Err(net.bad_value(
                "ssm.inner_size",
                inner,
                format!("{value_heads} heads of up to {MAX_HEAD_SIZE} elements"),
            ))
        } else {
            Ok(Self { key_heads, key_size, value_heads, value_size: inner / value_heads })
        }
    }
}
