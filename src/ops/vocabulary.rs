//! Finds numbers or strings among some keys.

use std::iter::zip;

use bytemuck::cast_slice;
use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::tensor::{DType, Scalar, Tensor, try_collect, try_concat};

/// How many times as many entries as keys a table may have.
const SPARSITY: usize = 16;

/// The position of each key. Of equal keys the first counts, and NaN equals NaN.
#[derive(Debug)]
pub struct Vocabulary {
    index: Index,
    /// The number of keys, which stands for all that is not among them.
    missing: i64,
}

#[derive(Debug)]
enum Index {
    Strings(FxHashMap<String, i64>),
    /// By how far each lies above the least.
    Numbers(i128, FxHashMap<u64, i64>),
    /// Likewise, with one more entry for all others. No branch could foresee which are known.
    Table(i128, Vec<i64>),
}

/// Equal numbers of one kind have the same.
fn identity(number: Scalar) -> i128 {
    match number {
        Scalar::Int(whole) => whole,
        Scalar::Float(x) if x.is_nan() => f64::NAN.to_bits().into(),
        Scalar::Float(x) => (x + 0.0).to_bits().into(),
    }
}

fn positions<K: Eq + std::hash::Hash>(
    keys: impl ExactSizeIterator<Item = Result<K>>,
) -> Result<FxHashMap<K, i64>> {
    let mut all = FxHashMap::default();
    all.try_reserve(keys.len())?;
    zip(keys, 0..).try_for_each(|(key, at)| key.map(|key| _ = all.entry(key).or_insert(at)))?;
    Ok(all)
}

impl Vocabulary {
    pub fn new(keys: &Tensor) -> Result<Self> {
        let missing = keys.len() as i64;
        if keys.dtype() == DType::Str {
            let index = positions(keys.strings().iter().map(|key| try_concat(&[key])))?;
            return Ok(Self { index: Index::Strings(index), missing });
        }
        let least = keys.scalars().map(identity).min().unwrap_or(0);
        let numbers = positions(keys.scalars().map(|key| Ok((identity(key) - least) as u64)))?;
        let index = match numbers.keys().max() {
            Some(&most) if most < (SPARSITY * keys.len()) as u64 => {
                let entry = |offset| Ok(numbers.get(&offset).copied().unwrap_or(missing));
                Index::Table(least, try_collect((0..=most + 1).map(entry))?)
            }
            _ => Index::Numbers(least, numbers),
        };
        Ok(Self { index, missing })
    }

    /// Fills `out` with the position of each element of `x`, which is of the same kind as the keys.
    pub fn find(&self, x: &Tensor, out: &mut [i64]) {
        let Index::Strings(index) = &self.index else {
            return self.find_numbers(x.dtype(), x.bytes(), out);
        };
        for (out, text) in zip(out, x.strings().iter()) {
            *out = index.get(text).copied().unwrap_or(self.missing);
        }
    }

    /// Likewise, for the first numbers in some aligned bytes.
    pub fn find_numbers(&self, dtype: DType, bytes: &[u8], out: &mut [i64]) {
        match &self.index {
            Index::Table(least, table) => map(dtype, bytes, out, |key| {
                let offset = usize::try_from(key - least).unwrap_or(usize::MAX);
                table[offset.min(table.len() - 1)]
            }),
            Index::Numbers(least, index) => map(dtype, bytes, out, |key| {
                let found = u64::try_from(key - least).ok().and_then(|offset| index.get(&offset));
                found.copied().unwrap_or(self.missing)
            }),
            Index::Strings(_) => out.fill(self.missing),
        }
    }
}

/// Fills `out` with a function of the identity of each number. The usual types have loops of their own.
fn map(dtype: DType, bytes: &[u8], out: &mut [i64], find: impl Fn(i128) -> i64) {
    match dtype {
        _ if out.is_empty() => {}
        DType::I64 => {
            zip(out, cast_slice(bytes)).for_each(|(out, &x): (_, &i64)| *out = find(x.into()))
        }
        DType::F32 => zip(out, cast_slice(bytes))
            .for_each(|(out, &x): (_, &f32)| *out = find(identity(x.into()))),
        _ => zip(out, 0..).for_each(|(out, at)| *out = find(identity(dtype.read(bytes, at)))),
    }
}
