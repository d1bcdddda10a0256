//! The hash by which scikit-learn finds the column of a feature.

use bytemuck::cast_slice_mut;
use murmur3::murmur3_32_of_slice;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::graph::onnx::{Attribute, MICROSOFT_DOMAIN, OnnxWriter};
use crate::graph::stored::Stored;
use crate::graph::{Fact, Opaque, Primitive, ValueType, operands};
use crate::tensor::{DType, Tensor};

/// The 32-bit MurmurHash3 of the bytes of each string or number.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MurmurHash {
    /// What each hash starts from.
    pub seed: u32,
    /// Whether the result is int32, and not uint32.
    pub is_signed: bool,
}

impl Primitive for MurmurHash {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x] = operands(inputs)?;
        let fits = |dtype: DType| dtype == DType::Str || matches!(dtype.size(), 4 | 8);
        x.expect(fits, "strings, or numbers of 32 or 64 bits")?;
        Ok(vec![x.with_dtype(if self.is_signed { DType::I32 } else { DType::U32 })])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let x = inputs[0];
        let hashes = Tensor::build(results[0].dtype, x.shape(), |out| {
            let out = cast_slice_mut(out).iter_mut();
            let hash =
                |(out, bytes): (&mut u32, &[u8])| *out = murmur3_32_of_slice(bytes, self.seed);
            match x.dtype() {
                DType::Str => out.zip(x.strings().iter().map(str::as_bytes)).for_each(hash),
                dtype => out.zip(x.bytes().chunks_exact(dtype.size())).for_each(hash),
            }
            Ok(())
        });
        Ok(vec![hashes?])
    }
}

impl Stored for MurmurHash {
    const TAG: &str = "murmur_hash";
}

impl Opaque for MurmurHash {
    fn name(&self) -> &'static str {
        "MurmurHash"
    }

    fn export(&self, w: &mut dyn OnnxWriter, x: &[String], _: &[&Fact]) -> Result<Vec<String>> {
        let attributes =
            [("seed", Attribute::Int(self.seed.into())), ("positive", (!self.is_signed).into())];
        let hashes = w.node("MurmurHash3", x, &attributes, 1);
        w.move_to(MICROSOFT_DOMAIN);
        Ok(hashes)
    }

    fn keeps_apart(&self, _: usize, _: usize) -> bool {
        true
    }
}
