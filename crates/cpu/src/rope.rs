//! The sines and cosines of a step's positions, computed once for all the layers that share a RoPE.

use ingle_graph::{Attention, Limits, Node, Op, Rope, Step};

use crate::{memory::Disjoint, pool::Pool, rows};

/// The table of cosines and sines for each distinct RoPE of an entry point.
pub struct RopeTables {
    tables: Vec<Table>,
}

struct Table {
    rope: Rope,
    /// The cosines, then the sines, of each row of the step.
    angles: Vec<f32>,
}

/// One RoPE's angles for each row of the step, or nothing.
#[derive(Clone, Copy, Default)]
pub struct Rotation<'a>(Option<&'a Table>);

impl RopeTables {
    pub fn new(nodes: &[Node], limits: Limits) -> Self {
        let mut tables: Vec<Table> = Vec::new();
        for node in nodes {
            if let Op::Rope { rope, .. } | Op::Attention(Attention { rope: Some(rope), .. }) = &node.op
                && tables.iter().all(|table| table.rope != *rope)
            {
                tables
                    .push(Table { rope: rope.clone(), angles: vec![0.0; limits.tokens * 2 * rope.frequencies.len()] });
            }
        }
        Self { tables }
    }

    pub fn prepare(&mut self, step: &Step, pool: &mut Pool) {
        for Table { rope, angles } in &mut self.tables {
            let table = Disjoint::new(angles);
            let width = 2 * rope.frequencies.len();
            pool.share(step.positions().len(), |rows| {
                for row in rows {
                    // SAFETY: each row is one task's.
                    rows::angles(rope, step, row, unsafe { table.part(row * width, width) });
                }
            });
        }
    }

    pub fn rotation(&self, rope: Option<&Rope>) -> Rotation<'_> {
        Rotation(self.tables.iter().find(|table| Some(&table.rope) == rope))
    }
}

impl Rotation<'_> {
    /// Applies RoPE to every head in `heads`, at the position of `row`.
    #[inline(always)]
    pub fn apply(self, row: usize, heads: &mut [f32]) {
        let Some(Table { rope, angles }) = self.0 else { return };
        let width = 2 * rope.frequencies.len();
        for head in heads.chunks_mut(rope.head_size) {
            rows::rotate(head, rope.layout, &angles[row * width..][..width]);
        }
    }
}
