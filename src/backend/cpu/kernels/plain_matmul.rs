//! Matrix products of wide integers, and of a few rows of float64.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use odla_kernels::{Exec, vectorized};

use crate::backend::cpu::Kernel;
use crate::error::Result;
use crate::tensor::DType;

/// Multiply-adds that make a task worth handing out.
const TASK_WORK: usize = 1 << 15;

/// Reads dense operands of [stacks, rows, depth] and [stacks, depth, columns], which are not empty.
/// It adds in the order of the reference evaluator, and integers wrap.
#[derive(Debug)]
pub struct PlainMatMul {
    sizes: [usize; 4],
    run: Run,
}

type Run = fn(&PlainMatMul, &mut Exec, [&[u8]; 2], &mut [u8]);

impl PlainMatMul {
    /// The kernel for `[stacks, rows, depth, columns]`, if there is one for the type.
    pub fn new(dtype: DType, sizes: [usize; 4]) -> Option<Self> {
        macro_rules! run {
            ($add:expr) => {
                |kernel, exec, operands, out| kernel.multiply(exec, operands, out, $add)
            };
        }
        let run: Run = match dtype {
            DType::F64 => run!(|sum: f64, a, b| sum + a * b),
            DType::I32 | DType::U32 => run!(|sum: u32, a, b| sum.wrapping_add(a.wrapping_mul(b))),
            DType::I64 | DType::U64 => run!(|sum: u64, a, b| sum.wrapping_add(a.wrapping_mul(b))),
            _ => return None,
        };
        Some(Self { sizes, run })
    }

    fn multiply<T: Pod + Send + Sync>(
        &self,
        exec: &mut Exec,
        operands: [&[u8]; 2],
        out: &mut [u8],
        add_product: impl Fn(T, T, T) -> T + Sync,
    ) {
        let ([_, rows, depth, columns], [left, right]) =
            (self.sizes, operands.map(cast_slice::<_, T>));
        let per_task = TASK_WORK.div_ceil(depth * columns);
        exec.for_each_chunk(
            cast_slice_mut(out),
            per_task * columns,
            0,
            |task, out: &mut [T], _| {
                out.fill(T::zeroed());
                for (sums, row) in out.chunks_exact_mut(columns).zip(task * per_task..) {
                    let lines = right[row / rows * depth * columns..].chunks_exact(columns);
                    vectorized!(for (&a, line) in left[row * depth..][..depth].iter().zip(lines) {
                        for (sum, &b) in sums.iter_mut().zip(line) {
                            *sum = add_product(*sum, a, b);
                        }
                    });
                }
            },
        );
    }
}

impl Kernel for PlainMatMul {
    fn name(&self) -> String {
        "plain matmul".into()
    }

    fn flops(&self) -> usize {
        self.sizes.into_iter().fold(2, usize::saturating_mul)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        (self.run)(self, exec, [inputs[0], inputs[1]], outputs[0]);
        Ok(())
    }
}
