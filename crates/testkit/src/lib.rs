//! Tiny generated models and the back-end conformance suite.
