//! Attention, over pages that are kept as they are saved.

use ingle_quant::Format;

use super::{
    Interpreter, Row,
    rows::{dot, rotated, softmax, weighted_sum},
};
use crate::{Attention, CacheShape, NewKv, PAGE_TOKENS, Rope, Span, Step, encode_cached, hadamard};

/// One position's key heads and value heads, as they come back from the cache.
struct Cached {
    keys: Vec<Row>,
    values: Vec<Row>,
}

impl Interpreter {
    /// Where a position's keys and values of one cache start in their page.
    fn place(&self, cache: usize, position: usize) -> usize {
        let store = self.graph.caches[cache].store;
        let before = self.graph.caches[..cache].iter().filter(|shape| shape.store == store);
        let before: usize = before.map(|shape| shape.token_bytes()).sum();
        position % PAGE_TOKENS * self.graph.stored_bytes(store) / PAGE_TOKENS + before
    }

    pub(super) fn append_kv(&mut self, NewKv { key, value }: NewKv, cache: usize, rope: Option<&Rope>, step: &Step) {
        let CacheShape { key_size, value_size, types, store, .. } = self.graph.caches[cache];
        for span in step.spans() {
            for row in span.rows.clone() {
                let position = step.positions()[row];
                let keys = rotated(&self.values[key.0][row], rope, step, row);
                let values = value.map_or(Row::new(), |value| self.values[value.0][row].clone());
                let page = step.page(store, span, position);
                let mut place = self.place(cache, position);
                for (format, head_size, mut heads) in [(types.keys, key_size, keys), (types.values, value_size, values)]
                {
                    for head in heads.chunks_mut(head_size) {
                        let bytes = format.row_bytes(head_size);
                        encode_cached(format, head, &mut self.entry(store, page)[place..][..bytes]);
                        place += bytes;
                    }
                }
            }
        }
    }

    fn cached(&self, cache: usize, step: &Step, span: &Span, position: usize) -> Cached {
        let shape = self.graph.caches[cache];
        let page = &self.stored[&(shape.store, step.page(shape.store, span, position))];
        let (key_bytes, value_bytes) = page[self.place(cache, position)..].split_at(shape.key_bytes());
        let decode = |format: Format, head_size: usize, rotation: usize, bytes: &[u8]| -> Vec<Row> {
            let mut row = vec![0.0; shape.heads * head_size];
            format.decode(&bytes[..format.row_bytes(row.len())], &mut row);
            hadamard(rotation, &mut row);
            row.chunks(head_size).map(Row::from).collect()
        };
        let keys = decode(shape.types.keys, shape.key_size, shape.key_rotation(), key_bytes);
        let values = if shape.values_in_keys {
            keys.iter().map(|key| key[..shape.value_size].to_vec()).collect()
        } else {
            decode(shape.types.values, shape.value_size, shape.value_rotation(), value_bytes)
        };
        Cached { keys, values }
    }

    pub(super) fn attend(&self, attention: &Attention, step: &Step, row: usize) -> Row {
        let span = step.spans().iter().find(|span| span.rows.contains(&row)).expect("every row is in a span");
        let position = step.positions()[row];
        let scoring = &attention.scoring;
        let CacheShape { heads, key_size, .. } = self.graph.caches[attention.cache];
        let visible = attention.mask.visible(step, span, row);
        let kv: Vec<_> = visible.clone().map(|other| self.cached(attention.cache, step, span, other)).collect();

        let queries = rotated(&self.values[attention.query.0][row], attention.rope.as_ref(), step, row);
        let group = queries.len() / key_size / heads;
        let mut output = Vec::new();
        for (head, query) in queries.chunks(key_size).enumerate() {
            let kv_head = head / group;
            let score = |(cached, other): (&Cached, usize)| {
                let score = dot(query, &cached.keys[kv_head]) as f32 * scoring.scale_at(position);
                let score = scoring.soft_cap.map_or(score, |cap| cap * (score / cap).tanh());
                score - scoring.slopes.as_ref().map_or(0.0, |slopes| slopes[head] * position.abs_diff(other) as f32)
            };
            let sink = scoring.sinks.as_ref().map(|sinks| sinks[head]);
            let scores: Row = kv.iter().zip(visible.clone()).map(score).chain(sink).collect();
            output.extend(weighted_sum(&softmax(&scores), kv.iter().map(|cached| &cached.values[kv_head][..])));
        }
        output
    }
}
