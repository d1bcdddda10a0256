//! Finds the distinct slices of a tensor.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::Builder;
use crate::error::Result;
use crate::graph::onnx::OnnxWriter;
use crate::graph::stored::Stored;
use crate::graph::{Dim, Fact, Opaque, Primitive, Sizing, Value, ValueType, Values, operands};
use crate::tensor::{DType, Scalar, Tensor, try_collect, try_with_capacity};

impl Builder {
    /// The distinct slices along an axis, in ascending order if `sorted` and else as they first
    /// occur. Then, as int64: where each first occurs, which of them each slice of `x` is, and how
    /// often each occurs.
    pub fn unique(&mut self, x: Value, axis: i64, sorted: bool) -> Result<Values> {
        let rows = self.move_axis(x, axis, 0)?;
        let mut results = self.apply_many(Distinct { sorted }, &[rows])?;
        results.insert(0, self.gather(x, results[0], axis)?);
        Ok(results)
    }
}

/// The three int64 results of [`Builder::unique`], along axis 0.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Distinct {
    /// Whether they come in ascending order.
    pub sorted: bool,
}

impl Primitive for Distinct {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x] = operands(inputs)?;
        x.expect_axis(0)?;
        Ok([Dim::UNKNOWN, x.dims[0], Dim::UNKNOWN].map(|n| ValueType::new(DType::I64, [n])).into())
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        let x = inputs[0];
        let (count, width) = (x.shape()[0], x.shape()[1..].iter().product::<usize>());
        let elements = |a: usize, b: usize| match x.dtype() {
            DType::Str => x.strings()[a].cmp(&x.strings()[b]),
            _ => x.get(a).rank(x.get(b)),
        };
        let compare = |&a: &usize, &b: &usize| {
            let mut orders = (0..width).map(|at| elements(a * width + at, b * width + at));
            orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        };
        let (mut rows, mut groups) = (try_with_capacity(count)?, try_with_capacity(count)?);
        if width == 1 && !matches!(x.dtype(), DType::Str | DType::U64) {
            let mut keyed =
                try_collect(x.scalars().zip(0..).map(|(own, row)| Ok((key(own, x.dtype()), row))))?;
            keyed.sort_unstable_by_key(|&(key, row)| u128::from(key) << 64 | row as u128);
            rows.extend(keyed.iter().map(|&(_, row)| row));
            let mut rest = &rows[..];
            groups.extend(
                keyed.chunk_by(|a, b| a.0 == b.0).filter_map(|own| rest.split_off(..own.len())),
            );
        } else {
            rows.extend(0..count);
            rows.sort_unstable_by(|a, b| compare(a, b).then(a.cmp(b)));
            groups.extend(rows.chunk_by(|a, b| compare(a, b).is_eq()));
        }
        if !self.sorted {
            groups.sort_unstable_by_key(|group| group[0]);
        }
        let inverse = Tensor::build(DType::I64, &[count], |bytes| {
            for (which, group) in groups.iter().enumerate() {
                group.iter().for_each(|&row| DType::I64.write(bytes, row, which.into()));
            }
            Ok(())
        })?;
        let each = |of: fn(&&[usize]) -> usize| {
            Tensor::from_scalars(DType::I64, &[groups.len()], groups.iter().map(of))
        };
        Ok(vec![each(|group| group[0])?, inverse, each(|group| group.len())?])
    }

    fn sizing(&self) -> Sizing {
        Sizing::Data
    }
}

/// A number that is ordered as [`Scalar::rank`] orders those of one type.
fn key(x: Scalar, dtype: DType) -> u64 {
    const SIGN: u64 = 1 << 63;
    match (x.float() + 0.0).to_bits() {
        _ if !dtype.is_float() => x.to_i64().cast_unsigned() ^ SIGN,
        _ if x.is_nan() => u64::MAX,
        bits if bits & SIGN == 0 => bits | SIGN,
        bits => !bits,
    }
}

impl Stored for Distinct {
    const TAG: &str = "distinct";
}

impl Opaque for Distinct {
    fn name(&self) -> &'static str {
        "Distinct"
    }

    fn export(&self, w: &mut dyn OnnxWriter, x: &[String], facts: &[&Fact]) -> Result<Vec<String>> {
        let dtype = facts[0].dtype;
        let rows = w.cast(&x[0], if dtype == DType::BF16 { DType::F32 } else { dtype });
        let attributes = [("axis", 0.into()), ("sorted", self.sorted.into())];
        Ok(w.node("Unique", &[rows], &attributes, 4).split_off(1))
    }
}
