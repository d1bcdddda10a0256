//! Weighted sums of the neighbours along one axis, which is how images are resized.

use odla_kernels::Exec;

use super::{floats, floats_mut, for_each_run};
use crate::backend::cpu::Kernel;
use crate::error::Result;

/// Reads floats of [outer, size, inner], and writes [outer, rows, inner]. Nothing is empty.
#[derive(Debug)]
pub struct Blend {
    /// The size.
    pub size: usize,
    /// The inner size.
    pub inner: usize,
    /// The terms of the sum, at least two. Each has a position and a weight for every row.
    pub terms: Vec<Vec<(usize, f32)>>,
}

impl Blend {
    /// Always inlined, so that an `inner` which is a constant leaves no loop.
    #[inline(always)]
    fn sum(&self, inner: usize, slab: &[f32], first_row: usize, out: &mut [f32]) {
        let neighbour = |&(position, weight)| (&slab[position * inner..][..inner], weight);
        let term = |index: usize| self.terms[index][first_row..].iter().map(neighbour);
        for (out, ((a, of_a), (b, of_b))) in out.chunks_exact_mut(inner).zip(term(0).zip(term(1))) {
            for (out, (a, b)) in out.iter_mut().zip(a.iter().zip(b)) {
                *out = a * of_a + b * of_b;
            }
        }
        for index in 2..self.terms.len() {
            for (out, (values, weight)) in out.chunks_exact_mut(inner).zip(term(index)) {
                out.iter_mut().zip(values).for_each(|(out, value)| *out += value * weight);
            }
        }
    }
}

impl Kernel for Blend {
    fn name(&self) -> String {
        "blend".into()
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (x, sizes) = (floats(inputs[0]), [self.terms[0].len(), self.inner]);
        for_each_run(exec, floats_mut(outputs[0]), sizes, |outer, first_row, out| {
            let slab = &x[outer * self.size * self.inner..];
            match self.inner {
                1 => self.sum(1, slab, first_row, out),
                inner => self.sum(inner, slab, first_row, out),
            }
        });
        Ok(())
    }
}
