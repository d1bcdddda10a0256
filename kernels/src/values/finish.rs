//! An epilogue for sums that lie in scratch, which can then have any form, as can its residual.

use super::{AsFloats, Codec, Place, Region, Shared, for_pairs, with_codec};
use crate::isa::dispatch;
use crate::math::{clamp, splat};
use crate::simd::*;
use crate::vector::inlined;
use crate::{Activation, Disjoint, Epilogue, Form, Isa, Target, Values};

/// All of an epilogue but its late activation, for a block that has been checked.
#[derive(Clone, Copy)]
struct Pass {
    sums: Region<AsFloats>,
    bias: Option<Region<AsFloats>>,
    clamp: Option<(f32, f32)>,
    size: [usize; 2],
}

impl Epilogue<'_> {
    /// Takes a block of sums to its place in `out`, and spoils it. Its rows are `stride` apart, and
    /// have room for whole vectors. The bias starts at its first column.
    ///
    /// # Safety
    /// Nothing else uses that place.
    pub(crate) unsafe fn finish(
        &self,
        isa: Isa,
        (sums, stride): (&mut [f32], usize),
        place: Place,
        out: Shared,
    ) {
        let (late, own) = (self.late_activation(), place.in_scratch(isa, stride));
        // To store a grid's bytes is to snap to it.
        let is_late = late != Activation::None
            && !matches!(out.form, Form::Bytes(grid) if grid.snap() == late);
        // SAFETY: the caller's contract, and the sums are borrowed whole.
        unsafe {
            if is_late && (self.bias.is_some() || self.residual.is_some()) {
                let sums = Target::of(sums).share();
                self.pass(isa, (sums, own), place, (sums, Place { columns: place.columns, ..own }));
            }
            if is_late {
                self.activate(isa, Disjoint::new(sums), 0, [place.rows, place.columns], stride);
            }
            let rest = if is_late { &Epilogue::default() } else { self };
            rest.pass(isa, (Target::of(sums).share(), own), place, (out, place));
        }
    }

    /// Takes the sums to `out`, which may be where they are. The residual is at `place`.
    #[inline(never)]
    unsafe fn pass(
        &self,
        isa: Isa,
        (sums, own): (Shared, Place),
        place: Place,
        (out, to): (Shared, Place),
    ) {
        let bias =
            self.bias.map(|bias| Values::of(bias).holding(Place { start: 0, stride: 0, ..place }));
        let pass = Pass {
            sums: Region::new(AsFloats, sums.holding(own), 0, own.stride),
            bias: bias.map(|bias| Region::new(AsFloats, bias, 0, 0)),
            clamp: self.clamp(),
            size: [place.rows, place.columns],
        };
        let (residual, start) =
            (self.residual.map(|own| (own.form, own.holding(place))), out.holding(to));
        // SAFETY: the caller's contract, and all the blocks were checked.
        dispatch!(isa, simd => with_codec!(out.form, codec => unsafe {
            let out = Region::new(codec, start, to.start, to.stride);
            match residual {
                None => pass.run(simd, None::<Region<AsFloats>>, out),
                Some((form, start)) => with_codec!(form, codec => {
                    pass.run(simd, Some(Region::new(codec, start, place.start, place.stride)), out)
                }),
            }
        }));
    }
}

impl Pass {
    #[inline(always)]
    unsafe fn run<S: Simd>(
        self,
        simd: S,
        residual: Option<Region<impl Codec>>,
        out: Region<impl Codec>,
    ) {
        let [rows, columns] = self.size;
        // SAFETY: the blocks were checked, and the rest is the contract of `finish`.
        for_pairs!(simd, first, len in columns => unsafe {
            let bias = match self.bias {
                Some(bias) => bias.read(simd, [0, first], len),
                // Adding -0 changes nothing, not even a zero.
                None => [splat(simd, -0.0); 2],
            };
            for row in 0..rows {
                let sums = self.sums.read(simd, [row, first], len.next_multiple_of(S::f32s::LEN));
                let mut all = [sums[0] + bias[0], sums[1] + bias[1]];
                if let Some(residual) = residual {
                    residual.fetch_ahead(simd, row, first);
                    let terms = residual.read(simd, [row, first], len);
                    all = [all[0] + terms[0], all[1] + terms[1]];
                }
                if let Some((low, high)) = self.clamp {
                    let held = inlined!(|v: usize| clamp(simd, all[v], low, high));
                    all = [held(0), held(1)];
                }
                out.fetch_ahead(simd, row, first);
                out.write(simd, all, [row, first], len);
            }
        });
    }
}
