//! Scaled dot-product attention that never holds the whole score matrix.

mod products;
mod row;
mod tiled;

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

/// `softmax(scale * Q K^T + mask) V` for a batch of matrices.
#[derive(Clone, Copy, Debug, PartialEq)]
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
#[derive(Clone, Copy, Debug)]
pub struct AttentionInputs<'a> {
    /// Q.
    pub query: &'a [f32],
    /// K.
    pub key: &'a [f32],
    /// V.
    pub value: &'a [f32],
    /// The mask; ignored if the descriptor has none.
    pub mask: &'a [f32],
}

/// Consecutive queries of one matrix. Every slice starts at the first row that they use.
struct Group<'a> {
    shape: &'a Attention,
    queries: usize,
    inputs: AttentionInputs<'a>,
    output: Disjoint<'a, f32>,
    output_start: usize,
}

impl Attention {
    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, isa: Isa, threads: usize) -> usize {
        Exec::slots_len(self.slot_len(Arithmetic::new(isa, self)), threads)
    }

    /// The precision that its products run at, if they use a unit for bfloat16.
    pub fn arithmetic(&self, isa: Isa) -> Option<Precision> {
        Arithmetic::new(isa, self).uses_unit().then_some(self.precision)
    }

    /// Fills the rows of `output`.
    pub fn run(&self, isa: Isa, exec: &mut Exec, inputs: AttentionInputs, output: &mut [f32]) {
        self.check(inputs, output);
        if self.value_depth == 0 {
            return;
        }
        let group_len = self.group_len();
        let per_matrix = self.queries.div_ceil(group_len);
        let groups = axes::element_count(self.batch) * per_matrix;
        let work = group_len.saturating_mul(self.keys * (self.depth + self.value_depth));
        let per_task = TASK_WORK.div_ceil(work.max(1));
        let (output, arithmetic) = (Disjoint::new(output), Arithmetic::new(isa, self));
        exec.for_each(groups.div_ceil(per_task), self.slot_len(arithmetic), |task, scratch| {
            let _mode = FloatMode::FLUSHING.enter();
            for index in task * per_task..groups.min((task + 1) * per_task) {
                let first = index % per_matrix * group_len;
                let queries = group_len.min(self.queries - first);
                let group = self.group(index / per_matrix, first, queries, inputs, output);
                if self.queries < TILED_FROM {
                    row::attend(isa, &group, scratch);
                } else {
                    tiled::attend(arithmetic, &group, scratch);
                }
            }
        });
    }

    fn group_len(&self) -> usize {
        let splits = ENOUGH_TASKS.div_ceil(axes::element_count(self.batch).max(1));
        let limit = self.queries.div_ceil(splits).clamp(GROUP / 4, GROUP);
        even_block(self.queries, limit).next_multiple_of(16).min(self.queries).max(1)
    }

    fn slot_len(&self, arithmetic: Arithmetic) -> usize {
        if self.queries < TILED_FROM { self.keys } else { tiled::scratch_len(self, arithmetic) }
    }

    fn check(&self, inputs: AttentionInputs, output: &[f32]) {
        let mask = self.mask.map(|mask| {
            assert!(mask.column <= 1, "a mask with a column stride of {}", mask.column);
            let columns = if mask.column == 0 { self.keys.min(1) } else { self.keys };
            ("mask", inputs.mask, self.nest(mask.rows, self.queries, columns))
        });
        let written = self.nest(self.output, self.queries, self.value_depth);
        let operands = [
            ("query", inputs.query, self.nest(self.query, self.queries, self.depth)),
            ("key", inputs.key, self.nest(self.key, self.keys, self.depth)),
            ("value", inputs.value, self.nest(self.value, self.keys, self.value_depth)),
            ("output", output, written),
        ];
        for (name, values, nest) in operands.into_iter().chain(mask) {
            let reach = axes::reach(&nest, 0, 0);
            assert!(values.len() >= reach, "a {name} of {} elements for {reach}", values.len());
        }
        assert!(axes::visits_once(&written, 0), "output rows overlap: {:?}", self.output);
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

    fn group<'a>(
        &'a self,
        matrix: usize,
        first: usize,
        queries: usize,
        inputs: AttentionInputs<'a>,
        output: Disjoint<'a, f32>,
    ) -> Group<'a> {
        let mask = self.mask.map(|mask| mask.rows).unwrap_or_default();
        let layouts = [self.query, self.key, self.value, mask, self.output];
        let batch: [_; 4] = std::array::from_fn(|index| Axis {
            len: self.batch[index],
            strides: layouts.map(|layout| layout.batch[index] as isize),
        });
        let [q, k, v, m, o] = axes::offsets(&batch, matrix).map(|offset| offset as usize);
        let inputs = AttentionInputs {
            query: tail(inputs.query, q + first * self.query.row),
            key: tail(inputs.key, k),
            value: tail(inputs.value, v),
            mask: tail(inputs.mask, m + first * mask.row),
        };
        Group { shape: self, queries, inputs, output, output_start: o + first * self.output.row }
    }
}

impl Group<'_> {
    /// Has `fill` write the output row of one of the group's queries. It is given the factor that
    /// turns a weighted sum of values into their weighted mean.
    #[inline(always)]
    fn write_row(&self, query: usize, total_weight: f32, fill: impl FnOnce(f32, &mut [f32])) {
        assert!(query < self.queries);
        let (shape, start) = (self.shape, self.output_start + query * self.shape.output.row);
        // SAFETY: output rows do not overlap, and each belongs to one group, which one task runs.
        let row = unsafe { self.output.slice(start..start + shape.value_depth) };
        if total_weight.is_nan() && shape.zero_nan_rows {
            return self.weigh_by_zeros(row);
        }
        let gives_zeros = total_weight == 0.0 && (shape.zero_masked_rows || shape.keys == 0);
        fill(if gives_zeros { 0.0 } else { total_weight.recip() }, row);
    }

    /// The sum of the values with weights of zero, which is zero only where they are all finite.
    #[cold]
    fn weigh_by_zeros(&self, row: &mut [f32]) {
        row.fill(0.0);
        for key in 0..self.shape.keys {
            let values = &self.inputs.value[key * self.shape.value.row..];
            row.iter_mut().zip(values).for_each(|(sum, value)| *sum += 0.0 * value);
        }
    }
}

/// The values from `start` on. An operand without rows or columns may have none.
#[inline(always)]
fn tail(values: &[f32], start: usize) -> &[f32] {
    values.get(start..).unwrap_or(&[])
}
