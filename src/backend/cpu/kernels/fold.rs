//! Running totals along an axis, and the reductions that have no vector kernel.

use std::array::from_fn;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use odla_kernels::Exec;

use super::for_each_run;
use crate::backend::cpu::Kernel;
use crate::error::Result;
use crate::graph::primitive::Reduction;
use crate::tensor::DType;

/// Lines that are folded side by side.
const LANES: usize = 64;
/// The same for lines whose own elements are adjacent, to hide the latency of each step.
const CHAINS: usize = 8;
/// Elements that are worth a task of their own.
const TASK_ELEMENTS: usize = 16 << 10;

/// Which totals a [`Fold`] writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Totals {
    /// The last of each line.
    Last,
    /// One for each element.
    Running {
        /// Whether each leaves out its own element.
        exclusive: bool,
        /// Whether they run from the end.
        reverse: bool,
    },
}

/// Folds each line of an operand of [outer, size, inner], which is not empty.
#[derive(Debug)]
pub struct Fold {
    reduction: Reduction,
    totals: Totals,
    size: usize,
    inner: usize,
    run: Run,
}

type Run = fn(&Fold, &mut Exec, &[u8], &mut [u8]);

/// The [`Run`] that takes each element into a total that begins as `$start`.
macro_rules! run {
    ($start:expr, |$total:ident, $x:ident: $element:ty| $next:expr) => {
        |fold, exec, x, out| {
            let next = |$total, $x: $element| $next;
            fold.lines(exec, cast_slice(x), cast_slice_mut(out), ($start, next), |n| n as $element);
        }
    };
}

macro_rules! of_integers {
    ($reduction:expr, $integer:ty) => {
        match $reduction {
            Reduction::Sum => run!(0, |total, x: $integer| x.wrapping_add(total)),
            Reduction::Product => run!(1, |total, x: $integer| x.wrapping_mul(total)),
            Reduction::Max => run!(<$integer>::MIN, |total, x: $integer| x.max(total)),
            Reduction::Min => run!(<$integer>::MAX, |total, x: $integer| x.min(total)),
            Reduction::Mean => return None,
        }
    };
}

impl Fold {
    /// The kernel for lines of this size and inner size, if the type and the reduction are common.
    pub fn new(
        dtype: DType,
        reduction: Reduction,
        totals: Totals,
        [size, inner]: [usize; 2],
    ) -> Option<Self> {
        let run: Run = match (dtype, reduction) {
            (DType::F32, Reduction::Sum) => run!(0.0, |total, x: f32| f64::from(x) + total),
            (DType::F32, Reduction::Product) => run!(1.0, |total, x: f32| f64::from(x) * total),
            (DType::F64, Reduction::Sum) => run!(0.0, |total, x: f64| x + total),
            (DType::F64, Reduction::Product) => run!(1.0, |total, x: f64| x * total),
            (DType::Bool, Reduction::Max) => run!(false, |total, x: u8| (x != 0) | total),
            (DType::Bool, Reduction::Min) => run!(true, |total, x: u8| (x != 0) & total),
            (DType::I32, _) => of_integers!(reduction, i32),
            (DType::I64, _) => of_integers!(reduction, i64),
            _ => return None,
        };
        Some(Self { reduction, totals, size, inner, run })
    }

    fn lines<T: Pod + Send + Sync, Total: Copy + Sync>(
        &self,
        exec: &mut Exec,
        x: &[T],
        out: &mut [T],
        (start, next): (Total, impl Fn(Total, T) -> Total + Sync),
        element: impl Fn(Total) -> T + Sync,
    ) {
        let Self { size, inner, .. } = *self;
        // The last total is written over all those before it.
        let (exclusive, reverse, pitch) = match self.totals {
            Totals::Last => (false, false, 0),
            Totals::Running { exclusive, reverse } => (exclusive, reverse, inner),
        };
        let steps = || (0..size).map(|step| if reverse { size - 1 - step } else { step });
        let advance = |total: &mut Total, x: T| {
            let before = std::mem::replace(total, next(*total, x));
            element(if exclusive { before } else { *total })
        };
        if (inner, pitch) == (1, 0) {
            let per_task = TASK_ELEMENTS.div_ceil(size).next_multiple_of(CHAINS);
            return exec.for_each_chunk(out, per_task, 0, |task, out, _| {
                for (out, x) in
                    out.chunks_mut(CHAINS).zip(x[task * per_task * size..].chunks(CHAINS * size))
                {
                    let lines: [_; CHAINS] =
                        from_fn(|line| &x[line.min(out.len() - 1) * size..][..size]);
                    let totals = match out.len() {
                        1 => [x[..size].iter().copied().fold(start, &next); CHAINS],
                        _ => (0..size).fold([start; CHAINS], |own, step| {
                            from_fn(|at| next(own[at], lines[at][step]))
                        }),
                    };
                    out.iter_mut().zip(totals).for_each(|(out, total)| *out = element(total));
                }
            });
        }
        for_each_run(exec, out, [1, (size - 1) * pitch + inner], |outer, _, out| {
            let x = &x[outer * size * inner..][..size * inner];
            if inner == 1 {
                let mut total = start;
                return steps().for_each(|step| out[step * pitch] = advance(&mut total, x[step]));
            }
            for first in (0..inner).step_by(LANES) {
                let totals = &mut [start; LANES][..LANES.min(inner - first)];
                for step in steps() {
                    let lanes = totals.iter_mut().zip(&x[step * inner + first..]);
                    for (out, (total, &x)) in out[step * pitch + first..].iter_mut().zip(lanes) {
                        *out = advance(total, x);
                    }
                }
            }
        });
    }
}

impl Kernel for Fold {
    fn name(&self) -> String {
        let kind = if self.totals == Totals::Last { "reduce" } else { "running" };
        format!("{kind} {:?}", self.reduction).to_lowercase()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        (self.run)(self, exec, inputs[0], outputs[0]);
        Ok(())
    }
}
