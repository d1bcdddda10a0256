//! Primitives that read block-quantised weights as they are.
//!
//! The weights are the operands `(codes, scales)` or `(codes, scales, zero points)`, each with a row
//! for every row of the weights. The codes are uint8, and the first of a byte has its lowest bits.
//! The others are float32, with an element for each block.

use serde::{Deserialize, Serialize};

use super::{Gather, MatMul};
use crate::error::{Result, ensure, invalid};
use crate::graph::{Dim, Fact, Primitive, ValueType};
use crate::tensor::{DType, Shape, Tensor};

/// The numbers that codes of 4 bits stand for in bitsandbytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Codebook {
    /// Floats with a sign and two bits of exponent, of which the greatest is 1.
    Fp4,
    /// The quantiles of a normal distribution.
    Nf4,
}

impl Codebook {
    /// The number of each code.
    #[rustfmt::skip]
    pub fn numbers(self) -> &'static [f32; 16] {
        match self {
            Self::Fp4 => &[
                0.0, 0.0625 / 12.0, 8.0 / 12.0, 1.0, 4.0 / 12.0, 0.5, 2.0 / 12.0, 0.25,
                -0.0, -0.0625 / 12.0, -8.0 / 12.0, -1.0, -4.0 / 12.0, -0.5, -2.0 / 12.0, -0.25,
            ],
            Self::Nf4 => &[
                -1.0, -0.696_192_8, -0.525_073_05, -0.394_917_5, -0.284_441_38, -0.184_773_43,
                -0.091_050_036, 0.0, 0.079_580_3, 0.160_930_2, 0.246_112_3, 0.337_915_24,
                0.440_709_83, 0.562_617, 0.722_956_84, 1.0,
            ],
        }
    }
}

/// What a row of codes stands for: each is `(code − zero point) · scale`. Without zero points, they
/// are the middle of the codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BlockFormat {
    /// Of a code: 2, 4 or 8.
    pub bits: usize,
    /// The codes of a row, whose bytes may go on after them.
    pub depth: usize,
    /// How many neighbours share a scale and a zero point.
    pub block: usize,
    /// If there is one, it has the number that the scale multiplies.
    pub codebook: Option<Codebook>,
}

impl BlockFormat {
    /// The blocks of a row.
    pub fn blocks(self) -> usize {
        self.depth.div_ceil(self.block.max(1))
    }

    /// The zero point where there is none.
    pub fn middle(self) -> u8 {
        1 << (self.bits - 1)
    }

    /// The code at a position in a row of bytes.
    pub fn code(self, row: &[u8], at: usize) -> u8 {
        row[at * self.bits / 8] >> (at * self.bits % 8) & u8::MAX >> (8 - self.bits)
    }

    /// Checks the operands, and gives the type of the numbers that they stand for.
    pub fn decoded(self, weights: &[&Fact], rank: usize) -> Result<ValueType> {
        let Self { bits, depth, block, codebook } = self;
        ensure!(matches!(bits, 2 | 4 | 8), "expected 2, 4 or 8 bits, found {bits}");
        ensure!(block > 0, "expected a positive block size, found 0");
        let ([codes, _] | [codes, _, _]) = weights else {
            return Err(invalid!("expected codes, scales and perhaps zero points"));
        };
        let suits = codebook.is_none() || (bits == 4 && weights.len() == 2);
        ensure!(suits, "a codebook is for codes of 4 bits without zero points");
        codes.expect(|dtype| dtype == DType::U8, "codes of uint8")?;
        codes.expect_rank(rank, "the codes")?;
        let (needed, found) = (depth.saturating_mul(bits).div_ceil(8), codes.dims[rank - 1]);
        let fits = found.known().is_none_or(|found| found >= needed);
        ensure!(fits, "{depth} codes of {bits} bits take {needed} bytes, found {found}");
        for factors in &weights[1..] {
            factors.expect(|dtype| dtype == DType::F32, "scales and zero points of float32")?;
            let expected = codes.with_dim(rank - 1, self.blocks().into());
            factors.expect_dims(&expected.dims, &format!("the factors of blocks of {block}"))?;
        }
        Ok(codes.with_dim(rank - 1, Dim::from(depth)).with_dtype(DType::F32))
    }

    /// The numbers that the operands stand for.
    pub fn decode(self, weights: &[&Tensor]) -> Result<Tensor> {
        let (mut shape, blocks) = (Shape::from(weights[0].shape()), self.blocks());
        let row_len = std::mem::replace(&mut shape[weights[0].shape().len() - 1], self.depth);
        let factor =
            |operand: usize, at| weights.get(operand).map(|own| own.get(at).float() as f32);
        let mut places = (0..).flat_map(|row| (0..self.depth).map(move |at| (row, at)));
        Tensor::from_fn(DType::F32, &shape, |_| {
            let (row, at) = places.next().unwrap_or_default();
            let code = self.code(&weights[0].bytes()[row * row_len..], at);
            let [scale, zero] = [1, 2].map(|own| factor(own, row * blocks + at / self.block));
            let number = match self.codebook {
                Some(codebook) => codebook.numbers()[usize::from(code)],
                None => f32::from(code) - zero.unwrap_or(self.middle().into()),
            };
            Ok((number * scale.unwrap_or_default()).into())
        })
    }
}

/// `(x, weights..)`: the product of [.., m, k] and the transposition of weights of [n, k].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BlockMatMul {
    /// That of the weights.
    pub format: BlockFormat,
    /// Whether the model allows x to be rounded to 8 bits, with a scale for each block.
    pub may_round: bool,
}

fn first_and_rest<T: Copy>(inputs: &[T]) -> Result<(T, &[T])> {
    let (&first, rest) = inputs.split_first().ok_or_else(|| invalid!("expected operands"))?;
    Ok((first, rest))
}

impl Primitive for BlockMatMul {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let (x, weights) = first_and_rest(inputs)?;
        x.expect_float()?;
        let weights = self.format.decoded(weights, 2)?.with_dtype(x.dtype);
        MatMul { transposed: true }.infer(&[x, &weights.into()])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        MatMul { transposed: true }.eval(&[inputs[0], &self.format.decode(&inputs[1..])?], results)
    }
}

/// `(indices, weights..)`: the rows of weights of [n, k] at the indices, as float32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BlockGather {
    /// That of the weights.
    pub format: BlockFormat,
}

impl Primitive for BlockGather {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let (indices, weights) = first_and_rest(inputs)?;
        Gather { axis: 0 }.infer(&[&self.format.decoded(weights, 2)?.into(), indices])
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        let rows = |table: &&Tensor| {
            let shape = [inputs[0].shape(), &table.shape()[1..]].concat();
            let ty = ValueType::fixed(table.dtype(), &shape);
            Ok(Gather { axis: 0 }.eval(&[table, inputs[0]], &[ty])?.remove(0))
        };
        let rows = inputs[1..].iter().map(rows).collect::<Result<Vec<_>>>()?;
        Ok(vec![self.format.decode(&Vec::from_iter(&rows))?])
    }
}
