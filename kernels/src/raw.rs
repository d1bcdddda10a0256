//! Vector loads and stores through raw pointers, for loops whose bounds were checked once.

use std::slice;

use crate::simd::*;

/// # Safety
/// A vector of floats can be read at `from`.
#[inline(always)]
pub(crate) unsafe fn read<S: Simd>(simd: S, from: *const f32) -> S::f32s {
    // SAFETY: the caller's contract.
    S::f32s::from_slice(simd, unsafe { slice::from_raw_parts(from, S::f32s::LEN) })
}

/// # Safety
/// A vector of floats can be written at `to`.
#[inline(always)]
pub(crate) unsafe fn write<S: Simd>(_: S, x: S::f32s, to: *mut f32) {
    // SAFETY: the caller's contract.
    x.store_slice(unsafe { slice::from_raw_parts_mut(to, S::f32s::LEN) });
}

/// The first `len` lanes from memory, and zeros.
///
/// # Safety
/// `len` floats can be read at `from`.
#[inline(always)]
pub(crate) unsafe fn read_some<S: Simd>(simd: S, from: *const f32, len: usize) -> S::f32s {
    // SAFETY: the caller's contract.
    unsafe {
        if len >= S::f32s::LEN {
            read(simd, from)
        } else {
            S::f32s::from_partial(simd, slice::from_raw_parts(from, len), 0.0)
        }
    }
}

/// Stores the first `len` lanes.
///
/// # Safety
/// `len` floats can be written at `to`.
#[inline(always)]
pub(crate) unsafe fn write_some<S: Simd>(simd: S, x: S::f32s, to: *mut f32, len: usize) {
    // SAFETY: the caller's contract.
    unsafe {
        if len >= S::f32s::LEN {
            write(simd, x, to);
        } else {
            x.store_partial(slice::from_raw_parts_mut(to, len));
        }
    }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch never faults, and every x86-64 CPU has this one.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T1);
    }
    // SAFETY: a prefetch never faults.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// Keeps the compiler from unrolling the loop that this is in. It is no instruction.
#[inline(always)]
pub(crate) fn keep_rolled() {
    std::hint::black_box(());
}

/// `x`, computed after whatever went through here before it. It is no instruction.
///
/// A tile has few registers to spare. Left to itself, the compiler loads weights early or sorts the
/// steps by row, depending on its options, and a sum that then spills halves the speed.
#[inline(always)]
pub(crate) fn in_turn<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    #[cfg(target_arch = "x86_64")]
    macro_rules! through {
        ($vector:ident, $class:ident, $feature:literal) => {
            if size_of_val(&x) == size_of::<std::arch::x86_64::$vector>() {
                use std::arch::x86_64::$vector;

                #[inline]
                #[target_feature(enable = $feature)]
                fn pass(mut x: $vector) -> $vector {
                    // SAFETY: the template is a comment.
                    unsafe {
                        std::arch::asm!("/* {} */", inout($class) x, options(nostack, preserves_flags))
                    };
                    x
                }
                // SAFETY: a vector of this size proves the feature.
                return unsafe { std::mem::transmute_copy(&pass(std::mem::transmute_copy(&x))) };
            }
        };
    }
    #[cfg(target_arch = "x86_64")]
    {
        through!(__m256, ymm_reg, "avx");
        through!(__m512, zmm_reg, "avx512f");
    }
    let _ = simd;
    x
}

/// Stores that pass the cache by, and so need not read the lines that they overwrite.
pub(crate) struct Streaming;

impl Streaming {
    /// Copies whole vectors.
    ///
    /// # Safety
    /// Nothing uses `to` again until this has been dropped.
    #[inline(always)]
    pub unsafe fn copy<S: Simd>(&self, simd: S, from: &[f32], to: &mut [f32]) {
        #[cfg(target_arch = "x86_64")]
        if S::f32s::LEN >= 8
            && let Ok(vectors) = bytemuck::try_cast_slice_mut::<_, std::arch::x86_64::__m256>(to)
        {
            for (to, &from) in vectors.iter_mut().zip(from.as_chunks::<8>().0) {
                let to = std::ptr::from_mut(to).cast();
                // SAFETY: vectors so wide prove AVX, `to` is an aligned vector, and the fence comes
                // before its next use.
                unsafe { std::arch::x86_64::_mm256_stream_ps(to, bytemuck::cast(from)) };
            }
            return;
        }
        for (to, from) in to.chunks_exact_mut(S::f32s::LEN).zip(from.chunks_exact(S::f32s::LEN)) {
            S::f32s::from_slice(simd, from).store_slice(to);
        }
    }
}

impl Drop for Streaming {
    fn drop(&mut self) {
        // SAFETY: every x86-64 CPU has this fence.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_sfence();
        }
    }
}
