//! The indices of a gather or a scatter.

use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::cast_slice;
use odla_kernels::{Exec, vectorized};

use super::for_each_run;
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
        let indices = Self { dtype, bytes, longs, sizes };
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

    /// The row-major position that a row points to.
    #[inline(always)]
    pub fn position(&self, row: usize) -> usize {
        let first = row * self.sizes.len();
        flat((first..).map(|at| self.get(at)), self.sizes)
    }
}

/// A kernel that checks positions as it uses them.
pub trait Visitor {
    /// Is given the row-major positions from each row of indices on, and says whether all were in range.
    fn visit<P: Iterator<Item = usize>>(&mut self, positions: impl Fn(usize) -> P + Sync) -> bool;
}

/// One run of such a kernel.
pub struct Running<'a, 'b, K> {
    pub kernel: &'a K,
    pub exec: &'a mut Exec<'b>,
    pub inputs: &'a [&'a [u8]],
    pub out: &'a mut [u8],
}

impl<K> Running<'_, '_, K> {
    /// Writes the result by [`for_each_run`], and says whether `body` completed every run.
    pub fn all_runs(
        &mut self,
        sizes: [usize; 2],
        body: impl Fn(usize, usize, &mut [u8]) -> Option<()> + Sync,
    ) -> bool {
        let is_whole = AtomicBool::new(true);
        for_each_run(self.exec, self.out, sizes, |outer, first, run| {
            if body(outer, first, run).is_none() {
                is_whole.store(false, Ordering::Relaxed);
            }
        });
        is_whole.into_inner()
    }
}

/// Has `visitor` go over some indices, in one pass if they are of a usual type.
pub fn visit(dtype: DType, bytes: &[u8], sizes: &[usize], mut visitor: impl Visitor) -> Result<()> {
    let is_done = match (dtype, sizes) {
        (DType::I64, &[size]) => {
            let all: &[i64] = cast_slice(bytes);
            visitor.visit(move |row| all[row..].iter().map(move |&at| resolve(at, size)))
        }
        (DType::I32, &[size]) => {
            let all: &[i32] = cast_slice(bytes);
            visitor.visit(move |row| all[row..].iter().map(move |&at| resolve(at.into(), size)))
        }
        (DType::I64, [_, _, ..]) => visitor.visit(|row| {
            let rows = cast_slice(bytes)[row * sizes.len()..].chunks_exact(sizes.len());
            rows.map(|row| flat(row.iter().copied(), sizes))
        }),
        _ => false,
    };
    if !is_done {
        let indices = Indices::check(dtype, bytes, sizes)?;
        visitor.visit(|first| (first..).map(|row| indices.position(row)));
    }
    Ok(())
}

/// An index from the start. It is `size` or more if it is out of range.
#[inline(always)]
fn resolve(index: i64, size: usize) -> usize {
    if index < 0 {
        // A branch keeps this out of the way from each index to its address.
        std::hint::cold_path();
        return std::hint::black_box(size).wrapping_add_signed(index as isize);
    }
    index as usize
}

/// The row-major position of a row of indices, or `usize::MAX` if one is out of range.
#[inline(always)]
fn flat(row: impl Iterator<Item = i64>, sizes: &[usize]) -> usize {
    let mut position = 0;
    for (&size, index) in sizes.iter().zip(row) {
        match resolve(index, size) {
            at if at < size => position = position * size + at,
            _ => return usize::MAX,
        }
    }
    position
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
