//! The epilogue that takes sums to the grid of the next layer, with a residual on the way.

use super::finish::Finish;
use crate::isa::dispatch;
use crate::simd::*;
use crate::values::{AsFloats, Codec, Region, Shared, for_pairs};
use crate::vector::inlined;
use crate::{Epilogue, Form, Grid, Target, Values};

/// `sum * scale + bias` on a grid. With a residual, that is added, and the total goes to another.
#[derive(Clone, Copy, Debug)]
pub struct Requantizing<'a> {
    /// One scale, or one for each column.
    pub scales: &'a [f32],
    /// A value for each column.
    pub bias: Option<&'a [f32]>,
    /// Whether the bias is whole numbers, which are added to the sums before those are scaled.
    pub is_bias_first: bool,
    /// That of the product.
    pub grid: Grid,
    /// A value for each element of the output, and the grid of the total.
    pub residual: Option<(Values<'a>, Grid)>,
}

impl Requantizing<'_> {
    /// The grid of the results.
    pub fn last_grid(&self) -> Grid {
        self.residual.map_or(self.grid, |(_, grid)| grid)
    }

    /// Panics unless everything fits `rows` dense rows of `columns` values.
    pub(super) fn share<'a>(&self, out: Target<'a>, rows: usize, columns: usize) -> Shared<'a> {
        let residual = self.residual.map(|(values, _)| values);
        Epilogue { bias: self.bias, residual, ..Epilogue::default() }.check(
            out.len(),
            rows,
            columns,
        );
        assert!(
            [Form::Floats, Form::Bytes(self.last_grid())].contains(&out.form),
            "form of the output"
        );
        assert!(residual.is_none_or(|own| own.form != Form::Bfloats), "form of the residual");
        out.share()
    }

    /// Finishes a strip whose scaled sums count steps of the product's grid.
    ///
    /// # Safety
    /// Nothing else uses the strip's part of the output.
    pub(super) unsafe fn finish(self, strip: &Finish, out: Shared) {
        let (place, grids) = (strip.place(), [self.grid, self.last_grid()]);
        let (residual, to) =
            (self.residual.map(|(own, _)| (own.form, own.holding(place))), out.holding(place));
        macro_rules! region {
            ($codec:expr, $start:expr) => {
                Region::new($codec, $start, place.start, place.stride)
            };
        }
        macro_rules! with_residual {
            ($simd:ident, $out:expr) => {
                match residual {
                    None => requantize($simd, strip, grids, None::<Region<AsFloats>>, $out),
                    Some((Form::Bytes(grid), from)) => {
                        requantize($simd, strip, grids, Some(region!(grid, from)), $out)
                    }
                    Some((_, from)) => {
                        requantize($simd, strip, grids, Some(region!(AsFloats, from)), $out)
                    }
                }
            };
        }
        // SAFETY: the caller's contract, and both blocks were checked.
        dispatch!(strip.isa, simd => unsafe {
            match out.form {
                Form::Bytes(grid) => with_residual!(simd, region!(grid, to)),
                _ => with_residual!(simd, region!(AsFloats, to)),
            }
        });
    }
}

/// `out` has the bytes of the `last` grid, or its numbers.
#[inline(always)]
unsafe fn requantize<S: Simd, C: Codec>(
    simd: S,
    strip: &Finish,
    [own, last]: [Grid; 2],
    residual: Option<Region<impl Codec>>,
    out: Region<C>,
) {
    // SAFETY: as for `finish`.
    for_pairs!(simd, first, len in strip.place().columns => unsafe {
        let columns = [strip.columns(simd, first), strip.columns(simd, first + S::f32s::LEN)];
        for (row, sums) in strip.sums.iter().enumerate() {
            let product = inlined!(|v: usize| {
                own.bound(simd, columns[v].exact(simd, sums).to_float().mul_add(columns[v].scales, columns[v].bias))
            });
            let mut steps = [product(0), product(1)];
            if let Some(residual) = residual {
                residual.fetch_ahead(simd, row, first);
                let terms = residual.read(simd, [row, first], len);
                let total = inlined!(|v: usize| last.steps(simd, steps[v].round_ties_even() * own.step + terms[v]));
                steps = [total(0), total(1)];
            }
            out.fetch_ahead(simd, row, first);
            if C::SIZE == 1 {
                last.write_steps(simd, steps, out.at(row, first), len);
            } else {
                // The addition takes the sign off a zero.
                let number = inlined!(|v: usize| steps[v].round_ties_even().mul_add(last.step, 0.0));
                out.write(simd, [number(0), number(1)], [row, first], len);
            }
        }
    });
}
