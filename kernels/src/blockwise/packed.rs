//! Block-quantised weights in the order that the kernels read them.
//!
//! A lane is a column. Its word has a byte for each of four neighbouring depths, which make a
//! *step*. Codes of fewer bits leave room in those bytes for the next steps, so that one shift and
//! one mask give the operand of a dot product.

use super::factors::{Cursor, Factors};
use crate::matmul::panels::PanelLayout;
use crate::matmul::tile::panel_width;
use crate::{Buffer, Disjoint, Isa, OutOfMemory, Parts, Team};

/// What the codes of a column stand for: `(code - zero point) * scale`, or `codebook[code] * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BlockCoding {
    /// Of a code: 2, 4 or 8.
    pub bits: usize,
    /// The codes of a column.
    pub depth: usize,
    /// How many neighbours among them share a scale.
    pub block: usize,
    /// Without them, the zero point is the middle of the codes.
    pub has_zero_points: bool,
    /// For codes of 4 bits that are no integers.
    pub codebook: Option<&'static [f32; 16]>,
}

impl BlockCoding {
    /// The blocks of a column.
    pub fn blocks(&self) -> usize {
        self.depth.div_ceil(self.block)
    }

    pub(super) fn padded_depth(&self) -> usize {
        self.depth.next_multiple_of(32)
    }

    /// Whether no run of `len` codes, from a multiple of that on, has two scales.
    pub(super) fn has_runs_of(&self, len: usize) -> bool {
        self.block.is_multiple_of(len) || self.block >= self.depth
    }

    /// The zero point where there is none.
    pub(super) fn middle(&self) -> f32 {
        f32::from(1_u8 << (self.bits - 1))
    }

    /// The words of a column.
    pub(super) fn words(&self) -> usize {
        self.padded_depth() * self.bits / 32
    }

    /// The word of a column that has the code at a depth, and how far that is shifted.
    #[inline(always)]
    pub(super) fn place(&self, depth: usize) -> (usize, u32) {
        let first_bit = depth / 4 * self.bits;
        (first_bit / 8, (depth % 4 * 8 + first_bit % 8) as u32)
    }

    fn code_bytes(&self) -> usize {
        (self.depth * self.bits).div_ceil(8)
    }

    /// A word of plain codes, with each four of them spread over the four bytes.
    #[inline(always)]
    fn spread(&self, codes: u32) -> u32 {
        let ones = |count: usize| u32::MAX >> (32 - count);
        let (bits, steps) = (self.bits, 0..8 / self.bits);
        steps.fold(0, |word, step| {
            let four = codes >> (4 * bits * step) & ones(4 * bits);
            let pairs = (four | four << (16 - 2 * bits)) & (ones(2 * bits) * 0x0001_0001);
            word | ((pairs | pairs << (8 - bits)) & (ones(bits) * 0x0101_0101)) << (bits * step)
        })
    }
}

/// A constant `k` by `n` matrix of codes, packed for the kernels of one instruction set.
#[derive(Debug)]
pub struct BlockMatrix {
    pub(super) coding: BlockCoding,
    /// That of its panels once they are decoded. As codes, the last is as wide as the others.
    pub(super) layout: PanelLayout,
    words: Buffer<i32>,
    scales: Factors,
    zero_points: Option<Factors>,
}

/// The columns that a tile takes. There is a row of words for each word of a column.
#[derive(Clone, Copy)]
pub(super) struct Panel {
    pub words: *const i32,
    pub scales: Cursor,
    pub zero_points: Option<Cursor>,
}

impl BlockMatrix {
    /// Packs `n` columns, each of which is a row of the operands. Its codes start in the lowest bits.
    ///
    /// # Panics
    /// If the operands do not fit the coding, or are empty.
    pub fn pack(
        isa: Isa,
        team: &Team,
        (coding, n): (BlockCoding, usize),
        codes: &[u8],
        scales: &[f32],
        zero_points: Option<&[f32]>,
    ) -> Result<Self, OutOfMemory> {
        assert_eq!(coding.has_zero_points, zero_points.is_some(), "the zero points");
        let (row_len, width) = (codes.len() / n, panel_width(isa));
        let layout = PanelLayout { isa, depth: coding.depth, columns: n };
        let (panels, panel_len) = (layout.columns.div_ceil(width), coding.words() * width);
        let mut words = Buffer::to_overwrite(panels * panel_len)?;
        let shared = Disjoint::new(&mut words);
        team.for_each(panels, |panel, _| {
            // SAFETY: each panel belongs to one task.
            let to = unsafe { shared.slice(panel * panel_len..(panel + 1) * panel_len) };
            let rows = codes[panel * width * row_len..].chunks(row_len).take(width);
            match coding.bits {
                2 => pack_panel(BlockCoding { bits: 2, ..coding }, rows, width, to),
                4 => pack_panel(BlockCoding { bits: 4, ..coding }, rows, width, to),
                _ => pack_panel(BlockCoding { bits: 8, ..coding }, rows, width, to),
            }
        });
        let blocks = coding.blocks();
        let factors = |plain: &[f32]| {
            assert_eq!(plain.len(), n * blocks, "the number of factors");
            let mut values = Buffer::to_fill(panels * width * blocks)?;
            for (column, row) in plain.chunks(blocks).enumerate() {
                let to = &mut values[column / width * width * blocks + column % width..];
                to.iter_mut().step_by(width).zip(row).for_each(|(to, &factor)| *to = factor);
            }
            Factors::new(values)
        };
        let (scales, zero_points) = (factors(scales)?, zero_points.map(factors).transpose()?);
        Ok(Self { coding, layout, words, scales, zero_points })
    }

    /// Writes the codes that it was packed from, and leaves any padding of their rows as it is.
    pub fn unpack(&self, codes: &mut [u8]) {
        let (bits, row_len) = (self.coding.bits, codes.len() / self.n());
        for (column, row) in codes.chunks_mut(row_len).enumerate() {
            let (code, per_byte) = (self.codes(column), 8 / bits);
            for (at, byte) in row[..self.coding.code_bytes()].iter_mut().enumerate() {
                let add = |byte, place| byte | code(at * per_byte + place) << (place * bits);
                *byte = (0..per_byte).fold(0, add);
            }
        }
    }

    /// The scales that it was packed from.
    pub fn scales(&self) -> impl Iterator<Item = f32> {
        (0..self.n()).flat_map(|column| self.factors(&self.scales, column))
    }

    /// Likewise the zero points, if there were any.
    pub fn zero_points(&self) -> impl Iterator<Item = f32> {
        let all = move |own| (0..self.n()).flat_map(move |column| self.factors(own, column));
        self.zero_points.iter().flat_map(all)
    }

    /// Writes the `k` numbers of one column.
    pub fn column(&self, column: usize, out: &mut [f32]) {
        assert!(column < self.n() && out.len() == self.k(), "no such column");
        let (code, BlockCoding { block, codebook, .. }) = (self.codes(column), self.coding);
        let mut zero_points = self.zero_points.iter().flat_map(|own| self.factors(own, column));
        let blocks = out.chunks_mut(block).zip(self.factors(&self.scales, column));
        for (index, (out, scale)) in blocks.enumerate() {
            let zero = zero_points.next().unwrap_or(self.coding.middle());
            for (out, depth) in out.iter_mut().zip(index * block..) {
                let code = code(depth);
                *out =
                    codebook.map_or(f32::from(code) - zero, |book| book[usize::from(code)]) * scale;
            }
        }
    }

    /// The code of a column at each depth.
    fn codes(&self, column: usize) -> impl Fn(usize) -> u8 {
        let width = panel_width(self.layout.isa);
        let words = &self.words[column / width * width * self.coding.words() + column % width..];
        move |depth| {
            let (word, shift) = self.coding.place(depth);
            (words[word * width] >> shift) as u8 & u8::MAX >> (8 - self.coding.bits)
        }
    }

    fn factors(&self, factors: &Factors, column: usize) -> impl Iterator<Item = f32> {
        let (width, blocks) = (panel_width(self.layout.isa), self.coding.blocks());
        let first = column / width * width * blocks + column % width;
        (0..blocks).map(move |block| factors.get(first + block * width))
    }

    /// The panel that starts at column `first`.
    #[inline]
    pub(super) fn panel(&self, first: usize) -> Panel {
        let start = first * self.coding.blocks();
        Panel {
            words: self.words[first * self.coding.words()..].as_ptr(),
            scales: self.scales.from(start),
            zero_points: self.zero_points.as_ref().map(|own| own.from(start)),
        }
    }

    /// Where the codes of the panel at column `first` are from `depth` on, if there is such a panel,
    /// and how many words `count` depths of it take.
    pub(crate) fn extent(&self, [depth, first]: [usize; 2], count: usize) -> (*const f32, usize) {
        let width = panel_width(self.layout.isa);
        let start = first * self.coding.words() + self.coding.place(depth).0 * width;
        (self.words.as_ptr().wrapping_add(start).cast(), count * self.coding.bits / 32 * width)
    }

    /// Takes it apart, to be stored.
    pub fn save<'a>(&'a self, parts: &mut Parts<&'a [u8]>) {
        parts.put(&self.words);
        [&self.scales].into_iter().chain(&self.zero_points).for_each(|own| own.save(parts));
    }

    /// The matrix that was saved, unless the parts are not those of one with `n` such columns.
    pub fn restore(
        isa: Isa,
        coding: BlockCoding,
        n: usize,
        parts: &mut Parts<Buffer<u8>>,
    ) -> Option<Self> {
        let columns = n.checked_next_multiple_of(panel_width(isa))?;
        let words = parts.take(columns.checked_mul(coding.words())?)?;
        let mut factors = || Factors::restore(columns.checked_mul(coding.blocks())?, parts);
        let scales = factors()?;
        let zero_points = if coding.has_zero_points { Some(factors()?) } else { None };
        let layout = PanelLayout { isa, depth: coding.depth, columns: n };
        Some(Self { coding, layout, words, scales, zero_points })
    }

    /// What its codes stand for.
    pub fn coding(&self) -> BlockCoding {
        self.coding
    }

    /// The number of rows.
    pub fn k(&self) -> usize {
        self.layout.depth
    }

    /// The number of columns.
    pub fn n(&self) -> usize {
        self.layout.columns
    }
}

#[inline(always)]
fn pack_panel<'a>(
    coding: BlockCoding,
    rows: impl Iterator<Item = &'a [u8]>,
    width: usize,
    to: &mut [i32],
) {
    to.fill(0);
    for (column, row) in rows.enumerate() {
        let (whole, rest) = row[..coding.code_bytes()].as_chunks();
        let last = std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
        for (to, &codes) in to[column..].iter_mut().step_by(width).zip(whole.iter().chain([&last]))
        {
            *to = coding.spread(u32::from_le_bytes(codes)).cast_signed();
        }
    }
}
