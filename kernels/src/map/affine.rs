//! `(a ± b) * c ± d`, or `a * b ± c * d`, in one loop. It gives the bits of the two or three steps that it stands for.

use super::zip::{Chunk, Zip};
use super::{Binary, MapStep, Operand};
use crate::isa::dispatch;
use crate::simd::*;
use crate::vector::inlined;
use crate::{Isa, math};

/// Adding it changes no number, not even a zero.
const NOTHING: Operand = Operand::Constant(-0.0);

/// A product with the sum before it, the one after it or both, or else the sum of two products.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Affine {
    /// `a` to `d`.
    pub operands: [Operand; 4],
    form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    /// With whether `b`, the product and `d` are subtracted.
    OneProduct([bool; 3]),
    /// With whether the second is.
    TwoProducts(bool),
}

impl Affine {
    /// The longest that starts at step `first`, with the index of its last step.
    /// `last_reader` has the last step that reads each.
    pub fn starting_at(
        steps: &[MapStep],
        first: usize,
        last_reader: &[usize],
    ) -> Option<(Self, usize)> {
        if let [
            MapStep::Binary(Binary::Mul, a, b),
            MapStep::Binary(Binary::Mul, c, d),
            MapStep::Binary(sum @ (Binary::Add | Binary::Sub), x, y),
            ..,
        ] = steps[first..]
            && [x, y] == [first, first + 1].map(Operand::Step)
            && last_reader[first..first + 2] == [first + 2; 2]
            && ![c, d].contains(&x)
        {
            return Some((
                Self { operands: [a, b, c, d], form: Form::TwoProducts(sum == Binary::Sub) },
                first + 2,
            ));
        }
        let is_private = |at: usize| last_reader[at] == at + 1;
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
            Self { operands: [a, b, c, d], form: Form::OneProduct([subtracts, of_product, of_d]) },
            last,
        ))
    }

    /// # Safety
    /// As for [`Zip::apply`].
    pub unsafe fn apply(&self, isa: Isa, operands: [Chunk; 4], zip: Zip) {
        let sign = |negates| if negates { -0.0 } else { 0.0 };
        // SAFETY: the caller's contract.
        dispatch!(isa, simd => unsafe {
            match self.form {
                Form::OneProduct(negates) => {
                    let signs = negates.map(sign);
                    zip.apply(simd, operands, inlined!(|all| one_product(simd, all, signs)));
                }
                Form::TwoProducts(negates) => {
                    let sign = sign(negates);
                    zip.apply(simd, operands, inlined!(|all| two_products(simd, all, sign)));
                }
            }
        });
    }
}

#[inline(always)]
fn one_product<S: Simd>(simd: S, [a, b, c, d]: [S::f32s; 4], signs: [f32; 3]) -> S::f32s {
    let signed = inlined!(|x: S::f32s, at: usize| x.xor_bits(math::splat(simd, signs[at])));
    signed((a + signed(b, 0)) * c, 1) + signed(d, 2)
}

#[inline(always)]
fn two_products<S: Simd>(simd: S, [a, b, c, d]: [S::f32s; 4], sign: f32) -> S::f32s {
    a * b + (c * d).xor_bits(math::splat(simd, sign))
}
