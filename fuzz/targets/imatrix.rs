//! The importance-matrix reader never panics, and what it accepts can be merged, written and read back.

#![no_main]

// The one file, rather than the workshop with its tokenizers and engine.
#[path = "../../crates/workshop/src/importance/matrix.rs"]
mod matrix;

use matrix::Importance;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match Importance::parse(bytes.to_vec().into()) {
        Ok(mut matrix) => {
            let again = Importance::parse(matrix.write(Vec::new()).unwrap().into()).unwrap();
            assert!(again.entries.keys().eq(matrix.entries.keys()));
            matrix.merge(again).unwrap();
        }
        Err(fault) => assert!(!fault.to_string().is_empty()),
    }
});
