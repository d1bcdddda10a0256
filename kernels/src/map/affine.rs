//! `(a ± b) * c ± d` in one loop. It gives the bits of the two or three steps that it stands for.

use super::zip::{Chunk, Zip};
use super::{Binary, MapStep, Operand};
use crate::isa::dispatch;
use crate::simd::*;
use crate::vector::inlined;
use crate::{Isa, math};

/// Adding it changes no number, not even a zero.
const NOTHING: Operand = Operand::Constant(-0.0);

/// A product, with the sum before it or the one after it, or both.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Affine {
    /// `a` to `d`.
    pub operands: [Operand; 4],
    /// Whether `b`, the product and `d` are subtracted.
    negates: [bool; 3],
}

impl Affine {
    /// The longest that starts at step `first`, with the index of its last step.
    /// `is_private` says whether a step's result is read only by the next step.
    pub fn starting_at(
        steps: &[MapStep],
        first: usize,
        is_private: impl Fn(usize) -> bool,
    ) -> Option<(Self, usize)> {
        // The function of the step after one, its other operand, and whether that comes first.
        let reader = |at: usize| match *steps.get(at + 1).filter(|_| is_private(at))? {
            MapStep::Binary(op, a, b) if (a == Operand::Step(at)) != (b == Operand::Step(at)) => {
                Some(if b == Operand::Step(at) { (op, a, true) } else { (op, b, false) })
            }
            _ => None,
        };
        let (factors, subtracts, product) = match (steps[first], reader(first)) {
            (
                MapStep::Binary(op @ (Binary::Add | Binary::Sub), a, b),
                Some((Binary::Mul, c, _)),
            ) => ([a, b, c], op == Binary::Sub, first + 1),
            (MapStep::Binary(Binary::Mul, a, c), _) => ([a, NOTHING, c], false, first),
            _ => return None,
        };
        let (d, [of_product, of_d], last) = match reader(product) {
            Some((Binary::Add, d, _)) => (d, [false; 2], product + 1),
            Some((Binary::Sub, d, is_first)) => (d, [is_first, !is_first], product + 1),
            _ => (NOTHING, [false; 2], product),
        };
        let [a, b, c] = factors;
        (last > first).then_some((
            Self { operands: [a, b, c, d], negates: [subtracts, of_product, of_d] },
            last,
        ))
    }

    /// # Safety
    /// As for [`Zip::apply`].
    pub unsafe fn apply(&self, isa: Isa, operands: [Chunk; 4], zip: Zip) {
        let signs = self.negates.map(|negates| if negates { -0.0 } else { 0.0 });
        // SAFETY: the caller's contract.
        dispatch!(isa, simd => unsafe {
            zip.apply(simd, operands, inlined!(|all| affine(simd, all, signs)));
        });
    }
}

#[inline(always)]
fn affine<S: Simd>(simd: S, [a, b, c, d]: [S::f32s; 4], signs: [f32; 3]) -> S::f32s {
    let signed = inlined!(|x: S::f32s, at: usize| x.xor_bits(math::splat(simd, signs[at])));
    signed((a + signed(b, 0)) * c, 1) + signed(d, 2)
}
