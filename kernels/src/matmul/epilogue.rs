//! What a product or a convolution does with its sums before it stores them.

use std::ptr;

use crate::raw::{prefetch, read, read_some, write, write_some};
use crate::simd::*;
use crate::{Activation, Disjoint, FloatMode, Form, Isa, Values, math};

/// `out = activation(sum + bias + residual)`. Within that sum of floats, denormals are zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue<'a> {
    /// A value for each column or output channel.
    pub bias: Option<&'a [f32]>,
    /// A value for each element of the output.
    pub residual: Option<Values<'a>>,
    /// Applied last.
    pub activation: Activation,
}

impl Epilogue<'_> {
    /// Panics unless an output of `len` and the epilogue fit `rows` dense rows of `columns` values.
    pub(crate) fn check(&self, len: usize, rows: usize, columns: usize) {
        assert_eq!(Some(len), rows.checked_mul(columns), "length of the output");
        assert_eq!(self.bias.map_or(columns, <[f32]>::len), columns, "length of the bias");
        assert_eq!(self.residual.map_or(len, Values::len), len, "length of the residual");
    }

    /// The same, with `gap` elements between the rows of the output.
    pub(crate) fn check_with_gaps(&self, len: usize, [rows, columns]: [usize; 2], gap: usize) {
        assert!(gap == 0 || self.residual.is_none(), "a residual with gaps");
        let own = len.checked_sub(rows.saturating_sub(1).saturating_mul(gap));
        self.check(own.expect("the output has room for its gaps"), rows, columns);
    }

    /// Whether it and an output of this form are all floats.
    pub(crate) fn is_wide(&self, output: Form) -> bool {
        output == Form::Floats && self.residual.is_none_or(|own| own.form == Form::Floats)
    }

    /// With a bias that starts at `column`.
    pub(crate) fn at_column(self, column: usize) -> Self {
        Self { bias: self.bias.map(|bias| &bias[column..]), ..self }
    }

    /// The bias of `len` columns from `first` on, or zeros.
    ///
    /// # Safety
    /// Those columns exist.
    #[inline(always)]
    pub(crate) unsafe fn bias_vector<S: Simd>(&self, simd: S, first: usize, len: usize) -> S::f32s {
        match self.bias {
            // SAFETY: the caller's contract.
            Some(bias) => unsafe { read_some(simd, bias.as_ptr().add(first), len) },
            None => math::splat(simd, 0.0),
        }
    }

    /// Applies the late activation to a block of `out` whose rows are `stride` apart.
    ///
    /// # Safety
    /// Nothing else uses the block.
    pub(crate) unsafe fn activate(
        &self,
        isa: Isa,
        out: Disjoint<f32>,
        start: usize,
        [rows, columns]: [usize; 2],
        stride: usize,
    ) {
        let activation = self.late_activation();
        if activation != Activation::None {
            let _mode = FloatMode::IEEE.enter();
            let (runs, len) = if columns == stride { (1, rows * columns) } else { (rows, columns) };
            for start in (0..runs).map(|run| start + run * stride) {
                // SAFETY: the caller's contract.
                activation.apply(isa, unsafe { out.slice(start..start + len) });
            }
        }
    }

    /// The part that is applied in registers.
    ///
    /// # Panics
    /// If the residual is narrow.
    pub(crate) fn ending(&self) -> Ending {
        let addend = self.residual.map_or(ptr::null(), |residual| residual.floats().as_ptr());
        Ending { addend, clamp: self.clamp() }
    }

    pub(crate) fn clamp(&self) -> Option<(f32, f32)> {
        match self.activation {
            // A denormal bound would be zero there.
            Activation::Clamp { low, high } if !low.is_subnormal() && !high.is_subnormal() => {
                Some((low, high))
            }
            _ => None,
        }
    }

    /// The part that needs a pass of its own over the stored values.
    pub(crate) fn late_activation(&self) -> Activation {
        if self.clamp().is_some() { Activation::None } else { self.activation }
    }
}

/// An addition and a clamp, both optional, on the way from a register to the output.
#[derive(Clone, Copy)]
pub(crate) struct Ending {
    /// Null, or laid out like the output.
    pub addend: *const f32,
    pub clamp: Option<(f32, f32)>,
}

impl Ending {
    /// Fetches what a store to `out[at]` will touch; the element need not exist.
    #[inline(always)]
    pub fn prefetch(self, out: *mut f32, at: usize) {
        prefetch(out.wrapping_add(at));
        if !self.addend.is_null() {
            prefetch(self.addend.wrapping_add(at));
        }
    }

    #[inline(always)]
    pub fn clamped<S: Simd>(self, simd: S, sum: S::f32s) -> S::f32s {
        if let Some((low, high)) = self.clamp { math::clamp(simd, sum, low, high) } else { sum }
    }

    /// Finishes whole vectors, and stores `sums[i][j]` from `out[at(i, j)]` on.
    ///
    /// # Safety
    /// Those elements exist in the output and in the addend, and no other thread writes them.
    #[inline(always)]
    pub unsafe fn store_whole<S: Simd, const N: usize, const M: usize>(
        self,
        simd: S,
        mut sums: [[S::f32s; N]; M],
        out: *mut f32,
        at: impl Fn(usize, usize) -> usize,
    ) {
        macro_rules! each {
            (|$sum:ident, $at:pat_param| $body:expr) => {
                for i in 0..M {
                    for j in 0..N {
                        let ($sum, $at) = (&mut sums[i][j], at(i, j));
                        $body;
                    }
                }
            };
        }
        if !self.addend.is_null() {
            // SAFETY: the caller's contract.
            unsafe { each!(|sum, at| *sum += read(simd, self.addend.add(at))) };
        }
        if let Some((low, high)) = self.clamp {
            each!(|sum, _| *sum = math::at_least(simd, *sum, math::splat(simd, low)));
            if high != f32::INFINITY {
                each!(|sum, _| *sum = math::at_most(simd, *sum, math::splat(simd, high)));
            }
        }
        // SAFETY: the caller's contract.
        unsafe { each!(|sum, at| write(simd, *sum, out.add(at))) };
    }

    /// Finishes the first `rows` rows and `columns` columns of a tile, and stores those rows `stride`
    /// apart from `out[start]` on. Only the last vector of a row may be partial.
    ///
    /// # Safety
    /// As for [`Self::store_whole`].
    #[inline(always)]
    pub unsafe fn store_part<S: Simd, const VECTORS: usize, const ROWS: usize>(
        self,
        simd: S,
        sums: [[S::f32s; VECTORS]; ROWS],
        out: *mut f32,
        [start, stride]: [usize; 2],
        [rows, columns]: [usize; 2],
    ) {
        let mut by_column = [[S::f32s::splat(simd, 0.0); ROWS]; VECTORS];
        for row in 0..ROWS {
            for v in 0..VECTORS {
                by_column[v][row] = sums[row][v];
            }
        }
        for (v, sums) in by_column.iter().enumerate() {
            let first = v * S::f32s::LEN;
            // SAFETY: the caller's contract.
            unsafe {
                self.store_ragged(
                    simd,
                    &sums[..rows],
                    out,
                    [start + first, stride],
                    columns - first,
                )
            };
        }
    }

    /// Finishes the first `len` lanes of each vector, and stores them `stride` apart from
    /// `out[start]` on. This is the slow way, for the edges of the output.
    ///
    /// # Safety
    /// As for [`Self::store_whole`].
    #[inline(never)]
    pub unsafe fn store_ragged<S: Simd>(
        self,
        simd: S,
        sums: &[S::f32s],
        out: *mut f32,
        [start, stride]: [usize; 2],
        len: usize,
    ) {
        simd.vectorize(
            #[inline(always)]
            || {
                for (index, mut sum) in sums.iter().copied().enumerate() {
                    let at = start + index * stride;
                    if !self.addend.is_null() {
                        // SAFETY: the caller's contract.
                        sum += unsafe { read_some(simd, self.addend.add(at), len) };
                    }
                    // SAFETY: the caller's contract.
                    unsafe { write_some(simd, self.clamped(simd, sum), out.add(at), len) };
                }
            },
        );
    }
}
