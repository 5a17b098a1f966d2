//! Checks and reads what C passes by pointer.

use std::{
    ffi::{CStr, c_char},
    path::Path,
    slice,
};

use serde_json::Value;

use crate::status::{Failure, ingle_status::*};

pub fn not_null<T>(pointer: *const T, name: &str) -> Result<(), Failure> {
    if pointer.is_null() { Err(Failure(INGLE_ERROR_NULL, format!("\"{name}\" is NULL."))) } else { Ok(()) }
}

/// Where a result goes, which is cleared first. `T` is a pointer or a size.
pub unsafe fn result<'a, T: Default>(pointer: *mut T, name: &str) -> Result<&'a mut T, Failure> {
    not_null(pointer, name)?;
    pointer.write(T::default());
    Ok(&mut *pointer)
}

/// The array of `count` items at `items`, which may be null if there are none.
pub unsafe fn array<'a, T>(items: *const T, count: usize, name: &str) -> Result<&'a [T], Failure> {
    if count == 0 {
        return Ok(&[]);
    }
    not_null(items, name)?;
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(Failure(INGLE_ERROR_INPUT, format!("\"{name}\" cannot have a length of {}.", count as isize)));
    }
    Ok(slice::from_raw_parts(items, count))
}

pub unsafe fn text<'a>(text: *const c_char, length: isize, name: &str) -> Result<&'a str, Failure> {
    not_null(text, name)?;
    let bytes = if length == -1 { CStr::from_ptr(text).to_bytes() } else { array(text.cast(), length as usize, name)? };
    let invalid = |at| Failure(INGLE_ERROR_TEXT, format!("\"{name}\" is not UTF-8 at byte {at}."));
    str::from_utf8(bytes).map_err(|error| invalid(error.valid_up_to()))
}

/// Reads an array of texts. Without `lengths`, each text ends at a NUL.
pub unsafe fn texts<'a>(
    texts: *const *const c_char,
    lengths: *const isize,
    count: usize,
    name: &str,
) -> Result<Vec<&'a str>, Failure> {
    let length = |index| if lengths.is_null() { -1 } else { *lengths.add(index) };
    let texts = array(texts, count, name)?.iter().enumerate();
    texts.map(|(index, &item)| text(item, length(index), &format!("{name}[{index}]"))).collect()
}

pub unsafe fn path<'a>(path: *const c_char, name: &str) -> Result<&'a Path, Failure> {
    text(path, -1, name).map(Path::new)
}

/// Parses JSON text. A null pointer, and a blank string, are JSON's null.
pub unsafe fn json(json: *const c_char, name: &str) -> Result<Value, Failure> {
    let json = if json.is_null() { "" } else { text(json, -1, name)?.trim_start_matches('\u{feff}') };
    if json.trim().is_empty() {
        return Ok(Value::Null);
    }
    serde_json::from_str(json).map_err(|error| Failure(INGLE_ERROR_TEXT, format!("\"{name}\" is not JSON: {error}.")))
}
