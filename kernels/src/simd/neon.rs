//! NEON's products of words, for which stable Rust has no intrinsics.

use std::arch::aarch64::int32x4_t;

use fearless_simd::aarch64::Neon;
use fearless_simd::{SimdInto, i32x4};

macro_rules! instruction {
    ($name:ident, $extension:literal, $shape:literal) => {
        /// # Safety
        #[doc = concat!("The CPU has the extension `", $extension, "`.")]
        #[inline(always)]
        pub unsafe fn $name(sum: i32x4<Neon>, a: i32x4<Neon>, b: i32x4<Neon>) -> i32x4<Neon> {
            let [mut result, a, b]: [int32x4_t; 3] = [sum.into(), a.into(), b.into()];
            // SAFETY: the caller's contract.
            unsafe {
                std::arch::asm!(
                    concat!(".arch_extension ", $extension),
                    concat!(stringify!($name), " {0:v}.4s, {1:v}.", $shape, ", {2:v}.", $shape),
                    inout(vreg) result, in(vreg) a, in(vreg) b,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            result.simd_into(sum.simd)
        }
    };
}

instruction!(sdot, "dotprod", "16b");
instruction!(usmmla, "i8mm", "16b");
instruction!(bfmmla, "bf16", "8h");
