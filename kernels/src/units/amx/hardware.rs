//! The instructions of AMX, for which stable Rust has no intrinsics.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::marker::PhantomData;

use super::{Element, RUN, Tiles};

/// Whether a CPU that has AVX-512 has tiles, with products of both elements.
pub(crate) fn is_present() -> bool {
    const BF16_TILE_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
    __cpuid_count(7, 0).edx & BF16_TILE_INT8 == BF16_TILE_INT8
}

/// The proof that this thread has configured its tiles.
pub struct Hardware(PhantomData<*const ()>);

impl Hardware {
    pub fn configure() -> Self {
        // The first palette, and then the bytes in a row and the rows of each register.
        const CONFIGURATION: [u8; 64] = {
            let (mut bytes, mut tile) = ([0; 64], 0);
            bytes[0] = 1;
            while tile < 8 {
                (bytes[16 + 2 * tile], bytes[48 + tile]) = (4 * RUN as u8, RUN as u8);
                tile += 1;
            }
            bytes
        };
        assert!(crate::os::may_use_tiles());
        // SAFETY: the system allows tiles, and the configuration is valid.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &CONFIGURATION, options(nostack, readonly)) };
        Self(PhantomData)
    }
}

impl Drop for Hardware {
    /// Until then, the system would save 8 KiB at each switch, and the core could not sleep.
    fn drop(&mut self) {
        // SAFETY: the CPU has tiles.
        unsafe { asm!("tilerelease", options(nostack, nomem)) };
    }
}

impl Tiles for Hardware {
    #[inline(always)]
    fn zero<const T: usize>(&mut self) {
        // SAFETY: the tiles are configured.
        unsafe { asm!("tilezero tmm{}", const T, options(nostack, nomem)) };
    }

    #[inline(always)]
    unsafe fn load<const T: usize>(&mut self, from: *const i32, stride: usize) {
        // SAFETY: the tiles are configured, and the rest is the caller's contract.
        unsafe {
            asm!("tileloadd tmm{}, [{} + {} * 4]", const T, in(reg) from, in(reg) stride,
                     options(nostack, readonly));
        }
    }

    #[inline(always)]
    unsafe fn stream<const T: usize>(&mut self, from: *const i32, stride: usize) {
        // SAFETY: the tiles are configured, and the rest is the caller's contract.
        unsafe {
            asm!("tileloaddt1 tmm{}, [{} + {} * 4]", const T, in(reg) from, in(reg) stride,
                     options(nostack, readonly));
        }
    }

    #[inline(always)]
    unsafe fn store<const T: usize>(&mut self, to: *mut i32, stride: usize) {
        // SAFETY: the tiles are configured, and the rest is the caller's contract.
        unsafe {
            asm!("tilestored [{} + {} * 4], tmm{}", in(reg) to, in(reg) stride, const T,
                     options(nostack));
        }
    }

    #[inline(always)]
    fn dot<const C: usize, const A: usize, const B: usize>(&mut self, element: Element) {
        macro_rules! dot {
                ($name:literal) => {
                    asm!(concat!($name, " tmm{}, tmm{}, tmm{}"), const C, const A, const B,
                         options(nostack, nomem))
                };
            }
        // SAFETY: the tiles are configured.
        unsafe { if element == Element::Byte { dot!("tdpbusd") } else { dot!("tdpbf16ps") } }
    }
}
