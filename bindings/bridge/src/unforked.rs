//! Keeps a forked process away from threads that it does not have.

use std::{mem, process};

use crate::{Error, ErrorKind};

/// A value that depends on threads of the process that made it. In a child, using or dropping it would wait for ever.
#[derive(Clone)]
pub struct Unforked<T> {
    value: Option<T>,
    process: u32,
}

impl<T> Unforked<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), process: process::id() }
    }

    pub fn get(&self) -> Result<&T, Error> {
        let message = "This belongs to the process that this one was forked from. Load the model after the fork.";
        match &self.value {
            Some(value) if self.process == process::id() => Ok(value),
            _ => Err(Error::new(ErrorKind::Closed, message)),
        }
    }
}

impl<T> Drop for Unforked<T> {
    fn drop(&mut self) {
        if self.process != process::id() {
            mem::forget(self.value.take());
        }
    }
}
