//! A reply's options as the server, the command line and the bindings are given them.

mod fields;
mod request;
mod values;

pub use self::{
    fields::ReplyOverrides,
    values::{Bias, BiasedToken, OverrideError, SpecType, Texts, one_or_many},
};
