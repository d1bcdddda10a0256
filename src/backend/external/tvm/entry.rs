//! The types of a TVM graph's tensors, and the types of ours that hold the same bytes.

use std::fmt;

use crate::backend::external::dlpack::{DataType, DlTensor};
use crate::error::{Result, ensure, error, invalid};
use crate::graph::ValueType;
use crate::tensor::{DType, Shape, shape};

/// TVM's name, code and usual width for each kind of number.
const KINDS: [(&str, u8, u8); 7] = [
    ("int", 0, 32),
    ("uint", 1, 32),
    ("float", 2, 32),
    ("handle", 3, 64),
    ("bfloat", 4, 16),
    ("e4m3_float", 6, 8),
    ("e5m2_float", 7, 8),
];

/// The element type and the shape of one tensor, which are known to fit in memory.
#[derive(Clone, PartialEq, Eq)]
pub struct EntryType {
    dtype: DataType,
    sizes: Vec<i64>,
    /// See [`EntryType::size`].
    size: usize,
}

impl EntryType {
    /// TVM's booleans, which take a byte each.
    pub const BOOL: DataType = DataType { code: 1, bits: 1, lanes: 1 };

    /// Checks a type and a shape.
    pub fn new(dtype: DataType, sizes: Vec<i64>) -> Result<Self> {
        ensure!(dtype.size() > 0, "expected an element type, found {dtype:?}");
        let shape: Option<Shape> = sizes.iter().map(|&size| size.try_into().ok()).collect();
        let mut shape =
            shape.ok_or_else(|| invalid!("a size cannot be negative, found {sizes:?}"))?;
        shape.push(dtype.size());
        Ok(Self { dtype, size: shape::element_count(&shape)?, sizes })
    }

    /// Like [`EntryType::new`], for a name such as `float32`, `uint1` or `int8x4`.
    pub fn named(name: &str, sizes: Vec<i64>) -> Result<Self> {
        let parse = |&(kind, code, usual): &(&str, u8, u8)| {
            let width = name.strip_prefix(kind)?;
            let (bits, lanes) = width.split_once('x').unwrap_or((width, "1"));
            let bits = if bits.is_empty() { usual } else { bits.parse().ok()? };
            Some(DataType { code, bits, lanes: lanes.parse().ok()? })
        };
        let dtype = if name == "bool" { Some(Self::BOOL) } else { KINDS.iter().find_map(parse) };
        let unknown = || error!(UnsupportedType, "the element type {name:?} is not known");
        Self::new(dtype.ok_or_else(unknown)?, sizes)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DataType {
        self.dtype
    }

    /// The size of each dimension.
    pub fn sizes(&self) -> &[i64] {
        &self.sizes
    }

    /// The number of bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The same elements in one dimension.
    #[must_use]
    pub fn flattened(&self) -> Self {
        Self { sizes: vec![(self.size / self.dtype.size()) as i64], ..*self }
    }

    /// The type that the tensor has in a graph of ours. Lanes become a last dimension, and elements
    /// that we have no type for become bytes.
    pub fn value_type(&self) -> ValueType {
        let dtype = match (DataType { lanes: 1, ..self.dtype }).dtype() {
            _ if self.dtype == Self::BOOL => DType::Bool,
            // TVM uses the code of DLPack's booleans for a kind of float.
            Some(DType::Bool) | None => DType::U8,
            Some(dtype) => dtype,
        };
        let lanes = Some(self.dtype.size() / dtype.size()).filter(|&lanes| lanes > 1);
        ValueType::new(dtype, self.sizes.iter().map(|&size| size as usize).chain(lanes))
    }

    /// The tensor of this type at `data`, which is valid for as long as both are.
    #[inline]
    pub fn at(&self, data: *const u8) -> DlTensor {
        DlTensor::new(data, self.dtype, &self.sizes)
    }
}

impl fmt::Debug for EntryType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let DataType { code, bits, lanes } = self.dtype;
        match KINDS.iter().find(|kind| kind.1 == code) {
            Some((kind, ..)) => write!(f, "{kind}{bits}")?,
            None => write!(f, "custom[{code}]{bits}")?,
        }
        if lanes != 1 {
            write!(f, "x{lanes}")?;
        }
        write!(f, "{:?}", self.sizes)
    }
}
