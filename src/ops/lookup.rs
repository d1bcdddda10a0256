//! The operator that finds the keys of a table.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use bytemuck::cast_slice_mut;

use super::Builder;
use super::vocabulary::Vocabulary;
use crate::error::Result;
use crate::graph::onnx::{Attribute, ML_DOMAIN, OnnxWriter, unsupported};
use crate::graph::stored::Stored;
use crate::graph::{Fact, Opaque, Primitive, RowKernel, Value, ValueType, operands};
use crate::tensor::{DType, Tensor};

impl Builder {
    /// The int64 index of each element of `x` among `keys`, or else their number. Of equal keys the
    /// first counts, and NaN equals NaN.
    pub fn lookup(&mut self, x: Value, keys: &Tensor) -> Result<Value> {
        self.apply(Lookup::new(keys.clone())?, &[x])
    }
}

/// See [`Builder::lookup`].
#[derive(Clone)]
pub struct Lookup {
    /// What it looks among.
    pub keys: Tensor,
    vocabulary: Arc<Vocabulary>,
}

impl Lookup {
    /// Indexes the keys.
    pub fn new(keys: Tensor) -> Result<Self> {
        Ok(Self { vocabulary: Vocabulary::new(&keys)?.into(), keys })
    }
}

impl Primitive for Lookup {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x] = operands(inputs)?;
        x.expect_like(&ValueType::from(&self.keys))?;
        Ok(vec![x.with_dtype(DType::I64)])
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        let find = |out: &mut [u8]| {
            self.vocabulary.find(inputs[0], cast_slice_mut(out));
            Ok(())
        };
        Ok(vec![Tensor::build(DType::I64, inputs[0].shape(), find)?])
    }
}

impl RowKernel for Lookup {
    fn task(&self) -> [usize; 2] {
        [size_of::<i64>(), 8192]
    }

    fn run(&self, inputs: &[&[u8]], first: usize, out: &mut [u8], _: &mut [f32]) -> Result<()> {
        let dtype = self.keys.dtype();
        self.vocabulary.find_numbers(
            dtype,
            &inputs[0][first * dtype.size()..],
            cast_slice_mut(out),
        );
        Ok(())
    }
}

impl Stored for Lookup {
    const TAG: &str = "lookup";
}

impl Opaque for Lookup {
    fn name(&self) -> &'static str {
        "Lookup"
    }

    fn export(&self, w: &mut dyn OnnxWriter, x: &[String], _: &[&Fact]) -> Result<Vec<String>> {
        let (keys, texts) = (&self.keys, self.keys.strings().to_vec()?);
        let listed = match keys.dtype() {
            DType::Str => ("keys_strings", Attribute::Texts(&texts)),
            DType::I64 => {
                ("keys_int64s", Attribute::Ints(keys.scalars().map(|key| key.to_i64()).collect()))
            }
            DType::F32 => (
                "keys_floats",
                Attribute::Floats(keys.scalars().map(|key| key.float() as f32).collect()),
            ),
            other => return Err(unsupported(format_args!("a table with keys of {other}"))),
        };
        // Equal keys get one index, whichever of them a reader takes.
        let mut indices = vec![0; keys.len()];
        self.vocabulary.find(keys, &mut indices);
        let attributes = [
            listed,
            ("values_int64s", Attribute::Ints(indices)),
            ("default_int64", keys.len().into()),
        ];
        let found = w.node("LabelEncoder", x, &attributes, 1);
        w.move_to(ML_DOMAIN);
        Ok(found)
    }

    fn kernel(&self, _: &[&ValueType]) -> Result<Option<Box<dyn Any>>> {
        Ok(Some(self.clone().into_any()))
    }

    fn keeps_apart(&self, _: usize, _: usize) -> bool {
        true
    }
}

impl fmt::Debug for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Lookup")
    }
}
