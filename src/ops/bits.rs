//! Operators on how numbers are stored: their bits, and codes packed several to a word.

use std::any::Any;

use serde::{Deserialize, Serialize};

use super::Builder;
use crate::error::{Result, ensure, invalid};
use crate::graph::onnx::{Attribute, OnnxWriter};
use crate::graph::primitive::{Binary, Pad, Reduction};
use crate::graph::stored::Stored;
use crate::graph::{Dim, Fact, Opaque, Primitive, RowKernel, Value, ValueType, operands};
use crate::tensor::{DType, Tensor};

/// How small codes are packed: `group` digits in base `radix` make a number, and the bits of those
/// numbers follow one another. The least significant always comes first.
#[derive(Clone, Copy, Debug)]
pub struct Packing {
    radix: i64,
    group: usize,
    /// The bits of one number.
    width: usize,
}

impl Packing {
    /// Fails unless a code fits a byte and a group an int64.
    pub fn new(radix: i64, group: usize) -> Result<Self> {
        ensure!((2..=256).contains(&radix), "the radix must be from 2 to 256, found {radix}");
        let count = u32::try_from(group).ok().and_then(|group| radix.checked_pow(group));
        let count = count.filter(|_| group > 0);
        let count = count.ok_or_else(|| invalid!("cannot group {group} digits in base {radix}"))?;
        Ok(Self { radix, group, width: (count - 1).ilog2() as usize + 1 })
    }
}

impl Builder {
    /// Packs the codes along the last axis into unsigned words of type `word`.
    pub fn pack(&mut self, packing: Packing, codes: Value, word: DType) -> Result<Value> {
        let codes = self.cast(codes, DType::I64)?;
        let numbers = self.join_digits(codes, packing.radix, packing.group)?;
        let bits = self.split_digits(numbers, 2, packing.width)?;
        let words = self.join_digits(bits, 2, 8 * word.size())?;
        self.cast(words, word)
    }

    /// The first `count` codes along the last axis of what [`Builder::pack`] gave, as uint8.
    pub fn unpack(&mut self, packing: Packing, words: Value, count: usize) -> Result<Value> {
        let (word, found) = (8 * self[words].dtype.size(), self.size(words, -1)?);
        let used = count.div_ceil(packing.group).saturating_mul(packing.width);
        let expected = used.div_ceil(word);
        ensure!(expected == found, "{count} codes take {expected} words, found {found}");
        let words = self.cast(words, DType::I64)?;
        let bits = self.split_digits(words, 2, word)?;
        let bits = self.slice(bits, -1, [0, used as i64, 1])?;
        let numbers = self.join_digits(bits, 2, packing.width)?;
        let codes = self.split_digits(numbers, packing.radix, packing.group)?;
        let codes = self.slice(codes, -1, [0, count as i64, 1])?;
        self.cast(codes, DType::U8)
    }

    fn powers(&mut self, radix: i64, count: usize) -> Result<Value> {
        self.ints(&(0..count as u32).map(|place| radix.wrapping_pow(place)).collect::<Vec<_>>())
    }

    /// Makes one number of each `count` digits along the last axis, which zeros fill up.
    fn join_digits(&mut self, digits: Value, radix: i64, count: usize) -> Result<Value> {
        let length = self.size(digits, -1)?;
        let amounts = self.ints(&[0, (length.next_multiple_of(count) - length) as i64])?;
        let filled = self.pad(Pad::Constant, [digits, amounts], None, Some(&[-1]))?;
        let mut dims = self.dims(digits)?;
        dims.pop();
        dims.extend([length.div_ceil(count), count].map(Dim::from));
        let (groups, powers) = (self.reshape(filled, &dims)?, self.powers(radix, count)?);
        let terms = self.mul(groups, powers)?;
        self.reduce(Reduction::Sum, terms, &[-1], false)
    }

    /// Puts `count` digits in the place of each number along the last axis.
    fn split_digits(&mut self, numbers: Value, radix: i64, count: usize) -> Result<Value> {
        let length = self.dim(numbers, -1)? * count.into();
        let dims = self[numbers].with_dim(self.axis(numbers, -1)?, length).dims;
        let (column, powers) = (self.along_axis(numbers, 1)?, self.powers(radix, count)?);
        let shifted = self.div(column, powers)?;
        let digits = self.with_scalar(Binary::Mod, shifted, radix)?;
        self.reshape(digits, &dims)
    }

    /// The bits of `x` as elements of another type of the same size.
    pub fn bit_cast(&mut self, x: Value, to: DType) -> Result<Value> {
        self.apply(BitCast { to }, &[x])
    }
}

/// See [`Builder::bit_cast`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BitCast {
    /// The element type of the result.
    pub to: DType,
}

impl Primitive for BitCast {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x] = operands(inputs)?;
        let (from, to) = (x.dtype, self.to);
        let fits = from.size() == to.size() && from != DType::Str && to != DType::Str;
        ensure!(fits, "the bits of {from} cannot be read as {to}");
        Ok(vec![x.with_dtype(to)])
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        let x = inputs[0];
        // A bool must be 0 or 1, whatever the byte was.
        Ok(vec![match self.to {
            DType::Bool => Tensor::from_scalars(self.to, x.shape(), x.scalars())?,
            _ => Tensor::from_bytes(self.to, x.shape(), x.bytes())?,
        }])
    }
}

impl Stored for BitCast {
    const TAG: &str = "bit_cast";
}

impl Opaque for BitCast {
    fn name(&self) -> &'static str {
        "BitCast"
    }

    fn kernel(&self, _: &[&ValueType]) -> Result<Option<Box<dyn Any>>> {
        Ok((self.to != DType::Bool).then(|| SameBytes.into_any()))
    }

    fn export(&self, w: &mut dyn OnnxWriter, x: &[String], _: &[&Fact]) -> Result<Vec<String>> {
        w.require(26);
        Ok(w.node("BitCast", x, &[("to", Attribute::ElementType(self.to))], 1))
    }
}

#[derive(Debug)]
struct SameBytes;

impl RowKernel for SameBytes {
    fn task(&self) -> [usize; 2] {
        [1, 64 << 10]
    }

    fn run(&self, inputs: &[&[u8]], first: usize, out: &mut [u8], _: &mut [f32]) -> Result<()> {
        out.copy_from_slice(&inputs[0][first..][..out.len()]);
        Ok(())
    }
}
