//! Named tensors, in the safetensors format.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::json;

use super::file;
use crate::error::{Result, error, invalid};
use crate::tensor::{DType, Tensor};

/// Tensors by name.
#[derive(Debug, Default)]
pub struct Constants(pub BTreeMap<String, Tensor>);

const ELEMENT_TYPES: [(Dtype, DType); 13] = [
    (Dtype::BOOL, DType::Bool),
    (Dtype::I8, DType::I8),
    (Dtype::I16, DType::I16),
    (Dtype::I32, DType::I32),
    (Dtype::I64, DType::I64),
    (Dtype::U8, DType::U8),
    (Dtype::U16, DType::U16),
    (Dtype::U32, DType::U32),
    (Dtype::U64, DType::U64),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
];

impl Constants {
    /// The tensors in the file at `path`.
    pub fn load(path: &Path) -> Result<Self> {
        let tensors = file::parse(path, |bytes| {
            let parsed = SafeTensors::deserialize(bytes)
                .map_err(|error| invalid!("not a whole safetensors file: {error}"))?;
            parsed.iter().map(|(name, view)| Ok((name.into(), tensor(name, &view)?))).collect()
        });
        tensors.map(Self)
    }

    /// Writes the tensors to `path`.
    pub fn store(&self, path: &Path) -> Result<()> {
        // The widest elements come first, so that each tensor is aligned for its own.
        let mut tensors: Vec<_> = self.0.iter().collect();
        tensors.sort_by_key(|(_, tensor)| Reverse(tensor.dtype().size()));
        let (mut entries, mut end) = (serde_json::Map::new(), 0);
        for (name, tensor) in &tensors {
            let (dtype, shape, start) = (element_type(tensor)?, tensor.shape(), end);
            end += tensor.bytes().len();
            let entry = json!({"dtype": dtype, "shape": shape, "data_offsets": [start, end]});
            entries.insert(name.to_string(), entry);
        }
        // The crate would copy all tensors into one allocation, which could not fail.
        let mut header = serde_json::Value::Object(entries).to_string().into_bytes();
        header.resize(header.len().next_multiple_of(8), b' ');
        let data = tensors.iter().map(|(_, tensor)| tensor.bytes());
        let length = (header.len() as u64).to_le_bytes();
        file::replace(path, [&length[..], &header].into_iter().chain(data))
    }
}

fn tensor(name: &str, view: &TensorView) -> Result<Tensor> {
    let found = view.dtype();
    match ELEMENT_TYPES.iter().find(|(theirs, _)| *theirs == found) {
        Some((_, DType::Bool)) => Tensor::from_scalars(
            DType::Bool,
            view.shape(),
            view.data().iter().map(|&byte| byte != 0),
        ),
        Some(&(_, dtype)) => Tensor::from_bytes(dtype, view.shape(), view.data()),
        None => Err(error!(UnsupportedType, "tensor {name:?} has the element type {found}")),
    }
}

fn element_type(tensor: &Tensor) -> Result<Dtype> {
    let pair = ELEMENT_TYPES.iter().find(|(_, ours)| *ours == tensor.dtype());
    pair.map(|&(theirs, _)| theirs)
        .ok_or_else(|| error!(UnsupportedType, "strings cannot be stored"))
}
