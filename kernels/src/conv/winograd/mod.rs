//! Winograd's F(4x4, 3x3) and F(2x2, 3x3), which need up to four times fewer multiplications.
//!
//! The weights are kept as they are, and transformed in cache just before use.
//! Transformed weights would be four times as large, and the layers that have most of them have so
//! few pixels that fetching them would take longer than transforming them does.

mod fallback;
mod lead;
mod patches;
mod products;
mod sharing;
mod task;
mod transforms;

use super::Algorithm;
use super::geometry::{Convolution, Filter, Geometry};
use crate::exec::even_block;
use crate::matmul::matrix::Matrix;
use crate::matmul::panels::PanelLayout;
use crate::matmul::tiling::Interleaved;
use crate::{Blocks, Buffer, Isa, OutOfMemory, Team};

const TAPS: usize = 9;
/// Input channels whose filters are transformed at a time.
const MAX_DEPTH: usize = 128;
/// Tiles that share each transform of the filters. More would push their inputs out of the cache.
const MAX_TILES: usize = 54;
/// Floats between the matrices of two points, so that they fall in different cache sets.
const GAP: usize = 16;

/// What transforming one vector costs for each point, in multiply-adds.
const FILTER_COST: usize = 3;
const IMAGE_COST: usize = 8;

/// The weights of one group: for each input channel, a row for each tap.
pub(super) fn layout(isa: Isa, filter: &Filter) -> PanelLayout {
    PanelLayout { isa, depth: filter.group_inputs() * TAPS, columns: filter.group_outputs() }
}

pub(super) fn pack(
    isa: Isa,
    team: &Team,
    weights: &[f32],
    filter: &Filter,
) -> Result<Buffer<f32>, OutOfMemory> {
    layout(isa, filter).build(team, filter.groups, weights, 1)
}

/// Packs the panel that starts at output `first` of a group.
pub(super) fn pack_panel(
    layout: PanelLayout,
    weights: &[f32],
    group: usize,
    first: usize,
    to: &mut [f32],
) {
    let values = &weights[group * layout.columns * layout.depth..];
    let source = Matrix { values, row_stride: 1, column_stride: layout.depth };
    layout.pack_panel(source, 0..layout.depth, first, to);
}

/// Where [`pack`] puts a weight.
pub(super) fn index(isa: Isa, filter: &Filter, output: usize, input: usize, tap: usize) -> usize {
    layout(isa, filter).index_in_stack(input * TAPS + tap, output)
}

/// Whether this filter can use Winograd's method.
pub(super) fn suits(filter: &Filter) -> bool {
    (filter.kernel, filter.strides, filter.dilations) == ([3, 3], [1, 1], [1, 1])
        && (filter.groups == 1 || filter.group_inputs() * TAPS > Algorithm::PLAIN_GROUP_DEPTH)
        && filter.weights_len() > 0
}

/// Whether it can, and is expected to be faster for it.
pub(super) fn pays(isa: Isa, geometry: &Geometry) -> bool {
    suits(&geometry.filter)
        && Winograd::new(isa, geometry).cost() < (TAPS * geometry.pixels()) as f64
}

/// A convolution, and the tiles and blocks that it is computed in.
#[derive(Clone, Copy)]
pub(super) struct Winograd {
    isa: Isa,
    geometry: Geometry,
    /// Output pixels along a side of a tile.
    tile: usize,
    /// Tiles down and across an image.
    grid: [usize; 2],
    /// Input channels that are multiplied at a time.
    depth: usize,
    /// The most tiles in a task.
    max_tiles: usize,
    /// The leading tiles of each task, or 0. A task that has fewer drops the sums of the rest.
    lead: usize,
}

impl Winograd {
    /// The form that was chosen, or else the cheaper of the two.
    pub fn new(isa: Isa, geometry: &Geometry) -> Self {
        let [large, small] = [4, 2].map(|tile| Self::with_tile(isa, geometry, tile));
        match geometry.input.blocks.tile {
            0 if small.cost() < large.cost() => small,
            1 | 2 => small,
            _ => large,
        }
    }

    /// The blocks in effect for `geometry`, then others with either tile.
    pub fn candidates(isa: Isa, geometry: &Geometry) -> Vec<Blocks> {
        let sizes = [&[4, 2][..], &[18, 36, 54, 108], &[64, 128, 256]];
        Blocks::grid(geometry.input.blocks, sizes, |blocks| {
            let input = Convolution { blocks, ..geometry.input };
            let cut = Self::new(isa, &Geometry { input, ..*geometry });
            Blocks {
                tile: cut.tile,
                rows: even_block(cut.tiles(), cut.max_tiles),
                depth: cut.depth,
            }
        })
    }

    fn with_tile(isa: Isa, geometry: &Geometry, tile: usize) -> Self {
        let channels = geometry.filter.group_inputs();
        let grid = geometry.output.map(|len| len.div_ceil(tile));
        let (blocks, tiles) = (geometry.input.blocks, geometry.input.batch * grid[0] * grid[1]);
        let lead = lead::tiles(isa.lanes(), tile);
        // With few tiles, storing the transformed filters is much of the work, and is fastest in L1.
        let most = if lead > 0 { MAX_DEPTH } else { tiles.saturating_mul(8) };
        let depth = even_block(channels, most.clamp(MAX_DEPTH / 4, MAX_DEPTH)).next_multiple_of(16);
        let depth = blocks.depth_of(channels).unwrap_or(depth);
        let depth = if lead > 0 { depth.min(MAX_DEPTH) } else { depth };
        let max_tiles = blocks.rows_of(tiles).unwrap_or(MAX_TILES.min(tiles));
        Self { isa, geometry: *geometry, tile, grid, depth, max_tiles: max_tiles.max(1), lead }
    }

    /// Multiply-adds, or their worth, for each pair of an input and an output channel.
    fn cost(&self) -> f64 {
        let (inputs, outputs) =
            (self.geometry.filter.group_inputs(), self.geometry.filter.group_outputs());
        // Storing and loading the sums of a shallow product costs as much as a transform.
        let transforms = IMAGE_COST as f64 * (2.0 / inputs as f64 + 1.0 / outputs as f64);
        let filters = FILTER_COST * self.tiles().div_ceil(self.max_tiles);
        let padding = self.lead.saturating_sub(self.tiles());
        self.points() as f64
            * (self.tiles() as f64 * (1.0 + transforms) + (filters + padding) as f64)
    }

    fn tiles(&self) -> usize {
        self.geometry.input.batch * self.grid[0] * self.grid[1]
    }

    /// The layout of the transformed inputs of one point, for those of `tiles` that do not lead.
    fn inputs(&self, tiles: usize) -> Interleaved {
        let rows = tiles.saturating_sub(self.lead);
        Interleaved { rows, depth: self.depth, lanes: self.isa.lanes() }
    }

    /// Floats in the transformed inputs of the leading tiles, at one point of one block.
    fn lead_len(&self) -> usize {
        self.lead * lead::INPUT_STRIDE
    }

    /// From the sums of one point to those of the next, in a panel that is `width` wide.
    fn sum_stride(&self, tiles: usize, width: usize) -> usize {
        tiles.max(self.lead) * width + GAP
    }

    fn points(&self) -> usize {
        (self.tile + 2) * (self.tile + 2)
    }
}
