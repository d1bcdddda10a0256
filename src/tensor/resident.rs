//! Tensors whose elements lie in a device's memory.
//!
//! They are copied to the host when it first reads them, so only what it reads ever moves.

#![expect(unsafe_code, reason = "the host cannot make references to a device's memory")]

use std::fmt::Debug;
use std::ptr;
use std::sync::Arc;

use super::{Buffer, DType, Storage, Tensor, shape};
use crate::error::Result;
use crate::sys::OnceCell;

/// The memory of a device, which shares the address space of the host.
pub trait DeviceMemory: Debug + Send + Sync {
    /// The device's place among those of its kind.
    fn index(&self) -> usize;

    /// At least `size` bytes.
    fn allocate(&'static self, size: usize) -> Result<Box<dyn DeviceBlock>>;

    /// Copies bytes, and waits for that.
    ///
    /// # Safety
    /// Each address is the host's or a device's, and valid for `size` bytes. They do not overlap.
    unsafe fn copy(&self, to: *mut u8, from: *const u8, size: usize) -> Result<()>;

    /// Like [`DeviceMemory::copy`], for evenly spaced runs of bytes.
    ///
    /// # Safety
    /// Likewise, for each run.
    unsafe fn copy_runs(&self, to: *mut u8, from: *const u8, runs: Runs) -> Result<()> {
        // SAFETY: the caller's contract.
        runs.starts()
            .try_for_each(|[at, own]| unsafe { self.copy(to.add(at), from.add(own), runs.len) })
    }
}

/// Evenly spaced runs of bytes to copy.
#[derive(Clone, Copy, Debug)]
pub struct Runs {
    /// Their number.
    pub count: usize,
    /// The bytes of each.
    pub len: usize,
    /// From one to the next, in the target and in the source.
    pub strides: [usize; 2],
}

impl Runs {
    /// Where each starts, in the target and in the source.
    pub fn starts(self) -> impl Iterator<Item = [usize; 2]> {
        (0..self.count).map(move |run| self.strides.map(|stride| run * stride))
    }
}

/// Bytes of a device's memory, which are freed when this is dropped.
pub trait DeviceBlock: Send + Sync {
    /// Where they are.
    fn bytes(&self) -> *mut [u8];
}

/// A device's memory, or none for the host's.
pub type Location = Option<&'static dyn DeviceMemory>;

/// Whether a kernel that runs at `reader` can be given memory at `location`.
#[inline]
pub fn is_reachable(location: Location, reader: Location) -> bool {
    location.is_none_or(|own| reader.is_some_and(|reader| ptr::addr_eq(own, reader)))
}

pub(super) struct Resident {
    memory: &'static dyn DeviceMemory,
    address: usize,
    size: usize,
    /// Without it, the memory is the caller's.
    block: Option<Box<dyn DeviceBlock>>,
    on_host: OnceCell<Buffer<u8>>,
}

impl Resident {
    fn bytes(&self) -> *mut [u8] {
        ptr::slice_from_raw_parts_mut(ptr::with_exposed_provenance_mut(self.address), self.size)
    }

    pub(super) fn fetch(&self) -> Result<&[u8]> {
        let download = || {
            let mut bytes = Buffer::<u8>::to_overwrite(self.size)?;
            // SAFETY: both have that size.
            unsafe { self.memory.copy(bytes.as_mut_ptr(), self.bytes().cast(), self.size) }?;
            Result::<_>::Ok(bytes)
        };
        Ok(self.on_host.get_or_try_init(download)?)
    }
}

impl Tensor {
    /// A tensor in a device's memory that is the caller's.
    ///
    /// # Safety
    /// The memory is valid and stays unchanged for as long as the tensor or a clone of it is read.
    pub unsafe fn borrowed(
        memory: &'static dyn DeviceMemory,
        address: *const u8,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Self> {
        let (address, size) =
            (address.expose_provenance(), shape::element_count(shape)? * dtype.size());
        let resident = Resident { memory, address, size, block: None, on_host: OnceCell::new() };
        Ok(Self { dtype, shape: shape.into(), storage: Storage::Device(resident.into()).into() })
    }

    #[inline]
    fn resident(&self) -> Option<&Resident> {
        if let Storage::Device(resident) = &*self.storage { Some(resident) } else { None }
    }

    /// Like [`Tensor::bytes`], with an error if they cannot be copied from a device.
    #[inline]
    pub fn fetch(&self) -> Result<&[u8]> {
        self.resident().map_or_else(|| Ok(self.bytes()), Resident::fetch)
    }

    /// Where its elements are at home, which the host may not be able to read.
    #[inline]
    pub fn extent(&self) -> *const [u8] {
        self.resident().map_or_else(|| ptr::from_ref(self.bytes()), |own| own.bytes().cast_const())
    }

    /// Where a kernel that runs at `reader` finds its elements.
    #[inline]
    pub fn bytes_for(&self, reader: Location) -> Result<*const [u8]> {
        match self.resident() {
            Some(own) if is_reachable(Some(own.memory), reader) => Ok(own.bytes()),
            _ => self.fetch().map(ptr::from_ref),
        }
    }

    /// A clone, or a copy if it is [borrowed](Tensor::borrowed).
    pub fn to_kept(&self) -> Result<Self> {
        let mut kept = self.clone();
        if let Some(Resident { memory, block: None, .. }) = self.resident() {
            let target = kept.overwrite_at(Some(*memory), self.dtype, &self.shape)?;
            // SAFETY: the target is new, and of this size.
            unsafe { self.copy_to(target.cast(), Some(*memory)) }?;
        }
        Ok(kept)
    }

    /// Like [`Tensor::overwrite`], with memory at `location`.
    #[inline]
    pub fn overwrite_at(
        &mut self,
        location: Location,
        dtype: DType,
        shape: &[usize],
    ) -> Result<*mut [u8]> {
        let Some(memory) = location else { return self.overwrite(dtype, shape).map(ptr::from_mut) };
        let size = shape::element_count(shape)? * dtype.size();
        let spare = match Arc::get_mut(&mut self.storage) {
            Some(Storage::Device(own)) if ptr::addr_eq(own.memory, memory) => {
                own.block.take_if(|block| block.bytes().len() >= size)
            }
            _ => None,
        };
        let block = spare.map_or_else(|| memory.allocate(size), Ok)?;
        let (address, block) = (block.bytes().expose_provenance(), Some(block));
        let resident = Resident { memory, address, size, block, on_host: OnceCell::new() };
        let bytes = resident.bytes();
        *self =
            Self { dtype, shape: shape.into(), storage: Storage::Device(resident.into()).into() };
        Ok(bytes)
    }

    /// Whose memory has its elements.
    pub fn location(&self) -> Location {
        self.resident().map(|own| own.memory)
    }

    /// Where its elements can be changed, if they are numbers that nothing else has.
    #[inline]
    fn own_address(&mut self) -> Option<*mut u8> {
        match Arc::get_mut(&mut self.storage)? {
            Storage::Bytes(bytes) if !bytes.is_view() => Some(bytes.as_mut_ptr()),
            Storage::Device(own) if own.block.is_some() => {
                own.on_host = OnceCell::new();
                Some(own.bytes().cast())
            }
            _ => None,
        }
    }

    /// Copies its numbers to `location`, unless they are there and nothing else has them.
    #[inline]
    pub fn unshare_at(&mut self, location: Location) -> Result<()> {
        let is_there =
            is_reachable(self.location(), location) && is_reachable(location, self.location());
        if self.dtype == DType::Str || is_there && self.own_address().is_some() {
            return Ok(());
        }
        let mut copy = self.clone();
        let target = copy.overwrite_at(location, self.dtype, &self.shape)?;
        // SAFETY: the target is new, and of this size.
        unsafe { self.copy_to(target.cast(), location) }.map(|()| *self = copy)
    }

    /// Its bytes, to be changed. They are first made the host's, and its own.
    #[inline]
    pub fn make_mut(&mut self) -> Result<&mut [u8]> {
        self.unshare_at(None)?;
        let size = self.bytes().len();
        Ok(match Arc::get_mut(&mut self.storage) {
            Some(Storage::Bytes(bytes)) => &mut bytes[..size],
            _ => &mut [],
        })
    }

    /// Copies runs of bytes from `source`, from an offset in each of the two on. Its clones keep
    /// the elements that they have.
    ///
    /// # Panics
    /// If a run lies outside either.
    pub(super) fn patch(
        &mut self,
        source: &Self,
        [to, from]: [usize; 2],
        runs: Runs,
    ) -> Result<()> {
        let Some(last) = runs.count.checked_sub(1).filter(|_| runs.len > 0) else { return Ok(()) };
        let [own, other] = runs.strides.map(|stride| last * stride + runs.len);
        assert!(to + own <= self.extent().len() && from + other <= source.extent().len());
        self.unshare_at(self.location())?;
        let (location, target) = (self.location(), self.own_address().expect("it is unshared"));
        let (to, from) = (target.wrapping_add(to), source.extent().cast::<u8>().wrapping_add(from));
        // SAFETY: the runs were checked, and nothing shares the target.
        unsafe {
            match location.or(source.location()) {
                Some(memory) => memory.copy_runs(to, from, runs)?,
                None => runs
                    .starts()
                    .for_each(|[at, own]| to.add(at).copy_from(from.add(own), runs.len)),
            }
        }
        Ok(())
    }

    /// Copies its bytes to an address at `location`.
    ///
    /// # Safety
    /// There is room for them, in memory that is not its own.
    pub unsafe fn copy_to(&self, address: *mut u8, location: Location) -> Result<()> {
        let bytes = self.extent();
        match location.or(self.resident().map(|own| own.memory)) {
            _ if bytes.is_empty() => {}
            // SAFETY: the caller's contract.
            Some(memory) => unsafe { memory.copy(address, bytes.cast(), bytes.len()) }?,
            // SAFETY: the caller's contract.
            None => unsafe { address.copy_from(bytes.cast(), bytes.len()) },
        }
        Ok(())
    }
}
