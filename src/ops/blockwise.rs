//! Block-quantised weights: bringing them into the form of the primitives, and decoding them.

use super::term::unary;
use super::{Builder, Quantization};
use crate::error::{Result, ensure};
use crate::graph::primitive::{BlockFormat, BlockGather, BlockMatMul, Unary};
use crate::graph::{Dim, Value, Values};
use crate::tensor::{DType, Shape, Tensor};

/// The operands that make up some weights.
#[derive(Clone, Debug)]
pub struct BlockWeights {
    /// What they stand for.
    pub format: BlockFormat,
    /// The codes, the scales and any zero points.
    pub operands: Values,
}

impl Builder {
    /// Weights from tensors that have the right elements in any shape. `rows` are all their sizes
    /// but the last. Zero points are floats, or else codes that fill whole bytes for each row.
    pub fn block_weights(
        &mut self,
        (format, rows): (BlockFormat, &[usize]),
        [codes, scales]: [Value; 2],
        zero_points: Option<Value>,
    ) -> Result<BlockWeights> {
        let BlockFormat { bits, block, .. } = format;
        ensure!(matches!(bits, 2 | 4 | 8), "expected 2, 4 or 8 bits, found {bits}");
        let (count, blocks) = (crate::tensor::shape::element_count(rows)?, format.blocks());
        let in_rows = |b: &mut Self, x: Value, len: Option<usize>, what: &str| {
            let found = b.shape(x)?.iter().product::<usize>();
            let len = len.unwrap_or(found.checked_div(count).unwrap_or(0));
            let expected = count.saturating_mul(len);
            ensure!(
                expected == found,
                "expected {expected} {what} for blocks of {block}, found {found}"
            );
            b.reshape(x, &Vec::from_iter(rows.iter().chain([&len]).map(|&size| Dim::from(size))))
        };
        self[scales].expect_float()?;
        let scales = in_rows(self, scales, Some(blocks), "scales")?;
        let mut operands = Values::from_elem(in_rows(self, codes, None, "bytes of weights")?, 1);
        operands.push(self.cast(scales, DType::F32)?);
        if let Some(zeros) = zero_points.filter(|&zeros| self[zeros].dtype.is_float()) {
            let zeros = in_rows(self, zeros, Some(blocks), "zero points")?;
            operands.push(self.cast(zeros, DType::F32)?);
        } else if let Some(zeros) = zero_points {
            self[zeros].expect(|dtype| dtype == DType::U8, "zero points of uint8 or of floats")?;
            let len = blocks.saturating_mul(bits).div_ceil(8);
            let zeros = in_rows(self, zeros, Some(len), "bytes of zero points")?;
            let zeros = self.spread_codes(BlockFormat { depth: blocks, ..format }, zeros)?;
            operands.push(self.cast(zeros, DType::F32)?);
        }
        Ok(BlockWeights { format, operands })
    }

    /// Weights from integers that have a byte each, in as few bits as their range allows. `codes` is
    /// [rows, depth] or, if `transposed`, [depth, rows]. The factors are [rows, blocks].
    pub fn narrowed_weights(
        &mut self,
        (codes, transposed): (&Tensor, bool),
        block: usize,
        scales: Value,
        zero_points: Option<Value>,
    ) -> Result<BlockWeights> {
        let [rows, depth] = [transposed, !transposed].map(|axis| codes.shape()[usize::from(axis)]);
        let (bytes, is_signed) = (codes.bytes(), codes.dtype() == DType::I8);
        // A signed integer is stored with the middle of the codes added.
        let offset = |bits: usize| if is_signed { 1_u8 << (bits - 1) } else { 0 };
        let fits = |&bits: &usize| {
            bytes.iter().fold(0, |any, x| any | x.wrapping_add(offset(bits))) >> bits == 0
        };
        let bits = [2, 4].into_iter().find(fits).unwrap_or(8);
        let (format, row_len) =
            (BlockFormat { bits, depth, block, codebook: None }, (depth * bits).div_ceil(8));
        let packed = Tensor::build(DType::U8, &[rows, row_len], |packed| {
            // A band of rows stays in the cache, whichever way the source runs.
            for (first, band) in (0..).step_by(64).zip(packed.chunks_mut(64 * row_len.max(1))) {
                for at in 0..depth {
                    let (start, step) = if transposed {
                        (at * rows + first, 1)
                    } else {
                        (first * depth + at, depth)
                    };
                    let places = band[at * bits / 8..].iter_mut().step_by(row_len);
                    for (to, code) in places.zip(bytes[start..].iter().step_by(step)) {
                        *to |= code.wrapping_add(offset(bits)) << (at * bits % 8);
                    }
                }
            }
            Ok(())
        })?;
        let mut operands = Values::from_elem(self.constant(packed), 1);
        operands.push(self.cast(scales, DType::F32)?);
        let zeros = zero_points.map(|zeros| self.cast(zeros, DType::F32)).transpose()?;
        let zeros = zeros.map_or_else(|| self.zeros(DType::F32, &self.dims(scales)?), Ok)?;
        let plain = zero_points.map(|zeros| self.known(zeros)).transpose()?;
        let middle = f64::from(format.middle() - offset(bits));
        if !plain.map_or(is_signed, |zeros| zeros.scalars().all(|zero| zero.float() == middle)) {
            operands.push(self.compute(zeros + f64::from(offset(bits)), zeros)?);
        }
        Ok(BlockWeights { format, operands })
    }

    /// The product of `x`, which may be a vector, and the transposition of the weights.
    pub fn block_matmul(
        &mut self,
        x: Value,
        weights: &BlockWeights,
        may_round: bool,
    ) -> Result<Value> {
        let (rows, format) = (self.with_rank(x, 2)?, weights.format);
        let operands = [&[rows], &weights.operands[..]].concat();
        let product = self.apply(BlockMatMul { format, may_round }, &operands)?;
        if rows == x { Ok(product) } else { self.squeeze(product, &[0]) }
    }

    /// The rows of the weights at some indices, as float32.
    pub fn block_gather(&mut self, indices: Value, weights: &BlockWeights) -> Result<Value> {
        let operands = [&[indices], &weights.operands[..]].concat();
        self.apply(BlockGather { format: weights.format }, &operands)
    }

    /// The float32 numbers that the operands of some weights stand for.
    pub fn decode(&mut self, format: BlockFormat, weights: &[Value]) -> Result<Value> {
        let (mut codes, mut zero_point) =
            (self.spread_codes(format, weights[0])?, weights.get(2).copied());
        match format.codebook {
            Some(codebook) => {
                let numbers = self.constant(Tensor::from_slice(&[16], codebook.numbers())?);
                codes = self
                    .cast(codes, DType::I32)
                    .and_then(|codes| self.gather(numbers, codes, 0))?;
            }
            None if zero_point.is_none() => {
                zero_point = Some(self.scalar(DType::F32, f32::from(format.middle()))?)
            }
            None => {}
        }
        let how = Quantization { scale: weights[1], zero_point, axis: -1, block: format.block };
        self.dequantize(&how, codes, DType::F32)
    }

    /// The codes along the last axis, each as an element of its own.
    pub fn spread_codes(&mut self, format: BlockFormat, codes: Value) -> Result<Value> {
        let BlockFormat { bits, depth, .. } = format;
        if let Some(packed) = self[codes].to_tensor()? {
            let mut shape = Shape::from(packed.shape());
            let row_len = std::mem::replace(&mut shape[packed.shape().len() - 1], depth);
            let spread = Tensor::build(DType::U8, &shape, |bytes| {
                let rows = bytes.chunks_mut(depth.max(1));
                for (to, from) in rows.zip(packed.bytes().chunks(row_len.max(1))) {
                    to.iter_mut().enumerate().for_each(|(at, to)| *to = format.code(from, at));
                }
                Ok(())
            })?;
            return Ok(self.constant(spread));
        }
        let mut dims = self.dims(codes)?;
        let bytes = self.cast(codes, DType::F32).and_then(|bytes| self.along_axis(bytes, 1))?;
        let shifts =
            self.tabulate(DType::F32, &[8 / bits], |at| 0.5_f64.powi((at[0] * bits) as i32))?;
        let (shifted, radix) = (unary(Unary::Floor, bytes * shifts), f64::from(1_u32 << bits));
        let digits = shifted.clone() - unary(Unary::Floor, shifted / radix) * radix;
        let digits = self.compute(digits, bytes)?;
        dims.last_mut().into_iter().for_each(|len| *len = *len * Dim::from(8 / bits));
        let digits = self.reshape(digits, &dims)?;
        self.slice(digits, -1, [0, depth as i64, 1])
    }
}
