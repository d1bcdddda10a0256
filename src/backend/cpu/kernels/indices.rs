//! The indices of a gather or a scatter.

use bytemuck::cast_slice;
use odla_kernels::vectorized;

use crate::error::Result;
use crate::tensor::DType;
use crate::tensor::shape::resolve_index;

/// Rows of indices, all of which are in range.
#[derive(Clone, Copy)]
pub struct Indices<'a> {
    dtype: DType,
    bytes: &'a [u8],
    /// The same, if they are of the usual type.
    longs: &'a [i64],
    /// Whether those are the positions themselves.
    is_plain: bool,
    /// The size that each index of a row addresses.
    sizes: &'a [usize],
}

impl<'a> Indices<'a> {
    /// Refuses the first index that is out of range, so that no thread meets one later.
    pub fn check(dtype: DType, bytes: &'a [u8], sizes: &'a [usize]) -> Result<Self> {
        let longs = if dtype == DType::I64 { cast_slice(bytes) } else { &[][..] };
        // Without an early exit, this look at the usual case uses vectors.
        let signs = match *sizes {
            [size] => vectorized!(signs_of(longs, 1, size)),
            _ => (0..sizes.len().min(longs.len()))
                .fold(0, |all, at| all | signs_of(&longs[at..], sizes.len(), sizes[at])),
        };
        let are_within = !longs.is_empty() && signs >= 0;
        let indices = Self { dtype, bytes, longs, is_plain: are_within && sizes.len() == 1, sizes };
        if !are_within {
            for (at, &size) in (0..bytes.len() / dtype.size()).zip(sizes.iter().cycle()) {
                resolve_index(indices.get(at), size)?;
            }
        }
        Ok(indices)
    }

    #[inline(always)]
    fn get(&self, at: usize) -> i64 {
        self.longs.get(at).copied().unwrap_or_else(|| self.dtype.read(self.bytes, at).to_i64())
    }

    /// The positions that the rows from `first` on point to, if they need no working out.
    pub fn plain(&self, first: usize) -> Option<&'a [i64]> {
        self.is_plain.then(|| &self.longs[first..])
    }

    /// The row-major position that a row points to.
    #[inline(always)]
    pub fn position(&self, row: usize) -> usize {
        let resolve = |at, size: usize| match self.get(at) {
            index @ ..0 => size.wrapping_add_signed(index as isize),
            index => index as usize,
        };
        match *self.sizes {
            [size] => resolve(row, size),
            [height, width] => resolve(2 * row, height) * width + resolve(2 * row + 1, width),
            _ => (0..self.sizes.len()).fold(0, |position, at| {
                position * self.sizes[at] + resolve(row * self.sizes.len() + at, self.sizes[at])
            }),
        }
    }
}

/// It is negative unless every `step`th of `indices` is from 0 to below `size`.
#[inline(always)]
fn signs_of(indices: &[i64], step: usize, size: usize) -> i64 {
    let mut signs = 0;
    for at in 0..indices.len().div_ceil(step) {
        signs |= indices[at * step] | (size as i64 - 1).wrapping_sub(indices[at * step]);
    }
    signs
}
