//! Making and measuring model files.
