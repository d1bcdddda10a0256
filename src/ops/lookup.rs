//! Finds numbers or strings among the keys of a table.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::Builder;
use crate::error::{Result, invalid};
use crate::graph::onnx::{Attribute, ML_DOMAIN, OnnxWriter, unsupported};
use crate::graph::stored::Stored;
use crate::graph::{Fact, Opaque, Primitive, Value, ValueType, operands};
use crate::tensor::{DType, Tensor};

fn compare((a, i): (&Tensor, usize), (b, j): (&Tensor, usize)) -> Ordering {
    if a.dtype() == DType::Str {
        a.strings()[i].cmp(&b.strings()[j])
    } else {
        a.get(i).rank(b.get(j))
    }
}

impl Builder {
    /// The int64 index of each element of `x` among `keys`, or else their number. Of equal keys the
    /// first counts, and NaN equals NaN.
    pub fn lookup(&mut self, x: Value, keys: &Tensor) -> Result<Value> {
        let mut order: Vec<usize> = (0..keys.len()).collect();
        order.sort_by(|&i, &j| compare((keys, i), (keys, j)));
        order.dedup_by(|&mut i, &mut j| compare((keys, i), (keys, j)).is_eq());
        let indices = self.tabulate(DType::I64, &[order.len() + 1], |at| {
            *order.get(at[0]).unwrap_or(&keys.len())
        })?;
        let sorted = Tensor::collect(keys.dtype(), &[order.len()], |at| Ok((keys, order[at[0]])));
        let sorted = self.constant(sorted?);
        let found = self.apply(BinarySearch, &[x, sorted])?;
        self.gather(indices, found, 0)
    }
}

/// `(x, keys)`: as [`Builder::lookup`], for keys that ascend.
#[derive(Debug, Serialize, Deserialize)]
pub struct BinarySearch;

impl Primitive for BinarySearch {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x, keys] = operands(inputs)?;
        x.expect_like(keys)?;
        keys.expect_rank(1, "the keys")?;
        Ok(vec![x.with_dtype(DType::I64)])
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        let [x, keys] = operands(inputs)?;
        let search = |at: usize| {
            let (mut low, mut high) = (0, keys.len());
            while low < high {
                let middle = low.midpoint(high);
                match compare((keys, middle), (x, at)) {
                    Ordering::Less => low = middle + 1,
                    Ordering::Equal => return middle,
                    Ordering::Greater => high = middle,
                }
            }
            keys.len()
        };
        Ok(vec![Tensor::from_scalars(DType::I64, x.shape(), (0..x.len()).map(search))?])
    }
}

impl Stored for BinarySearch {
    const TAG: &str = "binary_search";
}

impl Opaque for BinarySearch {
    fn name(&self) -> &'static str {
        "BinarySearch"
    }

    fn export(&self, w: &mut dyn OnnxWriter, x: &[String], facts: &[&Fact]) -> Result<Vec<String>> {
        let keys = facts[1].to_tensor()?.ok_or_else(|| invalid!("the keys are not constant"))?;
        let listed = match keys.dtype() {
            DType::Str => ("keys_strings", Attribute::Texts(keys.owned_strings())),
            DType::I64 => {
                ("keys_int64s", Attribute::Ints(keys.scalars().map(|key| key.to_i64()).collect()))
            }
            DType::F32 => (
                "keys_floats",
                Attribute::Floats(keys.scalars().map(|key| key.float() as f32).collect()),
            ),
            other => return Err(unsupported(format_args!("a table with keys of {other}"))),
        };
        let indices = Attribute::Ints((0..keys.len() as i64).collect());
        let attributes = [listed, ("values_int64s", indices), ("default_int64", keys.len().into())];
        let found = w.node("LabelEncoder", &x[..1], &attributes, 1);
        w.move_to(ML_DOMAIN);
        Ok(found)
    }

    fn keeps_apart(&self, _: usize, _: usize) -> bool {
        true
    }
}
