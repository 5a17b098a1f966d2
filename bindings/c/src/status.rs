//! Turns errors and panics into a status and a message.

use std::{
    cell::RefCell,
    ffi::{CString, c_char},
    panic::{self, AssertUnwindSafe},
};

use ingle_bridge::{Error, ErrorKind};

/// How a call went. Errors are negative.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ingle_status {
    /// The call succeeded.
    INGLE_OK = 0,
    /// The stream has no more events.
    INGLE_DONE = 1,
    /// The time ran out before the stream's next event.
    INGLE_PENDING = 2,
    /// An error in the model, a file, the network or the machine.
    INGLE_ERROR_OTHER = -1,
    /// A pointer is NULL.
    INGLE_ERROR_NULL = -2,
    /// A handle is closed, was never open, or belongs to the process that this one was forked from.
    INGLE_ERROR_CLOSED = -3,
    /// A handle or a JSON value is of the wrong type.
    INGLE_ERROR_TYPE = -4,
    /// A string is not UTF-8, or not JSON.
    INGLE_ERROR_TEXT = -5,
    /// There is no option of that name.
    INGLE_ERROR_UNKNOWN_OPTION = -6,
    /// An option's value is refused.
    INGLE_ERROR_SETTING = -7,
    /// The prompt, messages, tokens, image or recording are refused, or do not suit this kind of model.
    INGLE_ERROR_INPUT = -8,
    /// The input has more tokens than the context holds.
    INGLE_ERROR_TOO_LONG = -9,
    /// A grammar, pattern or schema is refused.
    INGLE_ERROR_CONSTRAINT = -10,
    /// There is no such model or recording.
    INGLE_ERROR_NOT_FOUND = -11,
    /// A bug in ingle.
    INGLE_ERROR_INTERNAL = -12,
}

use ingle_status::*;

#[derive(Debug)]
pub struct Failure(pub ingle_status, pub String);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind {
            ErrorKind::Type => INGLE_ERROR_TYPE,
            ErrorKind::UnknownOption => INGLE_ERROR_UNKNOWN_OPTION,
            ErrorKind::Setting => INGLE_ERROR_SETTING,
            ErrorKind::Input => INGLE_ERROR_INPUT,
            ErrorKind::TooLong => INGLE_ERROR_TOO_LONG,
            ErrorKind::Constraint => INGLE_ERROR_CONSTRAINT,
            ErrorKind::NotFound => INGLE_ERROR_NOT_FOUND,
            ErrorKind::Closed => INGLE_ERROR_CLOSED,
            ErrorKind::Internal => INGLE_ERROR_INTERNAL,
            ErrorKind::Other => INGLE_ERROR_OTHER,
        };
        Self(status, error.message)
    }
}

thread_local! {
    static MESSAGE: RefCell<Option<CString>> = const { RefCell::new(None) };
}

/// Runs the body of an exported function.
pub fn guard(body: impl FnOnce() -> Result<(), Failure>) -> ingle_status {
    let result = panic::catch_unwind(AssertUnwindSafe(body));
    let Err(Failure(status, message)) = result.unwrap_or_else(|panic| Err(Error::from_panic(panic).into())) else {
        return INGLE_OK;
    };
    // In an `atexit` handler, the thread's storage is already gone.
    _ = MESSAGE.try_with(|last| last.replace(CString::new(message.replace('\0', "\\0")).ok()));
    status
}

/// Why the latest call that failed on this thread did so, or "". It is valid until another fails there.
#[unsafe(no_mangle)]
pub extern "C" fn ingle_error_message() -> *const c_char {
    MESSAGE
        .try_with(|last| last.borrow().as_ref().map(|message| message.as_ptr()))
        .ok()
        .flatten()
        .unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_with_its_message() {
        assert_eq!(guard(|| panic!("a\0b")), INGLE_ERROR_INTERNAL);
        assert_eq!(MESSAGE.take().as_deref(), Some(c"This is a bug in ingle: a\\0b"));
    }
}
