//! The tile for Intel's AMX, whose eight registers hold 16 rows of 16 words each.
//!
//! Registers 0 to 3 hold 32x32 sums, 4 and 5 the rows, and 6 and 7 the columns.

#[cfg(target_arch = "x86_64")]
mod hardware;
mod model;

#[cfg(target_arch = "x86_64")]
pub(crate) use hardware::is_present;

use super::{Element, Layout, Panel, RUN, Rows, Unit};
use crate::exec::even_block;

/// The columns of a panel.
pub(super) const WIDTH: usize = 2 * RUN;
/// The words of a panel that stay in the first-level cache, while the rows stream past them.
const DEPTH: usize = 192;
/// The products of a left and a right part that matter, for one part.
const ONE_TERM: [[usize; 2]; 1] = [[0, 0]];
/// The same for two. Each changes only one operand.
const THREE_TERMS: [[usize; 2]; 3] = [[0, 1], [0, 0], [1, 0]];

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
        multiply(&mut model::Model::default(), panel, sums);
    }
}

#[inline(never)]
fn multiply(tiles: &mut impl Tiles, panel: &Panel, sums: &mut [i32]) {
    match (panel.layout.element, panel.layout.parts) {
        (Element::Byte, _) => multiply_terms(tiles, panel, sums, Element::Byte, ONE_TERM),
        (Element::Bfloat, 1) => multiply_terms(tiles, panel, sums, Element::Bfloat, ONE_TERM),
        (Element::Bfloat, _) => multiply_terms(tiles, panel, sums, Element::Bfloat, THREE_TERMS),
    }
}

#[inline(always)]
fn multiply_terms<const TERMS: usize>(
    tiles: &mut impl Tiles,
    panel: &Panel,
    sums: &mut [i32],
    element: Element,
    terms: [[usize; 2]; TERMS],
) {
    let Rows { words, count, stride, offsets, reach } = panel.left;
    let (rows, step_len, pitch) =
        (count.next_multiple_of(RUN), panel.layout.parts * RUN, panel.sums_stride);
    let left = words[..(rows - 1) * stride + reach].as_ptr();
    let right = panel.right[..offsets.len() * step_len * WIDTH].as_ptr();
    let sums = sums[..(rows - 1) * pitch + WIDTH].as_mut_ptr();
    let mut fetch = panel.fetcher(2 * offsets.len() * rows.div_ceil(2 * RUN));
    let at_once = even_block(offsets.len(), DEPTH / step_len);
    for first in (0..offsets.len().max(1)).step_by(at_once) {
        for row in (0..rows).step_by(2 * RUN) {
            let is_tall = row + RUN < rows;
            // SAFETY: every tile lies within the three slices above. The lower ones are used only
            // if their rows exist.
            unsafe {
                let (left, upper) = (left.add(row * stride), sums.add(row * pitch));
                let lower = upper.wrapping_add(RUN * pitch);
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
                    each_sum!(load, pitch)
                }
                for (step, &offset) in offsets.iter().enumerate().skip(first).take(at_once) {
                    let mut held = [usize::MAX; 2];
                    for (index, [i, j]) in terms.into_iter().enumerate() {
                        let left = left.add(offset as usize + i * RUN);
                        let right = right.add((step * step_len + j * RUN) * WIDTH);
                        if i != held[0] {
                            tiles.stream::<4>(left, stride);
                        }
                        if j != held[1] {
                            tiles.load::<6>(right, WIDTH);
                        }
                        tiles.dot::<0, 4, 6>(element);
                        if index == 0 {
                            fetch();
                        }
                        if j != held[1] {
                            tiles.load::<7>(right.add(RUN), WIDTH);
                        }
                        tiles.dot::<1, 4, 7>(element);
                        if is_tall {
                            if i != held[0] {
                                tiles.stream::<5>(left.add(RUN * stride), stride);
                            }
                            tiles.dot::<2, 5, 6>(element);
                            tiles.dot::<3, 5, 7>(element);
                        }
                        if index == TERMS / 2 {
                            fetch();
                        }
                        held = [i, j];
                    }
                }
                each_sum!(store, pitch);
            }
        }
    }
}
