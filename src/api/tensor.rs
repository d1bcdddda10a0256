//! Tensors, as programs make and read them.

use std::fmt;

use super::{ElementType, Result, TensorType};
use crate::backend::cuda::Gpu;
use crate::backend::locate;
use crate::error::{ensure, invalid};
use crate::session::CallerMemory;
use crate::tensor::{self, DType};

/// An immutable, dense, row-major array. Clones share their elements.
///
/// Two are equal if their types, shapes and bits are. Making one that memory cannot hold is an
/// error.
#[derive(Clone, PartialEq, Eq)]
pub struct Tensor(pub(super) tensor::Tensor);

impl Tensor {
    /// A copy of `elements`.
    pub fn new<T: Element>(shape: &[usize], elements: &[T]) -> Result<Self> {
        Self::from_bytes(T::TYPE, shape, bytemuck::cast_slice(elements))
    }

    /// A copy of elements in the machine's byte order, which need no alignment.
    pub fn from_bytes(element_type: ElementType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        tensor::Tensor::from_bytes(element_type.dtype(), shape, bytes).map(Self)
    }

    /// A copy of numbers that are on the host, or on an [open](crate::gpu) GPU.
    ///
    /// # Safety
    /// `address` is valid for the elements of that shape.
    #[expect(unsafe_code, reason = "the host cannot make references to a GPU's memory")]
    pub unsafe fn from_address(
        element_type: ElementType,
        shape: &[usize],
        address: *const u8,
    ) -> Result<Self> {
        ensure!(element_type != ElementType::Str, "expected numbers, found strings");
        // SAFETY: the caller's contract.
        unsafe { CallerMemory::new(address.cast()) }.read(element_type.dtype(), shape).map(Self)
    }

    /// A tensor of strings.
    pub fn from_strings(shape: &[usize], strings: Vec<String>) -> Result<Self> {
        tensor::Tensor::from_strings(shape, strings).map(Self)
    }

    /// A copy of some strings.
    pub fn from_strs(shape: &[usize], strings: &[&str]) -> Result<Self> {
        tensor::Tensor::from_strings(shape, strings).map(Self)
    }

    /// A tensor of zeros, or of empty strings.
    pub fn zeros(element_type: ElementType, shape: &[usize]) -> Result<Self> {
        tensor::Tensor::zeros(element_type.dtype(), shape).map(Self)
    }

    /// The numbers that `element` gives for each index, in row-major order. For a floating-point
    /// type they round to the nearest; for an integer type they round towards zero and wrap.
    pub fn from_fn(
        element_type: ElementType,
        shape: &[usize],
        mut element: impl FnMut(&[usize]) -> f64,
    ) -> Result<Self> {
        tensor::Tensor::from_fn(element_type.dtype(), shape, |at| Ok(element(at).into())).map(Self)
    }

    /// The type of the elements.
    pub fn element_type(&self) -> ElementType {
        ElementType::of(self.0.dtype())
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The element type and the shape together.
    pub fn ty(&self) -> TensorType {
        TensorType::of(&(&self.0).into())
    }

    /// The elements, or an error if they are not of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let (expected, found) = (T::TYPE, self.element_type());
        ensure!(expected == found, "expected {expected} elements, found {found}");
        if self.0.is_empty() {
            return Ok(&[]);
        }
        bytemuck::checked::try_cast_slice(self.bytes())
            .map_err(|_| invalid!("expected {expected} elements, found other bytes"))
    }

    /// The elements as bytes. A tensor of strings has none.
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// The elements as bytes to be changed. They are copied first if they are shared, or on a GPU.
    /// A tensor of strings has none.
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        self.0.make_mut()
    }

    /// The index of the GPU that has the elements and their address there, unless the host has them.
    pub fn on_gpu(&self) -> Option<(usize, *const u8)> {
        self.0.location().map(|memory| (memory.index(), self.0.extent().cast()))
    }

    /// Copies its bytes to the host, or to an [open](crate::gpu) GPU.
    ///
    /// # Safety
    /// `address` is valid for writing them.
    #[expect(unsafe_code, reason = "the host cannot make references to a GPU's memory")]
    pub unsafe fn copy_to(&self, address: *mut u8) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.0.copy_to(address, locate(address)) }
    }

    /// Itself if it is on the GPU with this index and nothing shares its numbers, and else a copy there.
    pub fn into_gpu(mut self, index: usize) -> Result<Self> {
        self.0.unshare_at(Some(Gpu::get(index)?)).map(|()| self)
    }

    /// The strings. A tensor of any other type has none.
    ///
    /// The first call copies each of them, which [`Tensor::strs`] does not.
    pub fn strings(&self) -> &[String] {
        self.0.owned_strings()
    }

    /// The strings in row-major order, as they lie. A tensor of any other type has none.
    #[inline]
    pub fn strs(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.strings().iter()
    }

    /// The elements in row-major order, whatever their type.
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar<'_>> {
        (0..self.0.len()).map(|position| match self.0.dtype() {
            DType::Str => Scalar::Str(&self.0.strings()[position]),
            DType::Bool => Scalar::Bool(self.0.get(position).is_true()),
            dtype if dtype.is_float() => Scalar::Float(self.0.get(position).float()),
            _ => Scalar::Int(self.0.get(position).int()),
        })
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One element of any type, held exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar<'a> {
    /// A signed or unsigned integer.
    Int(i128),
    /// A floating-point number.
    Float(f64),
    /// A truth value.
    Bool(bool),
    /// Text.
    Str(&'a str),
}

/// A Rust type that tensors can be made from and viewed as. No other crate can implement it.
pub trait Element: sealed::Plain {
    /// The element type that it stands for.
    const TYPE: ElementType;
}

mod sealed {
    pub trait Plain: bytemuck::NoUninit + bytemuck::CheckedBitPattern {}
}

macro_rules! elements {
    ($($rust:ty => $name:ident),+) => {$(
        impl sealed::Plain for $rust {}
        impl Element for $rust { const TYPE: ElementType = ElementType::$name; }
    )+};
}

elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, f32 => F32, f64 => F64);
elements!(u8 => U8, u16 => U16, u32 => U32, u64 => U64, bool => Bool);
