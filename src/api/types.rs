//! The types of elements, of tensors, and of a model's inputs and outputs.

use std::fmt;

use super::Result;
use crate::error::ensure;
use crate::graph::{Declaration, Metadata, ValueType};
use crate::session;
use crate::tensor::DType;

macro_rules! element_types {
    ($($name:ident: $doc:literal,)+) => {
        /// The type of a tensor's elements. It displays as `float32`, `uint8` and so on.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = $doc] $name,)+
        }

        impl ElementType {
            pub(super) fn of(dtype: DType) -> Self {
                match dtype { $(DType::$name => Self::$name,)+ }
            }

            pub(super) fn dtype(self) -> DType {
                match self { $(Self::$name => DType::$name,)+ }
            }
        }
    };
}

element_types! {
    I8: "`i8`.",
    I16: "`i16`.",
    I32: "`i32`.",
    I64: "`i64`.",
    U8: "`u8`.",
    U16: "`u16`.",
    U32: "`u32`.",
    U64: "`u64`.",
    F16: "IEEE 754 binary16.",
    BF16: "The upper half of an `f32`.",
    F32: "`f32`.",
    F64: "`f64`.",
    Bool: "`bool`.",
    Str: "UTF-8 text.",
}

impl ElementType {
    /// The bytes of one element. A string has no fixed size.
    pub fn size(self) -> Option<usize> {
        (self != Self::Str).then(|| self.dtype().size())
    }

    /// Whether it is a floating-point type.
    pub fn is_float(self) -> bool {
        self.dtype().is_float()
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dtype().fmt(f)
    }
}

/// An element type, and a shape that may be partly open. It displays as `float32[?, 64]`.
#[derive(Clone, PartialEq, Eq)]
pub struct TensorType(ValueType);

impl TensorType {
    pub(super) fn of(ty: &ValueType) -> Self {
        Self(ty.anonymous())
    }

    /// The type of the elements.
    pub fn element_type(&self) -> ElementType {
        ElementType::of(self.0.dtype)
    }

    /// The sizes, with `None` for each that is open. If even the rank is, there are none.
    pub fn shape(&self) -> Option<Vec<Option<usize>>> {
        self.0.ranked.then(|| self.0.dims.iter().map(|dim| dim.known()).collect())
    }

    /// Whether a tensor of this type can have `shape`.
    pub fn admits(&self, shape: &[usize]) -> bool {
        self.0.admits(shape)
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

/// One size of a shape, as a file writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size<'a> {
    /// A number.
    Fixed(usize),
    /// An open size with a name, such as `batch`.
    Named(&'a str),
    /// An open size without one.
    Open,
}

/// An input or an output of a model. It displays as `"image" float32[?, 64]`.
#[derive(Clone, PartialEq, Eq)]
pub struct Port {
    name: String,
    ty: TensorType,
    declared: Declaration,
}

impl Port {
    pub(super) fn of(port: &session::Port, metadata: &Metadata) -> Self {
        let name = port.id.name().into_owned();
        let declared = metadata.ports.get(&name).cloned().unwrap_or_default();
        Self { name, ty: TensorType::of(&port.ty), declared }
    }

    /// Its name in the model.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type that the model declares.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// The shape as the model's file writes it, if it does. Those of outputs are often wrong.
    pub fn declared_shape(&self) -> Option<Vec<Size<'_>>> {
        let sizes = self.declared.shape.as_ref()?.iter().map(|(size, name)| match size {
            Some(size) => Size::Fixed(*size),
            None if name.is_empty() => Size::Open,
            None => Size::Named(name),
        });
        Some(sizes.collect())
    }

    /// Whether the file has a `ZipMap` here, of which this is the scores. The labels are a JSON list
    /// in the metadata, under the port's name followed by `.labels`.
    pub fn is_zip_map(&self) -> bool {
        self.declared.is_zip_map
    }

    /// Refuses an element type or a shape that this input cannot have, and shows both sides.
    pub fn check(&self, element_type: ElementType, shape: &[usize]) -> Result<()> {
        let Self { name, ty, .. } = self;
        let fits = element_type == ty.element_type() && ty.admits(shape);
        ensure!(fits, "input {name:?}: expected {ty}, found {element_type}{shape:?}");
        Ok(())
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.name, self.ty)
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}
