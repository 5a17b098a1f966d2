//! The strings and arrays that C is given to keep.

use std::ffi::{c_char, c_void};

use serde_json::Value;

use crate::{
    arguments::{self, result},
    handles::Table,
    status::{Failure, guard, ingle_status},
};

static GIVEN: Table<Box<dyn Send>> = Table::new();

/// A copy with a zero after it, which ends a string and gives an empty array an address of its own.
pub fn give<T: Copy + Default + Send + 'static>(items: &[T]) -> *mut T {
    let mut copy = [items, &[T::default()]].concat();
    let pointer = copy.as_mut_ptr();
    GIVEN.lock().insert(pointer.addr(), Box::new(copy));
    pointer
}

pub fn give_json(value: &Value) -> *mut c_char {
    give(value.to_string().as_bytes()).cast()
}

/// Frees a string or an array that a function gave. NULL is ignored, as it is by each function that closes a handle.
#[unsafe(no_mangle)]
pub extern "C" fn ingle_free(memory: *mut c_void) -> ingle_status {
    guard(|| {
        if !memory.is_null() && GIVEN.remove(memory.addr()).is_none() {
            let message = "This memory is already free, or is not ingle's.";
            return Err(Failure(ingle_status::INGLE_ERROR_CLOSED, message.into()));
        }
        Ok(())
    })
}

/// Writes a text, such as a grammar or a path, as a JSON string with its quotes, for use in `options`. Free `json`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ingle_quote(text: *const c_char, length: isize, json: *mut *mut c_char) -> ingle_status {
    guard(|| {
        let json = result(json, "json")?;
        *json = give_json(&arguments::text(text, length, "text")?.into());
        Ok(())
    })
}
