//! One call of a unit: some rows of words times one panel.

#[cfg(target_arch = "x86_64")]
use super::saturating;
use super::{Layout, Unit, amx, dot, mmla};
use crate::FloatMode;
use crate::exec::LINE;
use crate::raw::prefetch;

/// Rows of a left operand.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    pub(super) words: &'a [i32],
    pub(super) count: usize,
    pub(super) stride: usize,
    /// Where the words of each step lie, from the start of a row.
    pub(super) offsets: &'a [u32],
    /// No step reads this far.
    pub(super) reach: usize,
}

impl<'a> Rows<'a> {
    /// # Panics
    /// Unless `words` has all the rows that tiles [touch](Layout::touched).
    pub fn new(
        layout: &Layout,
        words: &'a [i32],
        [count, stride]: [usize; 2],
        offsets: &'a [u32],
    ) -> Self {
        let reach = offsets.iter().max().map_or(0, |&last| last as usize + layout.step_words());
        assert!(offsets.len() == layout.steps() && count > 0);
        Self {
            words: &words[..(layout.touched(count) - 1) * stride + reach],
            count,
            stride,
            offsets,
            reach,
        }
    }

    /// Up to `count` of them from `first` on. Both are whole tiles of AMX.
    pub(super) fn part(self, first: usize, count: usize) -> Self {
        Self {
            words: &self.words[first * self.stride..],
            count: count.min(self.count - first),
            ..self
        }
    }
}

/// What one task multiplies with.
pub(crate) struct Multiplier<'a> {
    tiles: amx::Configured,
    room: &'a mut [i32],
}

/// Rows times one packed panel.
pub(super) struct Panel<'a> {
    pub layout: &'a Layout,
    pub left: Rows<'a>,
    pub right: &'a [i32],
    /// From one row of the sums to the next.
    pub sums_stride: usize,
    /// Words to fetch meanwhile.
    pub upcoming: &'a [i32],
}

impl<'a> Multiplier<'a> {
    /// The room that it needs for a panel in another form.
    pub fn room_len(layout: &Layout) -> usize {
        let panels = if matches!(layout.unit, Unit::Dot | Unit::Amx) { 0 } else { 3 };
        (panels * layout.depth() * layout.width()).next_multiple_of(LINE)
    }

    pub fn new(layout: &Layout, room: &'a mut [i32]) -> Self {
        Self { tiles: amx::Configured::for_product(layout), room }
    }

    /// Fills the first columns of `sums` with the products of `left` and `right`, which is up to
    /// [so many](Layout::panels_at_once) panels.
    pub fn multiply(
        &mut self,
        layout: &Layout,
        left: Rows,
        [right, upcoming]: [&[i32]; 2],
        (sums, sums_stride): (&mut [i32], usize),
    ) {
        let panels = (1..=layout.panels_at_once())
            .find(|own| own * layout.depth() * layout.width() == right.len());
        assert!(panels.is_some_and(|own| sums_stride >= own * layout.width()));
        let panel = &Panel { layout, left, right, sums_stride, upcoming };
        // The hardware flushes denormals in any mode.
        let _mode = layout.isa.is_model().then(|| FloatMode::FLUSHING.enter());
        match layout.unit {
            Unit::Pairs => dot::multiply_pairs(panel, self.room, sums),
            #[cfg(target_arch = "x86_64")]
            Unit::Saturating => saturating::multiply(panel, self.room, sums),
            Unit::Dot => dot::multiply(panel, sums),
            Unit::Mmla => mmla::multiply(panel, self.room, sums),
            Unit::Amx => self.tiles.multiply(panel, sums),
        }
    }
}

impl Panel<'_> {
    /// What fetches the upcoming words in so many calls.
    #[inline(always)]
    pub fn fetcher(&self, calls: usize) -> impl FnMut() {
        let lines = self.upcoming.len().div_ceil(LINE * calls.max(1));
        let mut next = self.upcoming.as_ptr();
        #[inline(always)]
        move || {
            for _ in 0..lines {
                prefetch(next);
                next = next.wrapping_add(LINE);
            }
        }
    }
}
