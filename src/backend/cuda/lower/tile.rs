//! The formula for the tile of a product. Its constants were fitted on an H100.

use std::fmt;

use crate::backend::cuda::arithmetic::Arithmetic;
use crate::backend::cuda::driver::Card;

const HEIGHTS: [usize; 4] = [16, 32, 64, 128];
const WIDTHS: [usize; 8] = [8, 16, 24, 32, 48, 64, 96, 128];
const SPLITS: [usize; 7] = [1, 2, 3, 4, 6, 8, 12];
/// The outlines for much work, of which the first that fills the GPU is taken.
const LARGE: [Outline; 5] = [[128, 128, 1], [64, 128, 1], [128, 64, 1], [32, 128, 1], [32, 128, 2]];

/// The rows and the columns of a tile, and the blocks that share its depth.
type Outline = [usize; 3];

/// All that the choice depends on.
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub groups: usize,
    pub rows: usize,
    pub columns: usize,
    /// In bytes.
    pub depth: usize,
    pub arithmetic: Arithmetic,
    /// Whether the next kernel can add the parts of a split.
    pub can_defer: bool,
    /// The most blocks that may share the depth.
    pub most_split: usize,
}

/// How product.cu divides its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    pub rows: usize,
    pub columns: usize,
    /// The bytes of depth in one stage.
    pub depth: usize,
    /// The warps along the rows, the columns and the depth.
    pub warps: [usize; 3],
    pub stages: usize,
    pub split: usize,
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, columns, depth, warps, stages, split } = self;
        write!(f, "{rows}x{columns}x{depth} warps={warps:?} stages={stages} split={split}")
    }
}

impl Tile {
    /// The stages that a block goes through for so many bytes of depth.
    pub fn rounds(self, depth: usize) -> usize {
        depth.div_ceil(self.depth).div_ceil(self.split)
    }

    /// The bytes of shared memory, with so many stages in its rings.
    pub fn shared(self, ring: usize) -> usize {
        let sums = self.warps[2] * self.rows * (self.columns | 8) * 4;
        (ring * (self.rows + self.columns) * self.depth).max(sums) + self.columns * 8
    }
}

impl Problem {
    fn blocks(&self, [rows, columns, split]: Outline) -> usize {
        self.groups * self.rows.div_ceil(rows) * self.columns.div_ceil(columns) * split
    }

    /// Roughly in nanoseconds: waves of blocks that load, multiply and store, and then the sum of
    /// the parts.
    fn cost(&self, outline: Outline, card: &Card) -> f64 {
        let [rows, columns, split] = outline.map(|size| size as f64);
        let (depth, area) = (self.depth as f64 / split, rows * columns);
        let loads = depth * (rows + columns / 2.0) / 70.0;
        let block = loads + depth * area * self.arithmetic.cost() / 5000.0 + area / 8.0 + 200.0;
        let joining = split * area / 16.0 + if self.can_defer { 0.0 } else { 1200.0 };
        self.blocks(outline).div_ceil(card.processors) as f64 * block
            + if split > 1.0 { joining } else { 0.0 }
    }

    /// The tile with the warps that read least shared memory, and the deepest ring within `budget`.
    fn fill(
        &self,
        [rows, columns, split]: Outline,
        warps: usize,
        depth: usize,
        budget: usize,
    ) -> Option<Tile> {
        let mut tile = Tile { rows, columns, depth, warps: [1; 3], stages: 0, split };
        let rounds = tile.rounds(self.depth);
        let most_sums = match warps {
            _ if rows * columns >= 128 * 128 => 128,
            // With more, the parts of split operands could spill in a deep stage.
            8 if self.arithmetic.cost() > 1.0 => 48,
            _ => 64,
        };
        let layouts = [1, 2, 4, 8]
            .into_iter()
            .flat_map(|down| [1, 2, 4, 8].map(|across| [down, across, warps / (down * across)]));
        let fits = |&[down, across, deep]: &[usize; 3]| {
            let divides =
                deep > 0 && rows % (16 * down) + columns % (8 * across) + depth % (64 * deep) == 0;
            divides && rows * columns / (32 * down * across) <= most_sums
        };
        let traffic = |&[down, across, deep]: &[usize; 3]| {
            rounds * depth * (rows * across + columns * down) + 8 * deep * rows * columns
        };
        tile.warps = layouts.filter(fits).min_by_key(traffic)?;
        let room = (budget - columns * 8) / (depth * (rows + columns));
        tile.stages = if room >= rounds { rounds + 1 } else { room };
        let is_used = (split - 1) * rounds * depth < self.depth;
        (tile.stages >= 2 && is_used && tile.shared(tile.stages.min(rounds)) <= budget)
            .then_some(tile)
    }

    /// Many blocks get 4 warps and 3 stages. Few get 8 warps, and half a multiprocessor's memory.
    fn tile(&self, outline @ [rows, columns, split]: Outline, card: &Card) -> Option<Tile> {
        let budget = card.shared_memory / 2 - 1024;
        if self.blocks(outline) > 2 * card.processors {
            let enough = (3 * 128 * (rows + columns)).max(rows * (columns + 8) * 8) + 1024;
            return self.fill(
                outline,
                4,
                if self.depth > 64 { 128 } else { 64 },
                budget.min(enough),
            );
        }
        let sizes =
            [(8, 256), (4, 256), (8, 128), (4, 128), (2, 128), (4, 64), (1, 64)].into_iter();
        let mut tiles = sizes.filter_map(|(warps, depth)| self.fill(outline, warps, depth, budget));
        tiles.find(|tile| {
            tile.depth <= (self.depth / split).max(64)
                && tile.stages > tile.rounds(self.depth).min(2)
        })
    }

    /// The tiles that suit it, from the formula's choice down. There is at least one.
    pub fn tiles(self, card: &Card) -> impl Iterator<Item = Tile> {
        let (results, is_split) =
            (self.groups * self.rows * self.columns, self.arithmetic.cost() > 1.0);
        let suits = move |&[rows, columns, split]: &Outline| {
            // Split operands need so many registers that the largest tile would spill.
            columns <= self.columns.next_multiple_of(8)
                && split <= self.most_split
                && !(is_split && rows * columns == 128 * 128)
        };
        let work = results.saturating_mul(self.depth / self.arithmetic.stored().size());
        let is_large = work >= 3_000_000 * card.processors;
        let large = LARGE
            .into_iter()
            .filter(move |&own| is_large && 2 * self.blocks(own) > 5 * card.processors);
        let splits = if results <= 8192 * card.processors { &SPLITS[..] } else { &[1] };
        let all =
            HEIGHTS.iter().flat_map(|&rows| WIDTHS.iter().map(move |&columns| (rows, columns)));
        let all =
            all.flat_map(|(rows, columns)| splits.iter().map(move |&split| [rows, columns, split]));
        let mut rated: Vec<_> = all.filter(suits).map(|own| (self.cost(own, card), own)).collect();
        rated.sort_by(|a, b| a.0.total_cmp(&b.0));
        large
            .filter(suits)
            .chain(rated.into_iter().map(|(_, own)| own))
            .filter_map(move |own| self.tile(own, card))
    }
}
