//! When to ask the hub again.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use ureq::http::HeaderMap;

use crate::Error;

/// The longest pause that is waited out. The hub counts requests over five minutes, so it has no cause to ask for much
/// more.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(330);
/// How often a wait may be cancelled.
const TICK: Duration = Duration::from_millis(100);

/// How long a refusal's headers ask a client to wait.
pub(crate) fn requested_wait(status: u16, headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    if let Some(value) = header("retry-after") {
        // Seconds, or a date (RFC 9110, section 10.2.3).
        return match value.parse() {
            Ok(seconds) => Some(Duration::from_secs(seconds)),
            Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok(),
        };
    }
    if status != 429 {
        return None;
    }
    // Hugging Face sends `RateLimit: "api";r=0;t=55`, with the seconds until its count starts again.
    let seconds = header("ratelimit")?.split([';', ',']).find_map(|field| field.trim().strip_prefix("t="))?;
    seconds.parse().ok().map(Duration::from_secs)
}

/// Waits before another attempt: twice as long after each failure, and no less than the hub asked for.
///
/// `waiting` is called now and then during a wait that the hub asked for, and may end it with an error.
pub(crate) fn back_off(
    failures: &mut u32,
    error: &Error,
    waiting: impl Fn() -> Result<(), Error>,
) -> Result<(), Error> {
    let start = Instant::now();
    tracing::debug!("retrying after: {error}");
    if let Error::Busy { status, seconds } = *error {
        tracing::warn!("The hub answered HTTP {status}, and asks for a pause of {seconds} s. Waiting.");
        while start.elapsed() < Duration::from_secs(seconds) {
            waiting()?;
            thread::sleep(TICK);
        }
    }
    thread::sleep(Duration::from_millis(200 << *failures).saturating_sub(start.elapsed()));
    *failures += 1;
    Ok(())
}
