//! The tile for Intel's AMX, whose eight registers hold 16 rows of 16 words each.
//!
//! Registers 0 to 3 hold 32x32 sums, 4 and 5 the rows, and 6 and 7 the columns.

use std::slice;

use super::{Element, Layout, Panel, RUN, STRIP, Unit, add_products, bfloat, float};

/// The columns of a panel.
pub(super) const WIDTH: usize = 2 * RUN;
/// The words of a panel that stay in the first-level cache, while the rows stream past them.
const DEPTH: usize = 192;
/// The products of a left and a right part that matter, for one part and for two. Each changes only
/// one operand.
const TERMS: [&[[usize; 2]]; 2] = [&[[0, 0]], &[[0, 1], [0, 0], [1, 0]]];

/// The registers. A pointer leads to 16 rows of 16 words, which are `stride` apart.
trait Tiles {
    fn zero<const T: usize>(&mut self);
    /// # Safety
    /// Those words can be read.
    unsafe fn load<const T: usize>(&mut self, from: *const i32, stride: usize);
    /// A load that spares the first-level cache.
    ///
    /// # Safety
    /// Those words can be read.
    unsafe fn stream<const T: usize>(&mut self, from: *const i32, stride: usize);
    /// # Safety
    /// Those words can be written.
    unsafe fn store<const T: usize>(&mut self, to: *mut i32, stride: usize);
    /// Adds the matrix product of `A` and `B` to `C`.
    fn dot<const C: usize, const A: usize, const B: usize>(&mut self, element: Element);
}

/// What one task multiplies with, if its unit is AMX. The hardware is released when this is dropped.
pub(super) struct Configured(#[cfg(target_arch = "x86_64")] Option<hardware::Hardware>);

impl Configured {
    pub fn for_product(layout: &Layout) -> Self {
        let _is_real = layout.unit == Unit::Amx && !layout.isa.is_model();
        Self(
            #[cfg(target_arch = "x86_64")]
            _is_real.then(hardware::Hardware::configure),
        )
    }

    pub fn multiply(&mut self, panel: &Panel, sums: &mut [i32]) {
        #[cfg(target_arch = "x86_64")]
        if let Some(hardware) = &mut self.0 {
            return multiply(hardware, panel, sums);
        }
        multiply(&mut Model([[[0; RUN]; RUN]; 8]), panel, sums);
    }
}

#[inline(never)]
fn multiply(tiles: &mut impl Tiles, panel: &Panel, sums: &mut [i32]) {
    let (Layout { element, parts, .. }, depth) = (*panel.layout, panel.layout.depth());
    let (rows, stride) = (panel.rows.next_multiple_of(RUN), panel.left_stride);
    assert!(depth.is_multiple_of(RUN * parts) && depth <= stride && rows > 0);
    let (left, right) =
        (panel.left[..rows * stride].as_ptr(), panel.right[..depth * WIDTH].as_ptr());
    let sums = sums[..(rows - 1) * STRIP + WIDTH].as_mut_ptr();
    // Each turn fetches its share of the weights that come after these.
    let lines = (RUN * parts * WIDTH / RUN).div_ceil(rows.div_ceil(2 * RUN));
    for first in (0..depth.max(1)).step_by(DEPTH) {
        let end = depth.min(first + DEPTH);
        let mut upcoming = right.wrapping_add(end * WIDTH);
        for row in (0..rows).step_by(2 * RUN) {
            let is_tall = row + RUN < rows;
            // SAFETY: every tile lies within the three slices above. The lower ones are used only
            // if their rows exist.
            unsafe {
                let (left, upper) = (left.add(row * stride), sums.add(row * STRIP));
                let lower = upper.wrapping_add(RUN * STRIP);
                macro_rules! each_sum {
                    ($method:ident $(, $stride:expr)?) => {{
                        tiles.$method::<0>($(upper, $stride)?);
                        tiles.$method::<1>($(upper.add(RUN), $stride)?);
                        if is_tall {
                            tiles.$method::<2>($(lower, $stride)?);
                            tiles.$method::<3>($(lower.add(RUN), $stride)?);
                        }
                    }};
                }
                if first == 0 {
                    each_sum!(zero)
                } else {
                    each_sum!(load, STRIP)
                }
                for step in (first..end).step_by(RUN * parts) {
                    for _ in 0..lines {
                        crate::raw::prefetch(upcoming);
                        upcoming = upcoming.wrapping_add(RUN);
                    }
                    let mut held = [usize::MAX; 2];
                    for &term in TERMS[parts - 1] {
                        let [i, j] = term.map(|part| step + part * RUN);
                        if i != held[0] {
                            tiles.stream::<4>(left.add(i), stride);
                        }
                        if j != held[1] {
                            tiles.load::<6>(right.add(j * WIDTH), WIDTH);
                            tiles.load::<7>(right.add(j * WIDTH + RUN), WIDTH);
                        }
                        tiles.dot::<0, 4, 6>(element);
                        tiles.dot::<1, 4, 7>(element);
                        if is_tall {
                            if i != held[0] {
                                tiles.stream::<5>(left.add(RUN * stride + i), stride);
                            }
                            tiles.dot::<2, 5, 6>(element);
                            tiles.dot::<3, 5, 7>(element);
                        }
                        held = [i, j];
                    }
                }
                each_sum!(store, STRIP);
            }
        }
    }
}

/// A software model of the registers. With denormals flushed, it adds in the hardware's order.
struct Model([[[i32; RUN]; RUN]; 8]);

impl Tiles for Model {
    fn zero<const T: usize>(&mut self) {
        self.0[T] = [[0; RUN]; RUN];
    }

    #[inline(never)]
    unsafe fn load<const T: usize>(&mut self, from: *const i32, stride: usize) {
        for (row, words) in self.0[T].iter_mut().enumerate() {
            // SAFETY: the caller's contract.
            words.copy_from_slice(unsafe { slice::from_raw_parts(from.add(row * stride), RUN) });
        }
    }

    unsafe fn stream<const T: usize>(&mut self, from: *const i32, stride: usize) {
        // SAFETY: the caller's contract.
        unsafe { self.load::<T>(from, stride) };
    }

    #[inline(never)]
    unsafe fn store<const T: usize>(&mut self, to: *mut i32, stride: usize) {
        for (row, words) in self.0[T].iter().enumerate() {
            // SAFETY: the caller's contract.
            unsafe { slice::from_raw_parts_mut(to.add(row * stride), RUN) }.copy_from_slice(words);
        }
    }

    fn dot<const C: usize, const A: usize, const B: usize>(&mut self, element: Element) {
        let [sums, left, right] = self.0.get_disjoint_mut([C, A, B]).expect("three registers");
        sums.iter_mut().zip(left).for_each(|(sums, left)| add_row(element, sums, left, right));
    }
}

#[inline(never)]
fn add_row(element: Element, sums: &mut [i32; RUN], left: &[i32; RUN], right: &[[i32; RUN]; RUN]) {
    if element == Element::Byte {
        for (&a, right) in left.iter().zip(right) {
            sums.iter_mut()
                .zip(right)
                .for_each(|(sum, &b)| *sum = add_products(element, *sum, a, b));
        }
        return;
    }
    // The lower and the upper halves are summed apart.
    let [lower, upper] = [0, 1].map(|half| {
        left.iter().zip(right).fold([0.0; RUN], |sums, (&a, right)| {
            std::array::from_fn(|at| sums[at] + bfloat(a, half) * bfloat(right[at], half))
        })
    });
    for (at, sum) in sums.iter_mut().enumerate() {
        *sum = (float(*sum) + (lower[at] + upper[at])).to_bits().cast_signed();
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) use hardware::is_present;

#[cfg(target_arch = "x86_64")]
mod hardware {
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
}
