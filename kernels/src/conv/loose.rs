//! Convolutions whose weights change from run to run, and are packed into the scratch each time.

use super::geometry::{Convolution, Filter, Geometry};
use super::{Algorithm, winograd};
use crate::exec::LINE;
use crate::matmul::tile::panel_width;
use crate::{Disjoint, Epilogue, Exec, Isa, Target, Values};

/// A convolution with weights that lie in any order, such as flipped or transposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LooseConvolution {
    /// The instruction set to run on.
    pub isa: Isa,
    /// The sizes of the weights, none of which is 0.
    pub filter: Filter,
    /// The images and their padding.
    pub images: Convolution,
    /// The position of the first weight.
    pub offset: usize,
    /// The steps along the output channels, the input channels, the height and the width.
    pub strides: [isize; 4],
}

impl LooseConvolution {
    /// How it is computed.
    pub fn algorithm(&self) -> Algorithm {
        Algorithm::usual(self.isa, &self.filter, Some(&self.images))
    }

    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, threads: usize) -> usize {
        let (Self { isa, ref filter, .. }, algorithm) = (*self, self.algorithm());
        let running = algorithm.scratch_len(isa, &Geometry::new(filter, &self.images), threads);
        running.saturating_add(algorithm.packed_len(isa, filter) + LINE)
    }

    /// Computes `out = epilogue(input * weights)`.
    pub fn run(
        &self,
        exec: &mut Exec,
        [input, weights]: [&[f32]; 2],
        epilogue: Epilogue,
        out: &mut [f32],
    ) {
        let (Self { isa, ref filter, .. }, algorithm) = (*self, self.algorithm());
        let geometry = &Geometry::new(filter, &self.images);
        geometry.check(input.len(), epilogue, out.len());
        if out.is_empty() {
            return;
        }
        let skip = exec.scratch.as_ptr().align_offset(LINE * size_of::<f32>()).min(LINE);
        let (packed, scratch) =
            exec.scratch[skip..].split_at_mut(algorithm.packed_len(isa, filter));
        let (exec, input, out) =
            (&mut Exec { team: exec.team, scratch }, Values::of(input), Target::of(out));
        self.pack(exec, weights, packed);
        // SAFETY: the lengths were checked above, and the weights were packed for the algorithm.
        unsafe { algorithm.run(exec, isa, geometry, (input, packed), epilogue, out) };
    }

    /// Every algorithm keeps a few output channels side by side, in a panel of their own.
    fn pack(&self, exec: &Exec, weights: &[f32], packed: &mut [f32]) {
        let (Self { isa, ref filter, .. }, algorithm) = (*self, self.algorithm());
        let (columns, width) = match algorithm {
            Algorithm::Depthwise => (filter.out_channels, isa.lanes()),
            _ => (filter.group_outputs(), panel_width(isa)),
        };
        let (per_group, packed) = (columns.div_ceil(width), Disjoint::new(packed));
        let ([height, taps_across], inputs) = (filter.kernel, filter.group_inputs());
        let dense = [inputs * filter.taps(), filter.taps(), taps_across, 1].map(|n| n as isize);
        exec.team.for_each(filter.out_channels / columns * per_group, |panel, _| {
            let column = panel % per_group * width;
            let (first, count) =
                (panel / per_group * columns + column, width.min(columns - column));
            let index = |input, tap| algorithm.index(isa, filter, [first, input, tap]);
            let (start, stride) = (index(0, 0), count.next_multiple_of(isa.lanes()));
            // SAFETY: panels do not overlap, and each belongs to one task.
            let to = unsafe { packed.slice(start..start + stride * inputs * filter.taps()) };
            if algorithm == Algorithm::Winograd && self.strides == dense {
                let (layout, weights) = (winograd::layout(isa, filter), &weights[self.offset..]);
                return winograd::pack_panel(layout, weights, panel / per_group, column, to);
            }
            if count < stride {
                to.fill(0.0);
            }
            let steps = [index(1, 0), index(0, taps_across), index(0, 1)].map(|at| at - start);
            let [across, ref along @ ..] = self.strides;
            let corner = self.offset as isize + first as isize * across;
            for input in 0..inputs {
                for y in 0..height {
                    for x in 0..taps_across {
                        let row =
                            &mut to[input * steps[0] + y * steps[1] + x * steps[2]..][..count];
                        let from = input as isize * along[0]
                            + y as isize * along[1]
                            + x as isize * along[2];
                        gather(weights, corner + from, across, row);
                    }
                }
            }
        });
    }
}

/// Fills `row`, which is not empty, with every `step`-th value from `first` on.
#[inline(always)]
fn gather(values: &[f32], first: isize, step: isize, row: &mut [f32]) {
    let last = step.saturating_mul(row.len() as isize - 1).saturating_add(first);
    assert!((first as usize).max(last as usize) < values.len(), "a weight is out of bounds");
    for (at, value) in row.iter_mut().enumerate() {
        // SAFETY: the position lies between the first and the last.
        *value = unsafe { *values.as_ptr().offset(first + at as isize * step) };
    }
}
