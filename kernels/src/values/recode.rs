//! Takes values from one form to another, with an epilogue on the way.

use super::{Place, Target, Values};
use crate::exec::pieces_per_task;
use crate::{Epilogue, Exec, Isa};

/// The rows and the columns that are widened at a time.
const BLOCK: [usize; 2] = [16, 256];

/// `out = epilogue(input)`, for a dense input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recode {
    /// Rows of the input.
    pub rows: usize,
    /// Columns of the input.
    pub columns: usize,
    /// Elements between the rows of the output, which are left as they are. They rule out a residual.
    pub gap: usize,
}

impl Recode {
    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, threads: usize) -> usize {
        Exec::slots_len(BLOCK[0] * BLOCK[1], threads)
    }

    /// Fills the rows of `out`.
    pub fn run(&self, isa: Isa, exec: &mut Exec, input: Values, epilogue: Epilogue, out: Target) {
        let Self { rows, columns, gap } = *self;
        assert_eq!(Some(input.len()), rows.checked_mul(columns), "length of the input");
        epilogue.check_with_gaps(out.len(), [rows, columns], gap);
        let (out, across) = (out.share(), columns.div_ceil(BLOCK[1]));
        let blocks = rows.div_ceil(BLOCK[0]) * across;
        let per_task = pieces_per_task(rows.min(BLOCK[0]) * columns.min(BLOCK[1]));
        exec.for_each(blocks.div_ceil(per_task), BLOCK[0] * BLOCK[1], |task, floats| {
            for block in task * per_task..blocks.min((task + 1) * per_task) {
                let (row, column) = (block / across * BLOCK[0], block % across * BLOCK[1]);
                let place = |stride| Place {
                    start: row * stride + column,
                    stride,
                    rows: BLOCK[0].min(rows - row),
                    columns: BLOCK[1].min(columns - column),
                };
                input.widen(isa, place(columns), floats, BLOCK[1]);
                let epilogue = epilogue.at_column(column);
                // SAFETY: each block belongs to one task.
                unsafe { epilogue.finish(isa, (floats, BLOCK[1]), place(columns + gap), out) };
            }
        });
    }
}
