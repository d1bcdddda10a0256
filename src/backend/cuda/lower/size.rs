//! Sizes, which a kernel is either compiled for or given as arguments.

use std::ops::Range;

/// The number of elements along some axes.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub count: usize,
    /// If other runs may have another, the factor that all share.
    pub common: Option<usize>,
}

impl Size {
    pub fn fixed(count: usize) -> Self {
        Self { count, common: None }
    }

    /// That of some axes of a shape, with a bit in `open` for each that is.
    pub fn along(shape: &[usize], open: u32, axes: Range<usize>) -> Self {
        let of = |axis: usize| Self {
            count: shape[axis],
            common: (open.unbounded_shr(axis as u32) & 1 == 1).then_some(1),
        };
        axes.map(of).fold(Self::fixed(1), Self::times)
    }

    pub fn is_open(self) -> bool {
        self.common.is_some()
    }

    /// The size to fit a kernel to. Open sizes fall into a few classes, which share their kernels.
    pub fn typical(self) -> usize {
        let Some(common) = self.common else { return self.count };
        // That of one image, or else of a short sequence.
        let least = if common >= 32 { common } else { 128 };
        let mut classes = std::iter::successors(Some(8 * least), |size| Some(4 * size));
        if self.count <= 4 * least {
            least
        } else {
            classes.find(|size| self.count <= 2 * size).unwrap_or(least)
        }
    }

    /// How many neighbours a thread takes: up to `most`, and evenly in every run.
    pub fn width(self, most: usize) -> usize {
        most.min(1 << self.common.unwrap_or(self.count).trailing_zeros().min(3))
    }

    pub fn times(self, other: Self) -> Self {
        let common = |size: Self| size.common.unwrap_or(size.count);
        let is_open = self.is_open() || other.is_open();
        Self {
            count: self.count * other.count,
            common: is_open.then(|| common(self) * common(other)),
        }
    }
}
