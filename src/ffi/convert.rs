//! Translates between C's parameters and the library's types.

use std::ffi::{CStr, OsStr, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::{ptr, slice};

use super::abi::odla_element_type::*;
use super::abi::*;
use crate::error::{Result, ensure, error, invalid};
use crate::graph::{Dim, ValueType};
use crate::odla::{Handle, Object};
use crate::session::Id;
use crate::tensor::{DType, Shape};

const _: () = assert!(usize::BITS == 64, "a handle takes 64 bits");

/// An opaque pointer from the caller.
pub(crate) trait AsHandle: Sized {
    fn handle(self) -> Handle;

    /// The object that it stands for.
    fn get<T: Object>(self) -> Result<Arc<T>> {
        self.handle().get()
    }
}

impl<P> AsHandle for *mut P {
    fn handle(self) -> Handle {
        Handle(self.addr() as u64)
    }
}

impl Handle {
    /// The opaque pointer that callers know it as.
    pub(super) fn pointer<P>(self) -> *mut P {
        ptr::without_provenance_mut(self.0 as usize)
    }
}

/// Checks a handle that may be NULL.
pub(super) fn check_optional<T: Object>(pointer: *mut impl Sized) -> Result<()> {
    if pointer.is_null() { Ok(()) } else { pointer.get::<T>().map(drop) }
}

/// Writes what `make` returns to `out`. If `out` is NULL, nothing is made.
pub(super) unsafe fn put<T>(out: *mut T, make: impl FnOnce() -> Result<T>) -> Result<()> {
    ensure!(!out.is_null(), "expected a place for the result, found NULL");
    // SAFETY: the caller vouches for a pointer that is not NULL.
    make().map(|made| unsafe { out.write_unaligned(made) })
}

/// The `len` elements at `start`, which may be NULL if there are none. `what` names them.
pub unsafe fn array<'a, T>(start: *const T, len: usize, what: &str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    ensure!(!start.is_null(), "expected {len} elements for {what}, found NULL");
    ensure!(start.is_aligned(), "the address {start:p} of {what} is not aligned");
    let possible = len <= isize::MAX as usize / size_of::<T>();
    ensure!(possible, "{what} cannot have {len} elements");
    // SAFETY: the caller vouches for the elements.
    Ok(unsafe { slice::from_raw_parts(start, len) })
}

/// The C string at `start`. `what` names it.
pub unsafe fn text<'a>(start: *const c_char, what: &str) -> Result<&'a CStr> {
    ensure!(!start.is_null(), "expected {what}, found NULL");
    // SAFETY: the caller vouches for the string.
    Ok(unsafe { CStr::from_ptr(start) })
}

/// The path that a C string spells, in any encoding.
pub(super) unsafe fn path<'a>(start: *const c_char) -> Result<&'a Path> {
    // SAFETY: passed on to the caller.
    Ok(OsStr::from_bytes(unsafe { text(start, "a path") }?.to_bytes()).as_ref())
}

/// The id that a pointer stands for.
pub(super) unsafe fn id<'a>(raw: odla_value_id) -> Id<'a> {
    match u16::try_from(raw.addr()) {
        Ok(0) => Id::None,
        Ok(number) => Id::Number(number),
        // SAFETY: an id that is not a small integer is a C string.
        Err(_) => Id::Text(unsafe { CStr::from_ptr(raw.cast()) }.into()),
    }
}

/// The pointer that stands for an id, for as long as the id lives.
pub(super) fn raw_id(id: &Id) -> odla_value_id {
    match id {
        Id::None => ptr::null_mut(),
        Id::Number(number) => ptr::without_provenance_mut((*number).into()),
        Id::Text(text) => text.as_ptr().cast_mut().cast(),
    }
}

/// The first `size` entries of a list in a struct.
pub(super) fn listed<T>(all: &[T; ODLA_MAX_OUTPUTS], size: usize) -> Result<&[T]> {
    all.get(..size).ok_or_else(|| invalid!("a list holds up to {ODLA_MAX_OUTPUTS}, found {size}"))
}

/// A count as the ABI has it.
pub(super) fn count(count: usize) -> Result<odla_uint32> {
    count.try_into().map_err(|_| invalid!("the count {count} does not fit in 32 bits"))
}

/// Each element type, with ODLA's names for it. Callers are told the first.
const ELEMENT_TYPES: [(DType, &[odla_element_type]); 14] = [
    (DType::I8, &[ODLA_INT8, ODLA_QINT8]),
    (DType::I16, &[ODLA_INT16, ODLA_QINT16]),
    (DType::I32, &[ODLA_INT32, ODLA_QINT32]),
    (DType::I64, &[ODLA_INT64, ODLA_QINT64]),
    (DType::U8, &[ODLA_UINT8, ODLA_QUINT8]),
    (DType::U16, &[ODLA_UINT16, ODLA_QUINT16]),
    (DType::U32, &[ODLA_UINT32, ODLA_QUINT32]),
    (DType::U64, &[ODLA_UINT64, ODLA_QUINT64]),
    (DType::F16, &[ODLA_FLOAT16]),
    (DType::BF16, &[ODLA_BFLOAT16]),
    (DType::F32, &[ODLA_FLOAT32]),
    (DType::F64, &[ODLA_FLOAT64]),
    (DType::Bool, &[ODLA_BOOL]),
    (DType::Str, &[ODLA_STRING]),
];

/// The element type that the caller named.
pub unsafe fn dtype(raw: MaybeUninit<odla_element_type>) -> Result<DType> {
    // SAFETY: passed on to the caller.
    let named = unsafe { CEnum::read(raw) }?;
    let found = ELEMENT_TYPES.iter().find(|(_, names)| names.contains(&named));
    found.map(|(dtype, _)| *dtype).ok_or_else(|| error!(UnsupportedType, "{named:?} is not built"))
}

impl odla_value_ids {
    /// The list of `ids`, for as long as they live.
    pub(super) fn of(ids: &[Id]) -> Self {
        let entry = |at| ids.get(at).map_or(ptr::null_mut(), raw_id);
        Self { size: ids.len(), value_ids: std::array::from_fn(entry) }
    }
}

impl odla_value_shape {
    /// The entries in use, or an error if the rank is out of range.
    pub fn entries(&self) -> Result<&[i64]> {
        let entries = usize::try_from(self.size).ok().and_then(|rank| self.dims.get(..rank));
        let (most, found) = (ODLA_MAX_DIMENSION, self.size);
        entries.ok_or_else(|| invalid!("expected a rank from 0 to {most}, found {found}"))
    }

    /// The shape, none of whose sizes may be left open.
    pub fn known(&self) -> Result<Shape> {
        let entries = self.entries()?;
        let sizes = entries.iter().map(|&size| usize::try_from(size).ok());
        let shape: Option<Shape> = sizes.collect();
        shape.ok_or_else(|| invalid!("expected sizes of 0 or more, found {entries:?}"))
    }

    /// The shape of a type, with -1 for what is not known.
    pub(super) fn of(ty: &ValueType) -> Result<Self> {
        ensure!(ty.rank() <= ODLA_MAX_DIMENSION, "{ty} has more dimensions than ODLA can show");
        let size = if ty.ranked { ty.rank() as i32 } else { -1 };
        let entry = |axis| ty.dims.get(axis).map_or(0, |dim: &Dim| dim.as_int().unwrap_or(-1));
        Ok(Self { size, dims: std::array::from_fn(entry) })
    }
}

impl odla_value_type {
    /// The type, in which -1 leaves a size or the rank open.
    pub unsafe fn read(&self) -> Result<ValueType> {
        // SAFETY: passed on to the caller.
        let dtype = unsafe { dtype(self.element_type) }?;
        if self.shape.size == -1 {
            return Ok(ValueType::unranked(dtype));
        }
        let dim = |&size: &i64| if size == -1 { Dim::UNKNOWN } else { Dim::int(size) };
        Ok(ValueType::new(dtype, self.shape.entries()?.iter().map(dim)))
    }

    pub(super) fn of(ty: &ValueType) -> Result<Self> {
        let found = ELEMENT_TYPES.iter().find(|(dtype, _)| *dtype == ty.dtype);
        let (_, names) = found.ok_or_else(|| error!(UnsupportedType, "ODLA cannot show {ty}"))?;
        Ok(Self { element_type: MaybeUninit::new(names[0]), shape: odla_value_shape::of(ty)? })
    }
}

/// Where a model is.
pub(super) enum Location<'a> {
    Path(&'a Path),
    Memory(&'a [u8]),
}

impl odla_resource_location {
    /// Calls one of the two functions, as the location is a path or memory.
    pub(super) unsafe fn write(
        &self,
        to_file: impl FnOnce(&Path) -> Result<()>,
        to_memory: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the location, and that its memory may be written.
        unsafe {
            match self.read()? {
                Location::Path(path) => to_file(path),
                Location::Memory([]) => to_memory(&mut []),
                Location::Memory(_) => {
                    to_memory(slice::from_raw_parts_mut(self.location.cast_mut().cast(), self.size))
                }
            }
        }
    }

    /// The location. Of URIs, only `file://` followed by a path is understood.
    pub(super) unsafe fn read<'a>(&self) -> Result<Location<'a>> {
        use odla_resource_location_type::*;
        // SAFETY: the caller vouches for the type, and for what it says that `location` is.
        unsafe {
            Ok(match CEnum::read(self.location_type)? {
                ODLA_LOCATION_PATH => Location::Path(path(self.location.cast())?),
                ODLA_LOCATION_MEMORY => {
                    Location::Memory(array(self.location.cast(), self.size, "the model")?)
                }
                ODLA_LOCATION_URI => {
                    let uri = text(self.location.cast(), "a URI")?;
                    let local = uri.to_bytes().strip_prefix(b"file://");
                    let path = local.ok_or_else(|| invalid!("expected file://, found {uri:?}"))?;
                    Location::Path(OsStr::from_bytes(path).as_ref())
                }
            })
        }
    }
}
