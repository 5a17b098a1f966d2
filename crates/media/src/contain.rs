//! Turns a decoder's panic into an error. The decoders are other people's, and damaged input finds bugs in them.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `work`, and turns a panic in it into the error that `damaged` makes of a cause. The program's panic hook
/// is still called.
pub fn contain<T, E>(damaged: fn(&'static str) -> E, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(damaged("its decoder failed")))
}

#[test]
fn a_contained_panic_is_an_error_and_still_reaches_the_programs_hook() {
    thread_local!(static REPORTS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        REPORTS.set(REPORTS.get() + 1);
        usual(panic);
    }));
    assert_eq!(contain::<(), _>(String::from, || panic!("in a decoder")), Err("its decoder failed".into()));
    assert_eq!(REPORTS.get(), 1);
}
