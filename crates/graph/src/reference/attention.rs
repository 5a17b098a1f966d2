//! Attention, over pages that are kept as they are saved.

use super::{
    Interpreter, Row,
    rows::{dot, rotated, softmax, weighted_sum},
};
use crate::{Attention, CacheShape, PAGE_TOKENS, Step, Value, encode_cached, hadamard};

impl Interpreter {
    /// Where a position's keys and values of a layer start in their page.
    fn place(&self, attention: &Attention, position: usize) -> usize {
        let before = self.graph.caches[..attention.cache].iter().filter(|shape| shape.store == attention.store());
        let before: usize = before.map(|shape| shape.token_bytes()).sum();
        position % PAGE_TOKENS * self.graph.stored_bytes(attention.store()) / PAGE_TOKENS + before
    }

    pub(super) fn append_kv(&mut self, attention: &Attention, step: &Step) {
        let Some([key, value]) = attention.new_kv else { return };
        let CacheShape { head_size, types, store, .. } = self.graph.caches[attention.cache];
        for span in step.spans() {
            for row in span.rows.clone() {
                let position = step.positions()[row];
                let of = |value: Value| &self.values[value.0][row];
                let keys = rotated(of(key), attention.rope.as_ref(), step, row);
                let page = step.page(store, span, position);
                let mut place = self.place(attention, position);
                for (format, mut heads) in [(types.keys, keys), (types.values, of(value).clone())] {
                    for head in heads.chunks_mut(head_size) {
                        let bytes = format.row_bytes(head_size);
                        encode_cached(format, head, &mut self.entry(store, page)[place..][..bytes]);
                        place += bytes;
                    }
                }
            }
        }
    }

    pub(super) fn attend(&self, attention: &Attention, step: &Step, row: usize) -> Row {
        let span = step.spans().iter().find(|span| span.rows.contains(&row)).expect("every row is in a span");
        let position = step.positions()[row];
        let scoring = &attention.scoring;
        let CacheShape { heads, head_size, types, store } = self.graph.caches[attention.cache];
        let cached = |position| {
            let mut bytes = &self.stored[&(store, step.page(store, span, position))][self.place(attention, position)..];
            [types.keys, types.values].map(|format| {
                let mut row = vec![0.0; heads * head_size];
                format.decode(bytes.split_off(..format.row_bytes(row.len())).expect("the page has it"), &mut row);
                row.chunks_mut(head_size).for_each(|head| hadamard(format, head));
                row
            })
        };
        let visible = attention.visible(step, span, row);
        let kv: Vec<_> = visible.clone().map(cached).collect();

        let queries = rotated(&self.values[attention.query.0][row], attention.rope.as_ref(), step, row);
        let group = queries.len() / head_size / heads;
        let mut output = Vec::new();
        for (head, query) in queries.chunks(head_size).enumerate() {
            let kv_head = head / group * head_size..(head / group + 1) * head_size;
            let score = |([key, _], other): (&[Row; 2], usize)| {
                let score = dot(query, &key[kv_head.clone()]) as f32 * scoring.scale_at(position);
                let score = scoring.soft_cap.map_or(score, |cap| cap * (score / cap).tanh());
                score - scoring.slopes.as_ref().map_or(0.0, |slopes| slopes[head] * position.abs_diff(other) as f32)
            };
            let sink = scoring.sinks.as_ref().map(|sinks| sinks[head]);
            let scores: Row = kv.iter().zip(visible.clone()).map(score).chain(sink).collect();
            output.extend(weighted_sum(&softmax(&scores), kv.iter().map(|[_, value]| &value[kv_head.clone()])));
        }
        output
    }
}
