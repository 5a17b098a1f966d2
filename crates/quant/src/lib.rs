//! Block formats of weights: layout, decoding and encoding.
