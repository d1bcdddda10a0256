//! Aligned, fallibly allocated memory for tensors, packed weights and arenas.

mod pages;
mod recycling;

use std::alloc::{self, Layout};
use std::fmt;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use bytemuck::Pod;
pub use recycling::{SparePages, recycle_pages};

use crate::os;

/// Two cache lines. Our kernels need one, but those that TVM compiles take this much for granted.
const ALIGNMENT: usize = 128;
/// From this size a buffer is mapped, so that dropping it gives the memory back to the system.
const MAPPED_FROM: usize = 128 << 10;

/// The system could not provide the memory asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory {
    /// The size of the request, or `usize::MAX` if it overflowed.
    pub bytes: usize,
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "could not allocate {} bytes", self.bytes)
    }
}

impl std::error::Error for OutOfMemory {}

/// Bytes that views keep alive, such as a mapped file.
pub type Memory = Arc<dyn Deref<Target = [u8]> + Send + Sync>;

/// A slice on the heap that starts at a multiple of 128 bytes.
///
/// Large buffers lie on huge pages where the system has them, because page faults take most of
/// the time of loading a model.
pub struct Buffer<T: Pod> {
    start: NonNull<T>,
    len: usize,
    /// What holds the elements, if this is a [view](Buffer::view).
    owner: Option<Memory>,
}

// SAFETY: a buffer owns its elements, as a `Box<[T]>` does, or only reads those of its owner.
unsafe impl<T: Pod + Send> Send for Buffer<T> {}
// SAFETY: as above.
unsafe impl<T: Pod + Sync> Sync for Buffer<T> {}

impl<T: Pod> Buffer<T> {
    /// Allocates `len` zeros.
    pub fn zeroed(len: usize) -> Result<Self, OutOfMemory> {
        Self::allocate(len, |bytes| recycled_zeros(bytes).unwrap_or_else(|| os::map(bytes)))
    }

    fn allocate(len: usize, map: fn(usize) -> *mut u8) -> Result<Self, OutOfMemory> {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        let bytes = len.saturating_mul(size_of::<T>());
        let layout = Layout::from_size_align(bytes, ALIGNMENT).or(Err(OutOfMemory { bytes }))?;
        let start = match bytes {
            0 => ptr::without_provenance_mut(ALIGNMENT),
            // SAFETY: the size is not zero.
            1..MAPPED_FROM => unsafe { alloc::alloc_zeroed(layout) },
            _ => map(bytes),
        };
        let start = NonNull::new(start.cast()).ok_or(OutOfMemory { bytes })?;
        Ok(Self { start, len, owner: None })
    }

    /// Allocates `len` zeros that are about to be filled, as the weights of a model are.
    ///
    /// Such buffers lie end to end, so that those smaller than a huge page share one.
    pub fn to_fill(len: usize) -> Result<Self, OutOfMemory> {
        Self::allocate(len, |bytes| {
            recycled_zeros(bytes).unwrap_or_else(|| pages::map_adjacent(bytes))
        })
    }

    /// Like [`Buffer::to_fill`], but the elements may be anything that another buffer held.
    pub fn to_overwrite(len: usize) -> Result<Self, OutOfMemory> {
        Self::allocate(len, |bytes| {
            recycling::take(bytes).unwrap_or_else(|| pages::map_adjacent(bytes))
        })
    }

    /// Allocates a copy of `values`.
    pub fn from_slice(values: &[T]) -> Result<Self, OutOfMemory> {
        let mut buffer = Self::zeroed(values.len())?;
        buffer.copy_from_slice(values);
        Ok(buffer)
    }

    /// Some bytes of `memory`, in place, unless they are out of bounds or not aligned. Writing to
    /// a view panics.
    pub fn view(memory: &Memory, bytes: Range<usize>) -> Option<Self> {
        Self::held_by(memory, memory.get(bytes)?)
    }

    /// Whether it is a [view](Buffer::view).
    pub fn is_view(&self) -> bool {
        self.owner.is_some()
    }

    /// Another view of the same bytes, if this is a view and they are whole elements.
    pub fn share<U: Pod>(&self) -> Option<Buffer<U>> {
        Buffer::held_by(self.owner.as_ref()?, bytemuck::cast_slice(self))
    }

    /// `bytes` are borrowed from `owner`, and so stay as they are while it is shared.
    fn held_by(owner: &Memory, bytes: &[u8]) -> Option<Self> {
        bytes.as_ptr().addr().is_multiple_of(ALIGNMENT).then_some(())?;
        let values: &[T] = bytemuck::try_cast_slice(bytes).ok()?;
        let start = NonNull::from(values).cast();
        Some(Self { start, len: values.len(), owner: Some(owner.clone()) })
    }
}

fn recycled_zeros(bytes: usize) -> Option<*mut u8> {
    // SAFETY: nothing else refers to the pages.
    recycling::take(bytes).inspect(|start| unsafe { start.write_bytes(0, bytes) })
}

impl<T: Pod> Drop for Buffer<T> {
    fn drop(&mut self) {
        let start = self.start.as_ptr().cast::<u8>();
        match self.len * size_of::<T>() {
            _ if self.is_view() => {}
            0 => {}
            // SAFETY: `allocate` made a buffer of this size with this layout.
            bytes @ 1..MAPPED_FROM => unsafe {
                alloc::dealloc(start, Layout::from_size_align_unchecked(bytes, ALIGNMENT));
            },
            // SAFETY: `allocate` mapped a buffer of this size, and no borrow outlives `self`.
            bytes => unsafe { recycling::release(start, bytes) },
        }
    }
}

impl<T: Pod> Default for Buffer<T> {
    fn default() -> Self {
        Self::zeroed(0).expect("an empty buffer needs no memory")
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the buffer or its owner holds `len` elements, and any bits are a valid `T`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        assert!(!self.is_view(), "a view cannot be written");
        // SAFETY: the buffer owns `len` elements, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T: Pod> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer<{}>[{}]", std::any::type_name::<T>(), self.len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::HUGE_PAGE;

    #[test]
    fn buffers_of_every_kind_are_zeroed_aligned_and_writable() {
        for len in [0, 1, 100, MAPPED_FROM / 4 - 1, MAPPED_FROM / 4, HUGE_PAGE / 4 + 3] {
            let mut buffer = Buffer::<u32>::zeroed(len).unwrap();
            assert_eq!((buffer.len(), buffer.as_ptr().addr() % ALIGNMENT), (len, 0));
            assert!(buffer.iter().all(|&value| value == 0));
            buffer.fill(7);
            assert_eq!(Buffer::from_slice(&buffer).unwrap()[..], buffer[..]);
        }
    }

    #[test]
    fn lasting_buffers_outlive_their_neighbours() {
        let fill = |value| {
            let mut buffer = Buffer::<u32>::to_fill(MAPPED_FROM + 5).unwrap();
            assert!(buffer.iter().all(|&value| value == 0));
            buffer.fill(value);
            buffer
        };
        let mut buffers: Vec<_> = (0..6).map(fill).collect();
        buffers.retain(|buffer| buffer[0] % 2 == 1);
        for (buffer, value) in buffers.iter().zip([1, 3, 5]) {
            assert!(buffer.iter().all(|&found| found == value));
        }
    }

    #[test]
    fn recycled_pages_are_zeroed_on_request_and_never_shared() {
        let fill = |units: usize, value| {
            let mut buffer = Buffer::<u8>::to_fill(units * MAPPED_FROM + 5).unwrap();
            assert!(buffer.iter().all(|&value| value == 0));
            buffer.fill(value);
            (buffer, value)
        };
        let buffers = recycle_pages(|| {
            let start = fill(8, 1).0.as_ptr();
            let mut buffers = vec![fill(3, 2)];
            assert_eq!(buffers[0].0.as_ptr(), start);
            for value in 3..60 {
                buffers.push(recycle_pages(|| fill(1 + usize::from(value) * 5 % 7, value)));
                if value % 3 > 0 {
                    buffers.swap_remove(usize::from(value) % buffers.len());
                }
            }
            buffers
        });
        for (buffer, value) in buffers {
            assert!(buffer.iter().all(|&found| found == value));
        }
    }

    #[test]
    fn spare_pages_serve_later_work() {
        let mut spare = SparePages::default();
        let mut start = || {
            spare.recycle(HUGE_PAGE, || {
                let mut buffer = Buffer::<u8>::zeroed(MAPPED_FROM).unwrap();
                assert!(buffer.iter().all(|&value| value == 0));
                buffer.fill(7);
                buffer.as_ptr()
            })
        };
        let (first, _other) = (start(), Buffer::<u8>::zeroed(MAPPED_FROM).unwrap());
        assert_eq!(start(), first);
    }

    #[test]
    fn a_view_is_aligned_and_in_bounds_and_outlives_its_memory() {
        let memory: Memory = Arc::new(Buffer::from_slice(&[1_u8; 200]).unwrap());
        for refused in [64..72, 128..204, 128..130] {
            assert!(Buffer::<u32>::view(&memory, refused).is_none());
        }
        let view = Buffer::<u32>::view(&memory, 128..136).unwrap();
        drop(memory);
        assert_eq!(view.share::<u16>().unwrap()[..], [0x0101; 4]);
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        assert_eq!(Buffer::<u8>::zeroed(1 << 60).err(), Some(OutOfMemory { bytes: 1 << 60 }));
        assert_eq!(Buffer::<f32>::zeroed(1 << 63).err(), Some(OutOfMemory { bytes: usize::MAX }));
    }
}
