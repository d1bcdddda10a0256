//! Scaled dot-product attention that never holds the whole score matrix.

mod group;
mod products;
mod row;
mod tiled;

use group::Group;
use products::Arithmetic;

use crate::axes::{self, Axis};
use crate::exec::even_block;
use crate::{Disjoint, Exec, FloatMode, Isa, Precision};

/// The most queries that share one pass over the keys.
const GROUP: usize = 256;
/// Below this many queries, a vector of queries would be mostly padding.
const TILED_FROM: usize = 4;
/// Multiply-adds that make a task worth handing out.
const TASK_WORK: usize = 1 << 15;
/// With fewer matrices than this, groups shrink so that threads have tasks.
const ENOUGH_TASKS: usize = 8;

/// Where the rows of a batch of matrices lie in a slice, in elements. Columns are adjacent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RowStrides {
    /// The step along each batch dimension; 0 broadcasts.
    pub batch: [usize; 4],
    /// The step from row to row.
    pub row: usize,
}

/// Where an additive mask lies in its slice. Its rows are queries, and its columns keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MaskStrides {
    /// The batch and row steps; any may be 0.
    pub rows: RowStrides,
    /// The step from key to key: 0 or 1.
    pub column: usize,
}

/// A KV cache, whose keys come before those of K.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Past {
    /// The most keys that it holds.
    pub capacity: usize,
    /// The layout of its keys.
    pub key: RowStrides,
    /// The layout of its values.
    pub value: RowStrides,
}

/// `softmax(scale * Q K^T + mask) V` for a batch of matrices.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Attention {
    /// The batch dimensions, heads included, padded with ones.
    pub batch: [usize; 4],
    /// Rows of Q and of the output.
    pub queries: usize,
    /// Rows of K and of V.
    pub keys: usize,
    /// Columns of Q and of K.
    pub depth: usize,
    /// Columns of V and of the output.
    pub value_depth: usize,
    /// The factor of the scores.
    pub scale: f32,
    /// If it is positive, the bound that tanh squeezes the scaled scores under.
    pub softcap: f32,
    /// How many keys behind its own position a query sees, if not all.
    pub behind: Option<usize>,
    /// Likewise ahead of it. Causal attention has 0.
    pub ahead: Option<usize>,
    /// The cache.
    pub past: Past,
    /// The layout of Q.
    pub query: RowStrides,
    /// The layout of K.
    pub key: RowStrides,
    /// The layout of V.
    pub value: RowStrides,
    /// The layout of the output, whose rows must not overlap.
    pub output: RowStrides,
    /// The layout of the mask, if there is one.
    pub mask: Option<MaskStrides>,
    /// Whether a row whose scores are all minus infinity gives zeros, and not NaN.
    pub zero_masked_rows: bool,
    /// Whether a row with a score that is NaN or infinity has weights of zero, and not of NaN.
    pub zero_nan_rows: bool,
    /// At [`Precision::BF16`] its products may round their operands. The softmax is always in floats.
    pub precision: Precision,
}

/// What [`Attention`] reads.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttentionInputs<'a> {
    /// Q.
    pub query: &'a [f32],
    /// K.
    pub key: &'a [f32],
    /// V.
    pub value: &'a [f32],
    /// The mask; ignored if the descriptor has none.
    pub mask: &'a [f32],
    /// The keys of the cache.
    pub past_key: &'a [f32],
    /// Its values.
    pub past_value: &'a [f32],
    /// For each sequence along the first batch dimension, or for all: the keys that the cache holds,
    /// how many of those and the new ones count, and the position of the first query among them.
    /// Without any, the cache is empty and all of K counts.
    pub spans: &'a [[i64; 3]],
    /// If there are any, a score for each matrix in turn, which has a weight but no value.
    pub sinks: &'a [f32],
}

impl Attention {
    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, isa: Isa, threads: usize) -> usize {
        match self.queries < TILED_FROM {
            true => row::scratch_len(self),
            false => Exec::slots_len(tiled::scratch_len(self, Arithmetic::new(isa, self)), threads),
        }
    }

    /// The precision that its products run at, if they use a unit for bfloat16.
    pub fn arithmetic(&self, isa: Isa) -> Option<Precision> {
        Arithmetic::new(isa, self).uses_unit().then_some(self.precision)
    }

    /// Fills the rows of `output`.
    pub fn run(&self, isa: Isa, exec: &mut Exec, inputs: AttentionInputs, output: &mut [f32]) {
        let keys = self.check(inputs, output);
        if self.value_depth == 0 || self.queries == 0 || self.matrices() == 0 {
            return;
        }
        let output = Disjoint::new(output);
        if self.queries < TILED_FROM {
            return row::attend(isa, exec, self, inputs, output);
        }
        let group_len = self.group_len();
        let per_matrix = self.queries.div_ceil(group_len);
        let groups = self.matrices() * per_matrix;
        let per_task = self.per_task(group_len.saturating_mul(keys));
        let arithmetic = Arithmetic::new(isa, self);
        let slot_len = tiled::scratch_len(self, arithmetic);
        exec.for_each(groups.div_ceil(per_task), slot_len, |task, scratch| {
            let _mode = FloatMode::FLUSHING.enter();
            for index in task * per_task..groups.min((task + 1) * per_task) {
                let first = index % per_matrix * group_len;
                let queries = first..self.queries.min(first + group_len);
                let group = Group::new(self, index / per_matrix, queries, inputs, output);
                tiled::attend(arithmetic, &group, scratch);
            }
        });
    }

    fn matrices(&self) -> usize {
        axes::element_count(self.batch)
    }

    /// The most keys that a query can see.
    fn most_keys(&self) -> usize {
        self.past.capacity + self.keys
    }

    /// How many pieces of work make a task, if each has so many scores.
    fn per_task(&self, scores: usize) -> usize {
        TASK_WORK.div_ceil(scores.saturating_mul(self.depth + self.value_depth).max(1))
    }

    fn group_len(&self) -> usize {
        let splits = ENOUGH_TASKS.div_ceil(self.matrices().max(1));
        let limit = self.queries.div_ceil(splits).clamp(GROUP / 4, GROUP);
        even_block(self.queries, limit).next_multiple_of(16).min(self.queries).max(1)
    }

    /// Panics unless the operands fit. It gives the most keys that count in any sequence.
    fn check(&self, inputs: AttentionInputs, output: &[f32]) -> usize {
        let (AttentionInputs { spans, .. }, Past { capacity, key, value }) = (inputs, self.past);
        assert!(spans.len() <= 1 || spans.len() == self.batch[0], "{} spans", spans.len());
        let length = |&[held, total, _]: &[i64; 3]| {
            let fits = (0..=capacity as i64).contains(&held)
                && (0..=held + self.keys as i64).contains(&total);
            assert!(fits, "a span of {total} keys, of which the cache holds {held}");
            total as usize
        };
        let keys = spans.iter().map(length).max().unwrap_or(self.keys);
        let mask = self.mask.map(|mask| {
            assert!(mask.column <= 1, "a mask with a column stride of {}", mask.column);
            let columns = if mask.column == 0 { keys.min(1) } else { keys };
            ("mask", inputs.mask, self.nest(mask.rows, self.queries, columns))
        });
        let written = self.nest(self.output, self.queries, self.value_depth);
        let operands = [
            ("query", inputs.query, self.nest(self.query, self.queries, self.depth)),
            ("key", inputs.key, self.nest(self.key, self.keys, self.depth)),
            ("value", inputs.value, self.nest(self.value, self.keys, self.value_depth)),
            ("past key", inputs.past_key, self.nest(key, capacity, self.depth)),
            ("past value", inputs.past_value, self.nest(value, capacity, self.value_depth)),
            ("output", output, written),
        ];
        for (name, values, nest) in operands.into_iter().chain(mask) {
            let reach = axes::reach(&nest, 0, 0);
            assert!(values.len() >= reach, "a {name} of {} elements for {reach}", values.len());
        }
        assert!(axes::visits_once(&written, 0), "output rows overlap: {:?}", self.output);
        keys
    }

    fn nest(&self, strides: RowStrides, rows: usize, columns: usize) -> [Axis<1>; 6] {
        std::array::from_fn(|index| {
            let (len, stride) = match index {
                4 => (rows, strides.row),
                5 => (columns, 1),
                _ => (self.batch[index], strides.batch[index]),
            };
            Axis { len, strides: [isize::try_from(stride).expect("a stride fits a slice")] }
        })
    }
}
