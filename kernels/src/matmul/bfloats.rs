//! Float products on the units for bfloat16: one product, or three of two parts for near-exact sums.

use bytemuck::cast_slice_mut;

use super::matrix::Matrix;
use super::panels::PanelLayout;
use crate::exec::LINE;
use crate::isa::dispatch;
use crate::math::splat;
use crate::raw::prefetch;
use crate::simd::*;
use crate::units::{
    Batch, Blocking, Converted, Element, Elements, Layout, Left, Rows, STRIP, Strip, Unit, bfloat,
};
use crate::values::{Place, Shared, round_to_upper};
use crate::vector::{inlined, lanes, load};
use crate::{
    Blocks, Buffer, Epilogue, Exec, Form, Isa, OutOfMemory, Parts, Precision, Values, Windows,
};

/// The bits of a float that a bfloat16 keeps.
const UPPER: i32 = !0xffff;
/// The cells that are converted side by side, while as many more are fetched.
const CELLS_AT_ONCE: usize = 8;

impl Isa {
    /// The unit that multiplies floats at a precision, if it has one.
    pub(crate) fn float_unit(self, precision: Precision) -> Option<Unit> {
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
    pub layout: Layout,
    pub words: Buffer<i32>,
}

impl Bfloats {
    fn layout(source: PanelLayout, lines: usize, precision: Precision) -> Option<Layout> {
        let PanelLayout { isa, depth, columns } = source;
        let layout = Layout::new(
            isa,
            isa.float_unit(precision)?,
            Element::Bfloat,
            [lines, depth / lines, columns],
        );
        let parts = if precision == Precision::High { 2 } else { 1 };
        (source.len() > 0).then_some(Layout { parts, ..layout })
    }

    /// Converts matrices of panels, whose depth is so many lines of a filter, unless the CPU has no
    /// unit for this precision. Two parts need weights that are finite.
    pub fn new(
        (source, lines): (PanelLayout, usize),
        floats: &[f32],
        precision: Precision,
    ) -> Result<Option<Self>, OutOfMemory> {
        let Some(layout) = Self::layout(source, lines, precision) else { return Ok(None) };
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
        (source, lines): (PanelLayout, usize),
        count: usize,
        precision: Precision,
        parts: &mut Parts<Buffer<u8>>,
    ) -> Option<Self> {
        let layout = Self::layout(source, lines, precision)?;
        parts.choice().filter(|choice| *choice == format!("{:?}", layout.unit))?;
        Some(Self { source, layout, words: parts.take(layout.len().checked_mul(count)?)? })
    }

    pub fn precision(&self) -> Precision {
        if self.layout.parts == 2 { Precision::High } else { Precision::BF16 }
    }

    /// The weight that had this index as a float.
    pub fn get(&self, index: usize) -> f32 {
        let (source, layout) = (self.source, self.layout);
        let [row, column] = source.place(index % source.len());
        let ([group, half], words) =
            (layout.locate(row), &self.words[index / source.len() * layout.len()..]);
        let part = |part| bfloat(words[layout.index(layout.place(group, part), column)], half);
        (0..layout.parts).map(part).sum()
    }

    pub fn blocking(&self, windows: Windows, blocks: Blocks) -> Blocking {
        Blocking::new(self.layout, windows, self.words.len() / self.layout.len(), blocks)
    }

    pub fn scratch_len(&self, windows: Windows, blocks: Blocks, threads: usize) -> usize {
        self.blocking(windows, blocks).scratch_len(threads)
    }

    /// Computes the product of some windows with each matrix. Their results lie side by side, in
    /// rows that are `stride` apart.
    ///
    /// # Safety
    /// Nothing else uses those parts of the output.
    pub unsafe fn multiply(
        &self,
        exec: &mut Exec,
        (input, windows, blocks): (Values, Windows, Blocks),
        epilogue: Epilogue,
        (out, stride): (Shared, usize),
    ) {
        let (layout, isa, form) = (&self.layout, self.layout.isa, input.form);
        let are_words = form == Form::Bfloats;
        assert!(
            form == Form::Floats || are_words && layout.parts == 1,
            "{form:?} at {:?}",
            self.precision()
        );
        let convert = |batch: Batch, Converted { words, pitch, .. }: Converted| {
            convert(layout, form, batch, (words, pitch));
        };
        let finish = |Strip { group, row, columns, sums, .. }: Strip| {
            let column = group * layout.columns + columns.start;
            let place = Place {
                start: row * stride + column,
                stride,
                rows: sums.len(),
                columns: columns.len(),
            };
            // SAFETY: the caller's contract, and each strip of a row is finished once.
            unsafe {
                epilogue.at_column(column).finish(isa, (cast_slice_mut(sums), STRIP), place, out)
            };
        };
        let elements = Elements { bytes: input.bytes, size: form.size(), fill: 0 };
        let left = Left { elements, are_words, has_terms: false, convert: &convert };
        self.blocking(windows, blocks).run(exec, left, &self.words, &finish);
    }
}

/// The words that [`convert_rows`] needs for `count` rows.
pub(crate) fn rows_len(layout: &Layout, count: usize) -> usize {
    layout.touched(count) * layout.pitch(layout.line_len) + layout.steps().next_multiple_of(LINE)
}

/// Some contiguous rows of floats as the left operand of a matrix of one line.
pub(crate) fn convert_rows<'a>(
    layout: &Layout,
    rows: Matrix,
    count: usize,
    room: &'a mut [f32],
) -> Rows<'a> {
    let pitch = layout.pitch(layout.line_len);
    let (words, offsets) = cast_slice_mut(room).split_at_mut(layout.touched(count) * pitch);
    let [len, stride] = [layout.line_len, rows.row_stride].map(|len| len * size_of::<f32>());
    let batch = Batch { first: 0, count, bytes: Values::of(rows.values).bytes, len, stride };
    convert(layout, Form::Floats, batch, (words, pitch));
    let offsets = cast_slice_mut(&mut offsets[..layout.steps()]);
    layout.count_steps(0, offsets);
    Rows::new(layout, words, [count, pitch], offsets)
}

/// Packs dense rows of floats, which are as wide as the one panel of `layout`.
pub(crate) fn pack_panel(layout: &Layout, floats: &[f32], words: &mut [i32]) {
    let width = layout.width();
    let (pairs, rest) = words[..layout.len()].split_at_mut(layout.line_len.div_ceil(2) * width);
    dispatch!(layout.isa, simd => for (rows, words) in floats.chunks(2 * width).zip(pairs.chunks_exact_mut(width)) {
        for at in (0..width).step_by(lanes(simd)) {
            let upper = if rows.len() > width { load(simd, rows, width + at) } else { splat(simd, 0.0) };
            let halves = [round_to_upper(simd, load(simd, rows, at)), round_to_upper(simd, upper)];
            pair(simd, halves).store_slice(&mut words[at..][..lanes(simd)]);
        }
    });
    rest.fill(0);
}

/// Writes the words of some cells of floats or bfloat16, padded with zeros to whole steps and vectors.
fn convert(layout: &Layout, form: Form, batch: Batch, (words, pitch): (&mut [i32], usize)) {
    let groups = layout.steps_for(batch.len / form.size()) * layout.step_groups();
    // A cell is often short, so a vector is taken from each of several, with nothing to decide.
    dispatch!(layout.isa, simd => for first in (0..batch.count).step_by(CELLS_AT_ONCE) {
        let (count, bytes) = (CELLS_AT_ONCE.min(batch.count - first), &batch.bytes[first * batch.stride..]);
        for group in (0..groups).step_by(lanes(simd)) {
            let words = (&mut words[first * pitch..], pitch);
            convert_group(simd, layout, (form, Batch { count, bytes, ..batch }), group, words);
        }
    });
}

/// Writes a vector of each cell's words, from a group on.
#[inline(always)]
fn convert_group<S: Simd>(
    simd: S,
    layout: &Layout,
    (form, batch): (Form, Batch),
    group: usize,
    (words, pitch): (&mut [i32], usize),
) {
    let (lanes, size, start) = (S::i32s::LEN, S::i32s::BYTES, 2 * group * form.size());
    let edges = [start, start + size, start + 2 * size].map(|edge| edge.min(batch.len));
    let bytes = &batch.bytes[..(batch.count - 1) * batch.stride + batch.len];
    let vector = inlined!(|cell: usize, index: usize| {
        let from = bytes.as_ptr().wrapping_add(cell * batch.stride + edges[index]);
        prefetch(from.wrapping_add(CELLS_AT_ONCE * batch.stride));
        // SAFETY: the slice has all the cells, and the edges lie within a cell.
        let own = unsafe { std::slice::from_raw_parts(from, edges[index + 1] - edges[index]) };
        if own.len() == size {
            S::i32s::from_bytes(simd, own)
        } else {
            S::i32s::from_partial_bytes(simd, own)
        }
    });
    for cell in 0..batch.count {
        let words = &mut words[cell * pitch..];
        if form == Form::Bfloats {
            vector(cell, 0).store_slice(&mut words[group..][..lanes]);
            continue;
        }
        for_each_part(
            simd,
            layout,
            [vector(cell, 0).reinterpret(), vector(cell, 1).reinterpret()],
            inlined!(|x| split_value(simd, x)),
            inlined!(|part, halves| {
                S::i32s::upper_halves(halves)
                    .store_slice(&mut words[layout.place(group, part)..][..lanes]);
            }),
        );
    }
}

#[inline(always)]
fn pack<S: Simd>(
    simd: S,
    (source, from): (PanelLayout, &[f32]),
    (layout, to): (Layout, &mut [i32]),
) {
    let (lanes, width) = (S::f32s::LEN, layout.width());
    for column in (0..source.columns).step_by(lanes) {
        let (start, first) = (source.index(0, column), layout.index(0, column));
        let stride = source.index(1, column) - start;
        for (group, rows) in layout.group_rows().enumerate() {
            let row = inlined!(|row: usize| match row < rows.end {
                true => load(simd, from, start + row * stride),
                false => splat(simd, 0.0),
            });
            let floats = [row(rows.start), row(rows.start + 1)];
            for_each_part(
                simd,
                &layout,
                floats,
                inlined!(|x| split_weight(simd, x)),
                inlined!(|part, halves| {
                    pair(simd, halves)
                        .store_slice(&mut to[first + layout.place(group, part) * width..][..lanes]);
                }),
            );
        }
    }
}

/// Calls `store(part, halves)` for each part of two vectors, which are rounded or else `split`.
#[inline(always)]
fn for_each_part<S: Simd>(
    simd: S,
    layout: &Layout,
    [x, y]: [S::f32s; 2],
    split: impl Fn(S::f32s) -> [S::f32s; 2],
    mut store: impl FnMut(usize, [S::i32s; 2]),
) {
    if layout.parts == 1 {
        return store(0, [round_to_upper(simd, x), round_to_upper(simd, y)]);
    }
    let ([x, x_rest], [y, y_rest]) = (split(x), split(y));
    store(0, [x.to_bits(), y.to_bits()]);
    store(1, [x_rest.to_bits(), y_rest.to_bits()]);
}

/// Words that each have the upper halves of a lane of both vectors.
#[inline(always)]
fn pair<S: Simd>(_: S, [lower, upper]: [S::i32s; 2]) -> S::i32s {
    ((lower >> 16) & 0xffff) + (upper & UPPER)
}

/// The nearest bfloat16.
#[inline(always)]
fn rounded<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    (round_to_upper(simd, x) & UPPER).reinterpret()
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
