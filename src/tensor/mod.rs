//! Element types, shapes and dense tensors.

mod dtype;
mod fallible;
mod resident;
mod scalar;
pub mod shape;
mod store;
mod strings;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

pub use dtype::{DType, Element};
pub use fallible::{expect_headroom, try_collect, try_concat, try_with_capacity};
pub use odla_kernels::{Buffer, Memory, Parts, SparePages, recycle_pages};
pub use resident::{DeviceBlock, DeviceMemory, Location, Runs, is_reachable};
pub use scalar::Scalar;
pub use shape::Shape;
pub use store::Store;
pub use strings::Strings;

use crate::error::{Result, ensure};
use crate::sys::OnceCell;

/// An immutable, dense, row-major array. Clones share their elements.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Shape,
    storage: Arc<Storage>,
}

enum Storage {
    /// May be longer than the tensor, since [`Tensor::overwrite`] keeps it.
    Bytes(Buffer<u8>),
    /// With their copies, once [`Tensor::owned_strings`] has made those.
    Strings(Strings, OnceCell<Vec<String>>),
    Device(Box<resident::Resident>),
}

/// Tells the elements that some tensors share from all others, and does not keep them alive.
#[derive(Clone)]
pub struct StorageId(Weak<Storage>);

impl PartialEq for StorageId {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl Eq for StorageId {}

impl Hash for StorageId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_ptr().hash(state);
    }
}

fn expect_size(dtype: DType, shape: &[usize], found: usize) -> Result<()> {
    let expected = shape::element_count(shape)? * dtype.size();
    ensure!(expected == found, "{dtype}{shape:?} needs {expected} bytes, found {found}");
    Ok(())
}

impl Tensor {
    /// A tensor of zeros, or of empty strings.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let len = shape::element_count(shape)?;
        if dtype == DType::Str {
            return Self::from_strings(shape, std::iter::repeat_n("", len));
        }
        let storage = Storage::Bytes(Buffer::zeroed(len * dtype.size())?);
        Ok(Self { dtype, shape: shape.into(), storage: Arc::new(storage) })
    }

    /// A tensor whose bytes, at first zero and aligned for any element, `fill` writes.
    pub fn build(
        dtype: DType,
        shape: &[usize],
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        ensure!(dtype != DType::Str, "expected numbers, found the element type {dtype}");
        let mut bytes = Buffer::to_fill(shape::element_count(shape)? * dtype.size())?;
        fill(&mut bytes)?;
        Ok(Self { dtype, shape: shape.into(), storage: Arc::new(Storage::Bytes(bytes)) })
    }

    /// A copy of `bytes`, which need no alignment.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        expect_size(dtype, shape, bytes.len())?;
        Self::build(dtype, shape, |own| {
            own.copy_from_slice(bytes);
            Ok(())
        })
    }

    /// A tensor whose elements are `bytes`, which may be a view of a file.
    pub fn from_buffer(dtype: DType, shape: &[usize], bytes: Buffer<u8>) -> Result<Self> {
        ensure!(dtype != DType::Str, "expected numbers, found the element type {dtype}");
        expect_size(dtype, shape, bytes.len())?;
        Ok(Self { dtype, shape: shape.into(), storage: Arc::new(Storage::Bytes(bytes)) })
    }

    /// A copy of `elements`.
    pub fn from_slice<T: Element>(shape: &[usize], elements: &[T]) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(elements))
    }

    /// A copy of some strings.
    pub fn from_strings(shape: &[usize], all: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        let mut all = all.into_iter();
        let mut strings = Strings::with_capacity(all.size_hint().0)?;
        all.try_for_each(|text| strings.push([text.as_ref()]))?;
        Self::with_strings(shape, strings)
    }

    /// A tensor of strings.
    pub fn with_strings(shape: &[usize], strings: Strings) -> Result<Self> {
        let (expected, found) = (shape::element_count(shape)?, strings.len());
        ensure!(expected == found, "the shape {shape:?} needs {expected} strings, found {found}");
        let storage = Arc::new(Storage::Strings(strings, OnceCell::new()));
        Ok(Self { dtype: DType::Str, shape: shape.into(), storage })
    }

    /// `values` in row-major order, each converted to `dtype`.
    pub fn from_scalars(
        dtype: DType,
        shape: &[usize],
        values: impl IntoIterator<Item: Into<Scalar>>,
    ) -> Result<Self> {
        let mut values = values.into_iter();
        Self::from_fn(dtype, shape, |_| Ok(values.next().map_or(Scalar::ZERO, Into::into)))
    }

    /// The tensor whose element at each index is `element(index)`, called in row-major order.
    pub fn from_fn(
        dtype: DType,
        shape: &[usize],
        mut element: impl FnMut(&[usize]) -> Result<Scalar>,
    ) -> Result<Self> {
        Self::build(dtype, shape, |bytes| {
            let mut position = 0;
            shape::for_each_index(shape, |index| {
                dtype.write(bytes, position, element(index)?);
                position += 1;
                Ok(())
            })
        })
    }

    /// A tensor of any type, strings too, whose elements are copied from others: `source(index)`
    /// names a tensor of type `dtype` and a position in it.
    pub fn collect<'a>(
        dtype: DType,
        shape: &[usize],
        mut source: impl FnMut(&[usize]) -> Result<(&'a Self, usize)>,
    ) -> Result<Self> {
        if dtype == DType::Str {
            let mut strings = Strings::with_capacity(shape::element_count(shape)?)?;
            shape::for_each_index(shape, |index| {
                let (tensor, at) = source(index)?;
                strings.push([&tensor.strings()[at]])
            })?;
            return Self::with_strings(shape, strings);
        }
        Self::build(dtype, shape, |bytes| {
            let (size, mut end) = (dtype.size(), 0);
            shape::for_each_index(shape, |index| {
                let (tensor, at) = source(index)?;
                bytes[end..][..size].copy_from_slice(&tensor.buffer()[at * size..][..size]);
                end += size;
                Ok(())
            })
        })
    }

    /// Whether it has the very same elements, in the same shape.
    #[inline]
    pub fn is_clone_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.storage, &other.storage) && self.shape == other.shape
    }

    /// Whether another tensor has its elements.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.storage) > 1
    }

    /// Which elements it has. Its clones and reshapings have the same.
    pub fn storage_id(&self) -> StorageId {
        StorageId(Arc::downgrade(&self.storage))
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether some dimension is 0.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    fn buffer(&self) -> &[u8] {
        match &*self.storage {
            Storage::Bytes(bytes) => bytes,
            Storage::Strings(..) => &[],
            Storage::Device(resident) => resident.fetch().expect("the device has the elements"),
        }
    }

    /// The elements as bytes. A tensor of strings has none.
    pub fn bytes(&self) -> &[u8] {
        self.buffer().get(..self.len() * self.dtype.size()).unwrap_or_default()
    }

    /// Where [`Tensor::bytes`] start.
    pub(crate) fn as_ptr(&self) -> *const u8 {
        self.buffer().as_ptr()
    }

    /// The elements, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Option<&[T]> {
        (self.dtype == T::DTYPE).then(|| bytemuck::try_cast_slice(self.bytes()).unwrap_or_default())
    }

    /// The strings. A tensor of numbers has none.
    #[inline]
    pub fn strings(&self) -> &Strings {
        if let Storage::Strings(strings, _) = &*self.storage { strings } else { Strings::NONE }
    }

    /// The same, each in an allocation of its own. The tensor keeps those from the first call on.
    pub fn owned_strings(&self) -> &[String] {
        let Storage::Strings(strings, owned) = &*self.storage else { return &[] };
        owned.get_or_init(|| strings.iter().map(String::from).collect())
    }

    /// The number at a row-major position.
    #[inline]
    pub fn get(&self, position: usize) -> Scalar {
        self.dtype.read(self.buffer(), position)
    }

    /// The number at `index`, which may be an index into a broadcast of this tensor.
    #[inline]
    pub fn at(&self, index: &[usize]) -> Scalar {
        self.get(shape::offset(&self.shape, index))
    }

    /// The numbers in row-major order.
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.len()).map(|position| self.get(position))
    }

    /// The numbers in row-major order, as floats.
    pub fn to_floats(&self) -> Result<Vec<f64>> {
        try_collect(self.scalars().map(|number| Ok(number.float())))
    }

    /// The same elements in another shape.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        ensure!(
            shape::element_count(shape)? == self.len(),
            "cannot reshape {:?} to {shape:?}",
            self.shape
        );
        Ok(Self { shape: shape.into(), ..self.clone() })
    }

    /// Gives this tensor another type and shape, and returns its bytes to be written. Its memory
    /// is used again if it is large enough and no clone shares it.
    pub fn overwrite(&mut self, dtype: DType, shape: &[usize]) -> Result<&mut [u8]> {
        let size = shape::element_count(shape)? * dtype.size();
        let serves = |bytes: &Buffer<u8>| bytes.len() >= size && !bytes.is_view();
        if matches!(Arc::get_mut(&mut self.storage), Some(Storage::Bytes(b)) if serves(b)) {
            self.dtype = dtype;
            self.shape.clear();
            self.shape.extend_from_slice(shape);
        } else {
            // What has grown tends to grow again, and new pages cost more than writing to them.
            let before = self.len() * self.dtype.size();
            let room = if before < size { size.max(2 * before) } else { size };
            let bytes = Buffer::to_overwrite(room).or_else(|_| Buffer::to_overwrite(size))?;
            *self = Self { dtype, shape: shape.into(), storage: Storage::Bytes(bytes).into() };
        }
        match Arc::get_mut(&mut self.storage) {
            Some(Storage::Bytes(bytes)) => Ok(&mut bytes[..size]),
            _ => unreachable!("the bytes were just found to be unshared, or just made"),
        }
    }
}

/// Tensors are equal if their types, shapes and bits are.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, &self.shape) == (other.dtype, &other.shape)
            && (Arc::ptr_eq(&self.storage, &other.storage)
                || (self.bytes(), self.strings()) == (other.bytes(), other.strings()))
    }
}

impl Eq for Tensor {}

impl std::hash::Hash for Tensor {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.dtype, &self.shape, self.bytes(), self.strings()).hash(state);
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        write!(f, "{}{:?} ", self.dtype, self.shape)?;
        let mut list = f.debug_list();
        for position in 0..self.len().min(SHOWN) {
            match self.dtype {
                DType::Str => list.entry(&&self.strings()[position]),
                dtype if dtype.is_float() => list.entry(&self.get(position).float()),
                _ => list.entry(&self.get(position).int()),
            };
        }
        if self.len() > SHOWN { list.finish_non_exhaustive() } else { list.finish() }
    }
}
