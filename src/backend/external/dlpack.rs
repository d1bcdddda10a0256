//! DLPack's description of a tensor, which custom kernels and TVM's both take.

use std::ptr;

use serde::{Deserialize, Serialize};

use crate::tensor::DType;

/// `DLDataType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(C)]
#[serde(deny_unknown_fields)]
pub struct DataType {
    /// The kind of number.
    pub code: u8,
    /// The width of one lane.
    pub bits: u8,
    /// The numbers in one element.
    pub lanes: u16,
}

impl DataType {
    /// DLPack's name for an element type. Strings have none.
    pub fn of(dtype: DType) -> Option<Self> {
        let code = match dtype {
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => 0,
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => 1,
            DType::F16 | DType::F32 | DType::F64 => 2,
            DType::BF16 => 4,
            DType::Bool => 6,
            DType::Str => return None,
        };
        Some(Self { code, bits: 8 * dtype.size() as u8, lanes: 1 })
    }

    /// The element type that this is DLPack's name for.
    pub fn dtype(self) -> Option<DType> {
        use DType::*;
        let all = [F32, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F64, Bool];
        all.into_iter().find(|&dtype| Self::of(dtype) == Some(self))
    }

    /// The bytes of one element.
    pub fn size(self) -> usize {
        (usize::from(self.bits) * usize::from(self.lanes)).div_ceil(8)
    }
}

/// `DLTensor`.
#[derive(Debug)]
#[repr(C)]
pub struct DlTensor {
    /// The elements, from `byte_offset` on.
    pub data: *mut u8,
    /// The kind of device that they are on.
    pub device_type: i32,
    /// Which of that kind.
    pub device_id: i32,
    /// The rank.
    pub ndim: i32,
    /// The type of the elements.
    pub dtype: DataType,
    /// The size of each dimension.
    pub shape: *mut i64,
    /// The step along each dimension, in elements, or null for a dense tensor.
    pub strides: *const i64,
    /// See `data`.
    pub byte_offset: u64,
}

impl DlTensor {
    /// `kDLCPU`.
    pub const CPU: i32 = 1;

    /// A dense tensor on the CPU, which is valid for as long as `shape` and `data` are.
    #[inline]
    pub fn new(data: *const u8, dtype: DataType, shape: &[i64]) -> Self {
        Self {
            data: data.cast_mut(),
            device_type: Self::CPU,
            device_id: 0,
            ndim: shape.len() as i32,
            dtype,
            shape: shape.as_ptr().cast_mut(),
            strides: ptr::null(),
            byte_offset: 0,
        }
    }
}
