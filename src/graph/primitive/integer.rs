//! The product of quantised matrices. Only the compiler makes it, from wider arithmetic.

use serde::{Deserialize, Serialize};

use super::{MatMul, Window, tabulate};
use crate::error::{Result, ensure};
use crate::graph::{Dim, Dims, Fact, Primitive, ValueType, broadcast, operands};
use crate::tensor::{DType, Scalar, Shape, Tensor};

/// `(a, b, a_zero, b_zero)`: the `i32` product of a − a_zero and b − b_zero, for bytes a of
/// [.., m, k] and b of [.., k, n]. The zero points broadcast to [.., m, 1] and to [.., 1, n].
///
/// With a fifth operand that broadcasts to [n], the result is in `f32` and scaled by it. With a
/// sixth, a step, a is in `f32` and stands for the bytes round(a / step) + a_zero, saturated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IntegerMatMul;

impl Primitive for IntegerMatMul {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let (required, optional) = inputs.split_at(inputs.len().min(4));
        let [a, b, a_zero, b_zero] = operands(required)?;
        ensure!(optional.len() <= 2, "expected at most 6 operands, found {}", inputs.len());
        for zero in [a_zero, b_zero] {
            zero.expect(|dtype| matches!(dtype, DType::U8 | DType::I8), "uint8 or int8")?;
        }
        optional.iter().try_for_each(|x| x.expect(|dtype| dtype == DType::F32, "float32"))?;
        b.expect_like(b_zero)?;
        a.expect_like(optional.get(1).unwrap_or(&a_zero))?;
        let [wide_a, wide_b] = [a, b].map(|bytes| Fact::from(bytes.with_dtype(DType::I32)));
        let sums = MatMul { transposed: false }.infer(&[&wide_a, &wide_b])?.remove(0);
        let fits = |part: &Fact, whole: &[Dim]| {
            let both = ValueType::new(part.dtype, broadcast(&part.dims, whole)?);
            both.expect_dims(whole, "a zero point or scale")
        };
        fits(a_zero, &a.with_dim(a.rank() - 1, Dim::ONE).dims)?;
        fits(b_zero, &b.with_dim(b.rank() - 2, Dim::ONE).dims)?;
        if let Some(step) = optional.get(1) {
            [step, a_zero].iter().try_for_each(|one| fits(one, &[]))?;
        }
        let Some(scales) = optional.first() else { return Ok(vec![sums]) };
        fits(scales, &b.dims[b.rank() - 1..]).map(|()| vec![sums.with_dtype(DType::F32)])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let byte = |operand: usize, index: &[usize]| match inputs.get(5) {
            Some(step) if operand == 0 => quantize(inputs[0].at(index), step, inputs[2]),
            _ => inputs[operand].at(index).int(),
        };
        let centred = |operand, index: &[usize]| byte(operand, index) - byte(operand + 2, index);
        let depth = inputs[0].shape()[inputs[0].shape().len() - 1];
        tabulate(results, |index| {
            let (mut left, mut right, last) = (index.to_vec(), index.to_vec(), index.len() - 1);
            let term = |k| {
                (left[last], right[last - 1]) = (k, k);
                centred(0, &left) * centred(1, &right)
            };
            let sum = DType::I32.round(Scalar::Int((0..depth).map(term).sum()));
            let scaled =
                |scales: &&Tensor| DType::F32.round(sum).float() * scales.at(index).float();
            Ok(inputs.get(4).map_or(sum, |scales| scaled(scales).into()))
        })
    }
}

/// `(image, fill)`: for each window of a channels-last image, the channels of all its taps side by
/// side. The padding is the scalar `fill`. An [`IntegerMatMul`] makes a convolution of these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Patches {
    /// How the window slides.
    pub window: Window,
    /// Its size.
    pub taps: Shape,
}

impl Patches {
    /// No window has more taps.
    pub const MAX_TAPS: usize = 256;
}

impl Primitive for Patches {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [image, fill] = operands(inputs)?;
        fill.expect_like(image)?;
        fill.expect_rank(0, "the padding")?;
        image.expect_rank(self.taps.len() + 2, "the image")?;
        let count = self.taps.iter().fold(1, |count: usize, &taps| count.saturating_mul(taps));
        ensure!(
            (1..=Self::MAX_TAPS).contains(&count),
            "a window of {:?} is too large or empty",
            self.taps
        );
        ensure!(!self.window.ceil, "the windows of patches cannot overhang");
        let taps: Dims = self.taps.iter().map(|&taps| taps.into()).collect();
        Ok(vec![self.window.result(image, &taps, image.dims[image.rank() - 1] * count.into())?])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let [image, fill] = operands(inputs)?;
        let (sweeps, channels) =
            (self.window.sweeps(image.shape(), &self.taps)?, image.shape()[self.taps.len() + 1]);
        tabulate(results, |index| {
            let (mut place, mut tap) = (Shape::from(index), index[sweeps.len() + 1] / channels);
            place[sweeps.len() + 1] %= channels;
            for (at, sweep) in place[1..].iter_mut().zip(&sweeps).rev() {
                *at = sweep.padded_position(*at, tap % sweep.taps).wrapping_sub(sweep.front);
                tap /= sweep.taps;
            }
            let is_inside = place.iter().zip(image.shape()).all(|(at, size)| at < size);
            Ok(if is_inside { image.at(&place) } else { fill.get(0) })
        })
    }
}

/// The byte that `x` stands for. NaN gives the least.
fn quantize(x: Scalar, step: &Tensor, zero: &Tensor) -> i128 {
    let (low, high) = zero.dtype().limits();
    let steps = f64::from(x.float() as f32 / step.get(0).float() as f32).round_ties_even();
    (steps + zero.get(0).float()).max(low.float()).min(high.float()) as i128
}
