//! Element types, and how each is laid out in memory.

use std::fmt;

use bytemuck::{Pod, pod_read_unaligned};
use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use super::Scalar;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum DType {
    #[serde(rename = "int8")]
    I8,
    #[serde(rename = "int16")]
    I16,
    #[serde(rename = "int32")]
    I32,
    #[serde(rename = "int64")]
    I64,
    #[serde(rename = "uint8")]
    U8,
    #[serde(rename = "uint16")]
    U16,
    #[serde(rename = "uint32")]
    U32,
    #[serde(rename = "uint64")]
    U64,
    #[serde(rename = "float16")]
    F16,
    #[serde(rename = "bfloat16")]
    BF16,
    #[serde(rename = "float32")]
    F32,
    #[serde(rename = "float64")]
    F64,
    /// One byte, 0 or 1.
    #[serde(rename = "bool")]
    Bool,
    /// UTF-8 text, which is never stored as plain bytes.
    #[serde(rename = "string")]
    Str,
}

impl DType {
    /// The bytes that one element takes in a caller's buffer, where a string is a pointer.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
            Self::Str => size_of::<usize>(),
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is a signed or unsigned integer type.
    pub const fn is_integer(self) -> bool {
        self.is_number() && !self.is_float()
    }

    /// Whether arithmetic is defined on this type.
    pub const fn is_number(self) -> bool {
        !matches!(self, Self::Bool | Self::Str)
    }

    /// The least and the greatest value, which for floats are the infinities.
    pub fn limits(self) -> (Scalar, Scalar) {
        let bits = 8 * self.size();
        let (low, high): (i128, i128) = match self {
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => (-1 << (bits - 1), 1 << (bits - 1)),
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => (0, 1 << bits),
            Self::Bool | Self::Str => (0, 2),
            _ => return (f64::NEG_INFINITY.into(), f64::INFINITY.into()),
        };
        (Scalar::Int(low), Scalar::Int(high - 1))
    }

    /// Element `index` of `bytes`, which need no alignment.
    #[inline(always)]
    pub fn read(self, bytes: &[u8], index: usize) -> Scalar {
        fn at<T: Pod>(bytes: &[u8], index: usize) -> T {
            pod_read_unaligned(&bytes[index * size_of::<T>()..][..size_of::<T>()])
        }
        match self {
            Self::I8 => Scalar::Int(at::<i8>(bytes, index).into()),
            Self::I16 => Scalar::Int(at::<i16>(bytes, index).into()),
            Self::I32 => Scalar::Int(at::<i32>(bytes, index).into()),
            Self::I64 => Scalar::Int(at::<i64>(bytes, index).into()),
            Self::U8 => Scalar::Int(at::<u8>(bytes, index).into()),
            Self::U16 => Scalar::Int(at::<u16>(bytes, index).into()),
            Self::U32 => Scalar::Int(at::<u32>(bytes, index).into()),
            Self::U64 => Scalar::Int(at::<u64>(bytes, index).into()),
            Self::F16 => Scalar::Float(at::<f16>(bytes, index).into()),
            Self::BF16 => Scalar::Float(at::<bf16>(bytes, index).into()),
            Self::F32 => Scalar::Float(at::<f32>(bytes, index).into()),
            Self::F64 => Scalar::Float(at(bytes, index)),
            Self::Bool => (bytes[index] != 0).into(),
            Self::Str => unreachable!("shape rules keep strings from arithmetic"),
        }
    }

    /// Stores `value` as element `index` of `bytes`. Floats round to nearest and integers wrap.
    #[inline(always)]
    pub fn write(self, bytes: &mut [u8], index: usize, value: Scalar) {
        fn put<T: Pod>(bytes: &mut [u8], index: usize, value: T) {
            bytes[index * size_of::<T>()..][..size_of::<T>()]
                .copy_from_slice(bytemuck::bytes_of(&value));
        }
        match self {
            Self::I8 | Self::U8 => put(bytes, index, value.int() as u8),
            Self::I16 | Self::U16 => put(bytes, index, value.int() as u16),
            Self::I32 | Self::U32 => put(bytes, index, value.int() as u32),
            Self::I64 | Self::U64 => put(bytes, index, value.int() as u64),
            // `from_f64` drops the low bits first, and so takes some numbers for ties.
            Self::F16 => put(bytes, index, f16::from_f32(value.float() as f32)),
            Self::BF16 => put(bytes, index, bf16::from_f32(value.float() as f32)),
            Self::F32 => put(bytes, index, value.float() as f32),
            Self::F64 => put(bytes, index, value.float()),
            Self::Bool => put(bytes, index, u8::from(value.is_true())),
            Self::Str => unreachable!("shape rules keep strings from arithmetic"),
        }
    }

    /// What `value` becomes when it is stored in this type.
    pub fn round(self, value: Scalar) -> Scalar {
        let mut bytes = [0; 8];
        self.write(&mut bytes, 0, value);
        self.read(&bytes, 0)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::I8 => "int8",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::U8 => "uint8",
            Self::U16 => "uint16",
            Self::U32 => "uint32",
            Self::U64 => "uint64",
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::Bool => "bool",
            Self::Str => "string",
        })
    }
}

/// A Rust type that is the element of tensors of one [`DType`].
pub trait Element: Pod {
    /// The element type.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),+) => {
        $(impl Element for $rust { const DTYPE: DType = DType::$dtype; })+
    };
}

elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);
elements!(f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);
