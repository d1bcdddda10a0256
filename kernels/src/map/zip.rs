//! The loop that combines several operands over one chunk.

use std::marker::PhantomData;
use std::ptr;

use crate::math::splat;
use crate::raw::{prefetch, read_some, write_some};
use crate::simd::*;
use crate::vector::inlined;

/// An operand over one chunk. It has pointers because the result may replace its values.
#[derive(Clone, Copy)]
pub(super) enum Chunk {
    /// The same value throughout.
    Uniform(f32),
    /// The first of the chunk's values.
    Dense(*const f32),
    /// The first row, and the step from each to the next.
    Rows(*const f32, usize),
}

/// A cache line for each operand, which holds the value of one that is uniform.
#[repr(align(64))]
pub(super) struct Lines<const N: usize>([[f32; MAX_LANES]; N]);

/// Where each operand's row starts, a mask for its positions that is all ones to advance or zero to
/// stay, and its step from row to row.
pub(super) struct Sources<'a, const N: usize>([(*const f32, usize, usize); N], PhantomData<&'a ()>);

impl<const N: usize> Default for Lines<N> {
    fn default() -> Self {
        Self([[0.0; MAX_LANES]; N])
    }
}

impl<const N: usize> Lines<N> {
    /// The operands, for rows of so many columns.
    #[inline(always)]
    pub fn sources(&mut self, operands: [Chunk; N], columns: usize) -> Sources<'_, N> {
        let mut sources = [(ptr::null(), 0, 0); N];
        for ((source, line), operand) in sources.iter_mut().zip(&mut self.0).zip(operands) {
            *source = match operand {
                Chunk::Dense(start) => (start, usize::MAX, columns),
                Chunk::Rows(start, down) => (start, usize::MAX, down),
                Chunk::Uniform(value) => {
                    *line = [value; MAX_LANES];
                    (line.as_ptr(), 0, 0)
                }
            };
        }
        Sources(sources, PhantomData)
    }
}

impl<const N: usize> Sources<'_, N> {
    /// Up to `len` values of each, from `at` after the position `line` of the row.
    ///
    /// # Safety
    /// The row has those, and no more than a line's worth lie after `line`.
    #[inline(always)]
    pub unsafe fn read<S: Simd>(
        &self,
        simd: S,
        line: usize,
        at: usize,
        len: usize,
    ) -> [S::f32s; N] {
        let mut vectors = [splat(simd, 0.0); N];
        for (vector, (start, mask, _)) in vectors.iter_mut().zip(self.0) {
            // SAFETY: the caller's contract, and a source that stays has a line's worth.
            *vector = unsafe { read_some(simd, start.add((line & mask) + at), len) };
        }
        vectors
    }

    #[inline(always)]
    fn next_row(&mut self) {
        for (start, _, down) in &mut self.0 {
            *start = start.wrapping_add(*down);
        }
    }
}

/// Where the results of a loop go.
#[derive(Clone, Copy)]
pub(super) struct Zip {
    pub target: *mut f32,
    pub len: usize,
    /// The length of a row, if any operand has rows.
    pub columns: usize,
    /// As many values, which need not be valid, to fetch into the cache meanwhile.
    pub upcoming: Option<*const f32>,
}

impl Zip {
    /// Stores a function of the operands at each position of the target.
    ///
    /// # Safety
    /// The target is writable for `len` values. Each operand is readable for as many, and either is
    /// the target or does not overlap it.
    #[inline(always)]
    pub unsafe fn apply<S: Simd, const N: usize>(
        self,
        simd: S,
        operands: [Chunk; N],
        f: impl Fn([S::f32s; N]) -> S::f32s,
    ) {
        let Self { mut target, len, columns, mut upcoming } = self;
        let has_rows = operands.iter().any(|operand| matches!(operand, Chunk::Rows(..)));
        let (columns, end) = (if has_rows { columns } else { len }, target.wrapping_add(len));
        let mut lines = Lines::default();
        let mut sources = lines.sources(operands, columns);
        let (lanes, whole) = (S::f32s::LEN, columns - columns % MAX_LANES);
        while target < end {
            let step = inlined!(|line: usize, at: usize, len: usize| {
                // SAFETY: the caller's contract.
                unsafe {
                    write_some(
                        simd,
                        f(sources.read(simd, line, at, len)),
                        target.add(line + at),
                        len,
                    )
                };
            });
            for line in (0..whole).step_by(MAX_LANES) {
                if let Some(upcoming) = upcoming {
                    prefetch(upcoming.wrapping_add(line));
                }
                for index in 0..MAX_LANES / lanes {
                    step(line, index * lanes, lanes);
                }
            }
            for at in (0..columns - whole).step_by(lanes) {
                step(whole, at, columns - whole - at);
            }
            sources.next_row();
            target = target.wrapping_add(columns);
            upcoming = upcoming.map(|row| row.wrapping_add(columns));
        }
    }
}
