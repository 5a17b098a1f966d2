//! The KV append: encodes a step's keys and values into their pages.

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use ingle_graph::{KvAppend, PAGE_TOKENS, Step, Value, encode_cached};

use super::cache::{KvCache, Part};
use crate::{
    rope::Rotation,
    simd::{Simd, vectorized},
    values::Values,
};

/// Rows of one span that fall in one page. A task has one head of them, so threads never write the same line of keys.
pub struct PageRun {
    span: usize,
    rows: Range<usize>,
}

impl PageRun {
    /// Cuts a step's rows into `runs`.
    pub fn arrange(step: &Step, runs: &mut Vec<Self>) {
        let page = |row: usize| step.positions()[row] / PAGE_TOKENS;
        runs.clear();
        for (index, span) in step.spans().iter().enumerate() {
            for row in span.rows.clone() {
                match runs.last_mut() {
                    Some(Self { span, rows }) if *span == index && page(rows.start) == page(row) => rows.end += 1,
                    _ => runs.push(Self { span: index, rows: row..row + 1 }),
                }
            }
        }
    }
}

/// One layer's KV append in one step.
pub struct Append<'a, S> {
    pub s: S,
    pub op: KvAppend,
    /// The keys' RoPE.
    pub rotation: Rotation<'a>,
    pub values: &'a Values<'a>,
    pub cache: &'a KvCache,
    /// Set for each row whose keys or values have a NaN.
    pub has_nan: &'a [AtomicBool],
}

impl<S: Simd> Append<'_, S> {
    /// Appends one KV head of a run. `elements` and `bytes` are scratch for a head.
    pub fn run(&self, run: &PageRun, head: usize, elements: &mut [f32], bytes: &mut [u8]) {
        let parts = self.cache.head(self.op.cache, head);
        for (part, input) in parts.stored().zip(self.op.new_kv.inputs()) {
            let elements = &mut elements[..part.size];
            let bytes = &mut bytes[..part.format.row_bytes(part.size)];
            vectorized!(self.s, self.write(run, input, head, part, elements, bytes));
        }
    }

    #[inline(always)]
    fn write(&self, run: &PageRun, input: Value, head: usize, part: Part, elements: &mut [f32], bytes: &mut [u8]) {
        let step = self.values.step;
        let page = self.cache.page(step, &step.spans()[run.span], step.positions()[run.rows.start]);
        for row in run.rows.clone() {
            elements.copy_from_slice(&self.values.row(input, row)[head * part.size..][..part.size]);
            if elements.iter().fold(false, |any, element| any | element.is_nan()) {
                self.has_nan[row].store(true, Relaxed);
            }
            if part.is_keys {
                self.rotation.apply(row, elements);
            }
            encode_cached(part.format, elements, bytes);
            // SAFETY: the page is of the part's cache, and this task alone has this head of it.
            unsafe { part.write(page, step.positions()[row] % PAGE_TOKENS, bytes) };
        }
    }
}
