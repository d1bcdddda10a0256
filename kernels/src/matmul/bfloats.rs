//! Float products on the units for bfloat16: one product, or three of two parts for near-exact sums.
//!
//! A word holds two steps of the depth that are a vector apart, so making one needs no shuffle.

use std::ops::Range;

use super::matrix::Matrix;
use super::panels::PanelLayout;
use crate::exec::LINE;
use crate::isa::dispatch;
use crate::math::splat;
use crate::raw::{prefetch, read_some};
use crate::simd::*;
use crate::units::{Blocking, Element, Layout, Rows, STRIP, Unit, bfloat};
use crate::vector::{for_spans, inlined, load};
use crate::{Blocks, Buffer, Disjoint, Epilogue, Exec, Isa, OutOfMemory, Parts, Precision};

/// Rows that are gathered at a time, on their way to becoming words.
const GATHERED_ROWS: usize = 8;
/// How many rows ahead the output is fetched, while a strip is finished.
const ROWS_AHEAD: usize = 8;
/// The bits of a float that a bfloat16 keeps.
const UPPER: i32 = !0xffff;

impl Isa {
    /// The unit that multiplies floats at a precision, if it has one.
    fn float_unit(self, precision: Precision) -> Option<Unit> {
        match precision {
            Precision::BF16 => self.unit(Element::Bfloat),
            // Elsewhere three products are slower than one of float32.
            Precision::High => self.unit(Element::Bfloat).filter(|&unit| unit == Unit::Amx),
            Precision::F32 | Precision::F16 => None,
        }
    }

    /// Roughly how many times as fast as in float32 it multiplies at a precision.
    pub fn gain(self, precision: Precision) -> usize {
        match (self.float_unit(precision), precision) {
            (None, _) => 1,
            (Some(Unit::Amx | Unit::Mmla), Precision::BF16) => 4,
            _ => 2,
        }
    }
}

/// Matrices of weights, as words of bfloat16.
#[derive(Debug)]
pub(crate) struct Bfloats {
    /// That of each matrix as floats.
    source: PanelLayout,
    layout: Layout,
    words: Buffer<i32>,
}

/// Copies some whole rows of one product's left operand to a buffer, with the given row stride.
pub(crate) type Gather<'a> = dyn Fn(usize, Range<usize>, &mut [f32], usize) + Sync + 'a;

/// The left operands.
#[derive(Clone, Copy)]
pub(crate) enum Left<'a> {
    /// They have contiguous rows, and lie side by side.
    Matrix(Matrix<'a>),
    Gathered(&'a Gather<'a>),
}

impl Bfloats {
    fn layout(source: PanelLayout, precision: Precision) -> Option<Layout> {
        let PanelLayout { isa, depth, columns } = source;
        let groups = depth.next_multiple_of(2 * isa.lanes()) / 2;
        let layout =
            Layout::new(isa, isa.float_unit(precision)?, Element::Bfloat, [groups, columns]);
        let parts = if precision == Precision::High { 2 } else { 1 };
        (source.len() > 0).then_some(Layout { parts, ..layout })
    }

    /// Converts matrices of panels, unless the CPU has no unit for this precision. Two parts need
    /// weights that are finite.
    pub fn new(
        source: PanelLayout,
        floats: &[f32],
        precision: Precision,
    ) -> Result<Option<Self>, OutOfMemory> {
        let Some(layout) = Self::layout(source, precision) else { return Ok(None) };
        if layout.parts == 2 && floats.iter().fold(false, |any, x| any | !x.is_finite()) {
            return Ok(None);
        }
        let mut words = Buffer::zeroed(layout.len().saturating_mul(floats.len() / source.len()))?;
        for (from, to) in floats.chunks(source.len()).zip(words.chunks_mut(layout.len())) {
            dispatch!(source.isa, simd => pack(simd, (source, from), (layout, to)));
        }
        Ok(Some(Self { source, layout, words }))
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<&'a [u8]>) {
        parts.choose(format_args!("{:?}", self.layout.unit));
        parts.put(&self.words);
    }

    /// The `count` matrices that were saved, unless the parts are not those.
    pub fn restore(
        source: PanelLayout,
        count: usize,
        precision: Precision,
        parts: &mut Parts<Buffer<u8>>,
    ) -> Option<Self> {
        let layout = Self::layout(source, precision)?;
        parts.choice().filter(|choice| *choice == format!("{:?}", layout.unit))?;
        Some(Self { source, layout, words: parts.take(layout.len().checked_mul(count)?)? })
    }

    pub fn precision(&self) -> Precision {
        if self.layout.parts == 2 { Precision::High } else { Precision::BF16 }
    }

    /// The weight that had this index as a float.
    pub fn get(&self, index: usize) -> f32 {
        let (source, layout, lanes) = (self.source, self.layout, self.source.isa.lanes());
        let [row, column] = source.place(index % source.len());
        let (group, half) = (row / (2 * lanes) * lanes + row % lanes, row / lanes % 2);
        let words = &self.words[index / source.len() * layout.len()..];
        let part = |part| bfloat(words[layout.index(layout.step(group, part), column)], half);
        (0..layout.parts).map(part).sum()
    }

    fn blocking(&self, rows: usize, blocks: Blocks) -> Blocking {
        Blocking::new(self.layout, self.words.len() / self.layout.len(), rows, blocks)
    }

    /// The floats of [`GATHERED_ROWS`] rows.
    fn gathered_len(&self) -> usize {
        GATHERED_ROWS * self.source.depth.next_multiple_of(LINE)
    }

    pub fn scratch_len(&self, rows: usize, blocks: Blocks, threads: usize) -> usize {
        Exec::slots_len(self.blocking(rows, blocks).task_scratch_len(self.gathered_len()), threads)
    }

    /// Computes the product of `rows` rows with each matrix. Their results lie side by side, in
    /// rows that are `out_stride` apart.
    ///
    /// # Safety
    /// Nothing else uses those parts of the output.
    pub unsafe fn multiply(
        &self,
        exec: &mut Exec,
        (left, rows, blocks): (Left, usize, Blocks),
        epilogue: Epilogue,
        (out, out_stride): (Disjoint<f32>, usize),
    ) {
        let PanelLayout { isa, depth, columns } = self.source;
        let prepare = |rows: &mut Rows, words: &mut [i32], stride: usize| match left {
            Left::Matrix(all) => {
                self.convert(all.from(rows.range.start, rows.output * depth), words, stride)
            }
            Left::Gathered(gather) => {
                let (floats, step) =
                    (bytemuck::cast_slice_mut(rows.own), self.gathered_len() / GATHERED_ROWS);
                let firsts = rows.range.clone().step_by(GATHERED_ROWS);
                for (first, words) in firsts.zip(words.chunks_mut(GATHERED_ROWS * stride)) {
                    gather(rows.output, first..first + words.len() / stride, floats, step);
                    self.convert(Matrix::by_rows(floats, step), words, stride);
                }
            }
        };
        let finish = |rows: &Rows, strip: Range<usize>, sums: &mut [[i32; STRIP]]| {
            let (column, len) = (rows.output * columns + strip.start, strip.len());
            let (start, ending) = (rows.range.start * out_stride + column, epilogue.ending());
            let bias = epilogue.bias.map_or(&[-0.0; STRIP][..], |bias| &bias[column..]);
            dispatch!(isa, simd => for (row, sums) in sums.iter().enumerate() {
                let at = start + row * out_stride;
                let residual = epilogue.residual.map(|residual| &residual[at..][..len]);
                // SAFETY: the caller's contract, and each strip of a row is finished once.
                let to = unsafe { out.slice(at..at + len) };
                for line in (0..len).step_by(LINE) {
                    ending.prefetch(out.as_ptr(), at + ROWS_AHEAD * out_stride + line);
                }
                for_spans!(simd, span in 0..len => {
                    let sum = load(simd, bytemuck::cast_slice(sums), span.at) + span.load(bias);
                    let sum = if let Some(residual) = residual { sum + span.load(residual) } else { sum };
                    span.store(ending.clamped(simd, sum), to);
                });
            });
            // SAFETY: as above.
            unsafe { epilogue.activate(isa, out, start, [sums.len(), len], out_stride) };
        };
        self.blocking(rows, blocks).run(exec, &self.words, self.gathered_len(), &prepare, &finish);
    }

    /// Fills `words` from the first rows of `source`.
    fn convert(&self, source: Matrix, words: &mut [i32], stride: usize) {
        let depth = self.source.depth;
        dispatch!(self.source.isa, simd => for (row, words) in words.chunks_mut(stride).enumerate() {
            let floats = &source.values[row * source.row_stride..][..depth];
            convert_row(simd, &self.layout, (floats, source.row_stride), words);
        });
    }
}

/// `floats` is a row, with the distance to the next.
#[inline(always)]
fn convert_row<S: Simd>(
    simd: S,
    layout: &Layout,
    (floats, next): (&[f32], usize),
    words: &mut [i32],
) {
    let lanes = S::f32s::LEN;
    let from = inlined!(|at: usize| {
        let rest = floats.get(at..).unwrap_or_default();
        prefetch(rest.as_ptr().wrapping_add(next));
        // SAFETY: the slice has that many floats.
        unsafe { read_some(simd, rest.as_ptr(), rest.len()) }
    });
    for group in (0..layout.groups).step_by(lanes) {
        let (x, y) = (from(2 * group), from(2 * group + lanes));
        let mut store = inlined!(|part, x, y| {
            pair(simd, x, y).store_slice(&mut words[layout.step(group, part)..][..lanes]);
        });
        if layout.parts == 1 {
            store(0, rounded(simd, x), rounded(simd, y));
        } else {
            let ([x, x_rest], [y, y_rest]) = (split_value(simd, x), split_value(simd, y));
            store(0, x, y);
            store(1, x_rest, y_rest);
        }
    }
}

#[inline(always)]
fn pack<S: Simd>(
    simd: S,
    (source, from): (PanelLayout, &[f32]),
    (layout, to): (Layout, &mut [i32]),
) {
    let lanes = S::f32s::LEN;
    for column in (0..source.columns).step_by(lanes) {
        let (start, first) = (source.index(0, column), layout.index(0, column));
        let (stride, width) = (source.index(1, column) - start, layout.width());
        let row = inlined!(|row: usize| match row < source.depth {
            true => load(simd, from, start + row * stride),
            false => splat(simd, 0.0),
        });
        for group in 0..layout.groups {
            let lower = group / lanes * 2 * lanes + group % lanes;
            let (x, y) = (row(lower), row(lower + lanes));
            let mut store = inlined!(|part, x, y| {
                pair(simd, x, y)
                    .store_slice(&mut to[first + layout.step(group, part) * width..][..lanes]);
            });
            if layout.parts == 1 {
                store(0, rounded(simd, x), rounded(simd, y));
            } else {
                let ([x, x_rest], [y, y_rest]) = (split_weight(simd, x), split_weight(simd, y));
                store(0, x, y);
                store(1, x_rest, y_rest);
            }
        }
    }
}

/// The words of two vectors of bfloat16.
#[inline(always)]
fn pair<S: Simd>(_: S, lower: S::f32s, upper: S::f32s) -> S::i32s {
    ((lower.to_bits() >> 16) & 0xffff) + upper.to_bits()
}

/// The nearest bfloat16, with ties away from zero.
#[inline(always)]
fn rounded<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    x.is_nan().select(splat(simd, f32::NAN), ((x.to_bits() + 0x8000) & UPPER).reinterpret())
}

#[inline(always)]
fn truncated<S: Simd>(_: S, x: S::f32s) -> S::f32s {
    (x.to_bits() & UPPER).reinterpret()
}

/// A high and a low part. Only an infinity or a NaN has a high part like that, and no low one.
#[inline(always)]
fn split_value<S: Simd>(simd: S, x: S::f32s) -> [S::f32s; 2] {
    let nearest = rounded(simd, x);
    let high = nearest.abs().simd_eq(f32::INFINITY).select(truncated(simd, x), nearest);
    let rest = x - high;
    [high, rest.is_nan().select(splat(simd, 0.0), rounded(simd, rest))]
}

/// Both parts have the weight's sign, and are zero only if that is. So an infinity times each gives
/// what it would times the weight, and the split needs no guard.
#[inline(always)]
fn split_weight<S: Simd>(simd: S, x: S::f32s) -> [S::f32s; 2] {
    let high = truncated(simd, x);
    let rest = rounded(simd, x - high).abs().max(f32::MIN_POSITIVE).copysign(x);
    [high, x.abs().simd_lt(f32::MIN_POSITIVE).select(splat(simd, 0.0), rest)]
}
