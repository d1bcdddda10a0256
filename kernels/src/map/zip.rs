//! The loop that combines several operands over one chunk.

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
        #[repr(align(64))]
        struct Lines<const N: usize>([[f32; MAX_LANES]; N]);
        let Self { mut target, len, columns, mut upcoming } = self;
        let has_rows = operands.iter().any(|operand| matches!(operand, Chunk::Rows(..)));
        let (columns, end) = (if has_rows { columns } else { len }, target.wrapping_add(len));
        // Each source comes with a mask for its positions in a row, all ones to advance or zero to stay,
        // and with its step from row to row.
        let (mut uniform, mut sources) =
            (Lines([[0.0; MAX_LANES]; N]), [(target.cast_const(), 0, 0); N]);
        for ((source, line), operand) in sources.iter_mut().zip(&mut uniform.0).zip(operands) {
            *source = match operand {
                Chunk::Dense(start) => (start, usize::MAX, columns),
                Chunk::Rows(start, down) => (start, usize::MAX, down),
                Chunk::Uniform(value) => {
                    *line = [value; MAX_LANES];
                    (line.as_ptr(), 0, 0)
                }
            };
        }
        let (lanes, whole) = (S::f32s::LEN, columns - columns % MAX_LANES);
        while target < end {
            let step = inlined!(|line: usize, at: usize, len: usize| {
                let mut vectors = [splat(simd, 0.0); N];
                // SAFETY: the caller's contract, and a source that stays has a line's worth.
                unsafe {
                    for (vector, (start, mask, _)) in vectors.iter_mut().zip(sources) {
                        *vector = read_some(simd, start.add((line & mask) + at), len);
                    }
                    write_some(simd, f(vectors), target.add(line + at), len);
                }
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
            for (start, _, down) in &mut sources {
                *start = start.wrapping_add(*down);
            }
            target = target.wrapping_add(columns);
            upcoming = upcoming.map(|row| row.wrapping_add(columns));
        }
    }
}
