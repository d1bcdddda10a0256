//! The geometry that convolutions and pools share: a window that slides over an image.
//!
//! Images are channels-last, [batch, spatial.., channels], which is the layout of the kernels. The
//! builder transposes others, and a pass cancels the transpositions between layers.

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};
use crate::graph::{Dim, Dims, ValueType};
use crate::tensor::Shape;
use crate::tensor::shape::for_each_index;

/// The zeros around an image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Padding {
    /// So many in front of and behind each spatial axis.
    Explicit {
        /// In front.
        front: Shape,
        /// Behind.
        back: Shape,
    },
    /// Enough that the output size is the input size over the stride, rounded up.
    Same {
        /// Whether an odd one goes in front.
        extra_in_front: bool,
    },
}

/// How a window slides. Each list has one entry for each spatial axis.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// The distance between windows.
    pub strides: Shape,
    /// The distance between the taps of one window.
    pub dilations: Shape,
    /// The padding.
    pub padding: Padding,
    /// Whether a last window may overhang the padding, as long as it starts before it.
    pub ceil: bool,
}

/// A [`Window`] along one axis of known size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sweep {
    /// The size of the image.
    pub input: usize,
    /// The number of taps.
    pub taps: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// The padding in front.
    pub front: usize,
    /// The padding behind.
    pub back: usize,
    /// The number of windows.
    pub output: usize,
}

/// No stride, dilation, padding or window size is larger, so their products cannot overflow.
const LIMIT: usize = i32::MAX as usize;

impl Window {
    /// Strides and dilations of 1, and no padding.
    pub fn dense(rank: usize) -> Self {
        let (zeros, ones) = (Shape::from_elem(0, rank), Shape::from_elem(1, rank));
        let padding = Padding::Explicit { front: zeros.clone(), back: zeros };
        Self { strides: ones.clone(), dilations: ones, padding, ceil: false }
    }

    /// Refuses a list that has not `rank` entries from `least` up to a generous limit.
    pub(super) fn check_list(what: &str, list: &[usize], rank: usize, least: usize) -> Result<()> {
        ensure!(list.len() == rank, "expected {rank} {what}, found {list:?}");
        let sane = list.iter().all(|entry| (least..=LIMIT).contains(entry));
        ensure!(sane, "{what} must be from {least} to {LIMIT}, found {list:?}");
        Ok(())
    }

    /// The type of the result of sliding a window of size `taps` over the image `x`.
    pub fn result(&self, x: &ValueType, taps: &[Dim], channels: Dim) -> Result<ValueType> {
        let rank = taps.len();
        x.expect_rank(rank + 2, "the image")?;
        Self::check_list("strides", &self.strides, rank, 1)?;
        Self::check_list("dilations", &self.dilations, rank, 1)?;
        if let Padding::Explicit { front, back } = &self.padding {
            Self::check_list("front paddings", front, rank, 0)?;
            Self::check_list("back paddings", back, rank, 0)?;
        }
        let mut dims = Dims::from_elem(x.dims[0], 1);
        for (axis, taps) in taps.iter().enumerate() {
            Self::check_list("window sizes", &[taps.known().unwrap_or(1)], 1, 1)?;
            dims.push(match (x.dims[axis + 1].known(), taps.known()) {
                (Some(input), Some(taps)) => self.sweep(axis, input, taps)?.output.into(),
                (None, Some(taps)) if self.keeps_size(axis, taps) => x.dims[axis + 1],
                _ => Dim::UNKNOWN,
            });
        }
        dims.push(channels);
        Ok(ValueType::new(x.dtype, dims))
    }

    fn keeps_size(&self, axis: usize, taps: usize) -> bool {
        self.strides[axis] == 1 && self.sweep(axis, 1, taps).is_ok_and(|sweep| sweep.output == 1)
    }

    fn sweep(&self, axis: usize, input: usize, taps: usize) -> Result<Sweep> {
        Self::check_list("window sizes", &[taps], 1, 1)?;
        let (stride, dilation) = (self.strides[axis], self.dilations[axis]);
        let extent = (taps - 1) * dilation + 1;
        let (front, back) = match &self.padding {
            Padding::Explicit { front, back } => (front[axis], back[axis]),
            Padding::Same { extra_in_front } => {
                ensure!(input > 0, "the image has no pixels");
                let last = (input - 1) / stride * stride;
                let total = (last + extent).saturating_sub(input);
                let front = (total + usize::from(*extra_in_front)) / 2;
                (front, total - front)
            }
        };
        let padded = front + input + back;
        let reach = if self.ceil { padded + stride - 1 } else { padded };
        ensure!(extent <= reach, "a window of {extent} does not fit a padded size of {padded}");
        let mut output = (reach - extent) / stride + 1;
        if self.ceil && (output - 1) * stride >= front + input {
            output -= 1;
        }
        Ok(Sweep { input, taps, stride, dilation, front, back, output })
    }

    /// The sweep along each spatial axis of an image of shape `image`.
    pub fn sweeps(&self, image: &[usize], taps: &[usize]) -> Result<Vec<Sweep>> {
        (0..taps.len()).map(|axis| self.sweep(axis, image[axis + 1], taps[axis])).collect()
    }
}

impl Sweep {
    /// Where a tap of a window falls, counted from the start of the padding.
    pub fn padded_position(self, window: usize, tap: usize) -> usize {
        window * self.stride + tap * self.dilation
    }

    /// How many taps of a window fall before `end`, which counts from the start of the padding.
    pub fn taps_before(self, window: usize, end: usize) -> usize {
        end.saturating_sub(window * self.stride).div_ceil(self.dilation).min(self.taps)
    }

    /// Calls `visit(tap, pixel)` for the taps of one window that fall inside the image. Both are
    /// row-major positions, in the window and in the image.
    pub fn for_each_tap(sweeps: &[Self], window: &[usize], mut visit: impl FnMut(usize, usize)) {
        let inside = |(sweep, &window): (&Self, &usize)| {
            let first = sweep.taps_before(window, sweep.front);
            (first, sweep.taps_before(window, sweep.front + sweep.input) - first)
        };
        let (firsts, counts): (Shape, Shape) = sweeps.iter().zip(window).map(inside).unzip();
        let visited = for_each_index(&counts, |steps| {
            let (mut at, mut pixel) = (0_usize, 0);
            for (axis, sweep) in sweeps.iter().enumerate() {
                let tap = firsts[axis] + steps[axis];
                // Only the window of a pool can be so large that this wraps, and it has no weights.
                at = at.wrapping_mul(sweep.taps).wrapping_add(tap);
                pixel =
                    pixel * sweep.input + sweep.padded_position(window[axis], tap) - sweep.front;
            }
            visit(at, pixel);
            Ok(())
        });
        debug_assert!(visited.is_ok());
    }
}
