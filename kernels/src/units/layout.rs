//! Where the words of a right operand lie.

use std::ops::Range;

use super::{Element, Unit, amx, dot};
use crate::Isa;
use crate::exec::LINE;
use crate::simd::MAX_LANES;

/// Words of depth that lie together, where there are two parts.
pub(super) const RUN: usize = 16;

/// Each panel has a word for each of its columns for group 0, then for group 1, and so on. With two
/// parts, these take turns every [`RUN`] groups, as they do in a row of the left operand.
///
/// The depth is some lines of a filter, each of which is padded with zeros to whole steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Layout {
    pub isa: Isa,
    pub unit: Unit,
    pub element: Element,
    pub lines: usize,
    /// The elements in a line.
    pub line_len: usize,
    pub columns: usize,
    /// 2 if each element is a high and a low part, which only AMX multiplies. Otherwise 1.
    pub parts: usize,
}

impl Layout {
    /// That of one part.
    pub fn new(
        isa: Isa,
        unit: Unit,
        element: Element,
        [lines, line_len, columns]: [usize; 3],
    ) -> Self {
        Self { isa, unit, element, lines, line_len, columns, parts: 1 }
    }

    /// The groups that the unit multiplies in one step.
    #[inline]
    pub fn step_groups(&self) -> usize {
        match self.unit {
            Unit::Amx => RUN,
            Unit::Mmla => 2,
            _ => 1,
        }
    }

    /// The words that a step takes in a row of the left operand.
    #[inline]
    pub fn step_words(&self) -> usize {
        self.step_groups() * if self.unit == Unit::Pairs { 2 } else { self.parts }
    }

    /// The steps for so many elements.
    #[inline]
    pub fn steps_for(&self, len: usize) -> usize {
        len.div_ceil(self.step_groups() * self.element.per_word())
    }

    /// The words from one left row or cell of `len` elements to the next: an odd number of cache
    /// lines, to spread them over sets.
    pub fn pitch(&self, len: usize) -> usize {
        ((self.steps_for(len) * self.step_words()).div_ceil(LINE) | 1) * LINE
    }

    /// Writes the offsets of some steps that follow one another from `start` on.
    pub fn count_steps(&self, start: usize, offsets: &mut [u32]) {
        let words = self.step_words();
        assert!(
            u32::try_from(start + offsets.len() * words).is_ok(),
            "a row of over {start} words"
        );
        offsets.iter_mut().enumerate().for_each(|(step, to)| *to = (start + step * words) as u32);
    }

    /// Whether so many elements need no padding.
    pub fn is_whole(&self, len: usize) -> bool {
        len.is_multiple_of(self.step_groups() * self.element.per_word())
    }

    /// The steps along the depth.
    #[inline]
    pub fn steps(&self) -> usize {
        self.lines * self.steps_for(self.line_len)
    }

    /// The words along the depth in one part.
    #[inline]
    pub fn groups(&self) -> usize {
        self.steps() * self.step_groups()
    }

    /// The rows of the matrix in each group, in turn. Those that pad a line have fewer, or none.
    pub fn group_rows(&self) -> impl Iterator<Item = Range<usize>> + Clone {
        let (len, per_word) = (self.line_len, self.element.per_word());
        let groups = self.steps_for(len) * self.step_groups();
        (0..self.lines).flat_map(move |line| {
            let edge = move |group: usize| line * len + len.min(group * per_word);
            (0..groups).map(move |group| edge(group)..edge(group + 1))
        })
    }

    /// The group that holds a row of the matrix, and the row's place in a word.
    pub fn locate(&self, row: usize) -> [usize; 2] {
        let (line, at, per_word) =
            (row / self.line_len, row % self.line_len, self.element.per_word());
        [line * self.steps_for(self.line_len) * self.step_groups() + at / per_word, at % per_word]
    }

    /// The columns of a panel.
    #[inline]
    pub fn width(&self) -> usize {
        if self.unit == Unit::Amx { amx::WIDTH } else { dot::VECTORS * self.isa.lanes() }
    }

    /// The panels that a tile can span: two, where 32 registers let it load less for each product.
    #[inline]
    pub fn panels_at_once(&self) -> usize {
        let has_registers = self.isa.lanes() == MAX_LANES || self.isa.is_model();
        1 + usize::from(self.unit == Unit::Dot && has_registers)
    }

    /// The columns of all the panels.
    pub fn padded_columns(&self) -> usize {
        self.columns.next_multiple_of(self.width())
    }

    /// The words of one column.
    #[inline]
    pub fn depth(&self) -> usize {
        self.groups() * self.parts
    }

    pub fn len(&self) -> usize {
        self.padded_columns().saturating_mul(self.depth())
    }

    /// The place along the depth of one part of a group.
    #[inline(always)]
    pub fn place(&self, group: usize, part: usize) -> usize {
        (group / RUN * self.parts + part) * RUN + group % RUN
    }

    /// The index of a word.
    #[inline]
    pub fn index(&self, place: usize, column: usize) -> usize {
        let across = column & (self.width() - 1);
        (column - across) * self.depth() + place * self.width() + across
    }

    /// Whether the unit reads the bytes of the left operand as signed, as `sdot` does.
    pub fn is_signed(&self) -> bool {
        self.unit == Unit::Dot && cfg!(target_arch = "aarch64") && !self.isa.is_model()
    }

    /// The rows that tiles read and write to multiply so many. The others may hold anything.
    #[inline]
    pub fn touched(&self, rows: usize) -> usize {
        if self.unit == Unit::Amx { rows.next_multiple_of(RUN) } else { rows + dot::SPARE_ROWS }
    }
}
