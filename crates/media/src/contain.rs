//! Turns a decoder's panic into an error. The decoders are other people's, and damaged input finds bugs in them.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe, PanicHookInfo},
    sync::OnceLock,
};

type Hook = Box<dyn Fn(&PanicHookInfo) + Send + Sync>;

/// The program's own panic hook. Ours captures nothing, so it leaves no allocation for a leak checker to report.
static EARLIER: OnceLock<Hook> = OnceLock::new();

thread_local! {
    /// Whether a panic of this thread will be caught.
    static IS_CONTAINED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, and turns a panic in it into the error that `damaged` makes of a cause.
pub fn contain<T, E>(damaged: fn(&'static str) -> E, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    // The hook runs before a panic is caught, and would print it. Every other panic still reaches the program's own.
    EARLIER.get_or_init(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(|panic| {
            if let Some(earlier) = EARLIER.get()
                && !IS_CONTAINED.get()
            {
                earlier(panic);
            }
        }));
        earlier
    });
    let outer = IS_CONTAINED.replace(cfg!(panic = "unwind"));
    let caught = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CONTAINED.set(outer);
    caught.unwrap_or_else(|_| Err(damaged("its decoder failed")))
}

#[test]
fn only_a_panic_that_is_not_contained_reaches_the_programs_hook() {
    thread_local!(static REPORTS: Cell<usize> = const { Cell::new(0) });
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        REPORTS.set(REPORTS.get() + 1);
        usual(panic);
    }));
    assert_eq!(contain::<(), _>(String::from, || panic!("in a decoder")), Err("its decoder failed".into()));
    assert_eq!(REPORTS.get(), 0);
    panic::catch_unwind(|| panic!("elsewhere")).unwrap_err();
    assert_eq!(REPORTS.get(), 1);
}
