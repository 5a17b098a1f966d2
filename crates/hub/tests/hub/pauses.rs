//! A hub that asks its clients to wait.

use std::cell::Cell;
use std::ops::ControlFlow;

use ingle_hub::{Error, Progress};
use ingle_testkit::hub::Fault;

use crate::World;

/// A world whose next request for the listing, or else for a file, meets `fault`.
fn refusing(fault: Fault, listing: bool) -> World {
    let world = World::new(&["m.gguf"]);
    let mut state = world.server.state();
    if listing { &mut state.api_faults } else { &mut state.faults }.push_back(fault);
    drop(state);
    world
}

#[test]
fn a_short_pause_is_waited_out() {
    for listing in [true, false] {
        refusing(Fault::Refusal(429, "retry-after: 1"), listing).fetch("o/m").unwrap();
    }
    refusing(Fault::Refusal(503, "retry-after: Sun, 06 Nov 1994 08:49:37 GMT"), true).fetch("o/m").unwrap();
}

#[test]
fn nothing_is_asked_during_a_pause_and_it_can_be_cancelled() {
    for fault in [Fault::Refusal(503, "retry-after: 300"), Fault::Refusal(429, r#"ratelimit: "api";r=0;t=300"#)] {
        for (listing, requests) in [(true, 1), (false, 3)] {
            let world = refusing(fault, listing);
            // Five reports span more than the usual pause before a retry.
            let reports = Cell::new(0);
            let cancel = |_: Progress| match reports.replace(reports.get() + 1) {
                5 => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            };
            assert!(matches!(world.hub().fetch(&"o/m".parse().unwrap(), false, &cancel), Err(Error::Cancelled(_))));
            assert_eq!(world.requests().len(), requests);
        }
    }
}

#[test]
fn a_long_pause_is_an_error_that_gives_its_length() {
    refusing(Fault::Refusal(429, "retry-after: 3600"), true).assert_refused("o/m", "a pause of 3600 s");
    refusing(Fault::Refusal(429, "retry-after: Fri, 31 Dec 9999 23:59:59 GMT"), false).assert_refused("o/m", "a pause");
}
