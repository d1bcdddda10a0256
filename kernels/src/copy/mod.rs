//! Copies between strided views: transposes, slices, broadcasts, concatenation and padding.

mod matrix;
mod transpose;

use std::cmp::Reverse;

use crate::axes::{self, Axis};
use crate::exec::{even_block, pieces_per_task};
use crate::{Disjoint, Exec, Isa};
use matrix::{Matrix, SHORT_ROW};
pub(crate) use transpose::transpose;

const SOURCE: usize = 0;
const TARGET: usize = 1;
/// Elements in a tile, which is read and written within L1.
const TILE: usize = 4096;
/// And in one that transposes, which follows each of its streams for longer.
const TRANSPOSED_TILE: usize = 4 * TILE;
/// The most matrices in a tile.
const MAX_LAYERS: usize = 256;
/// So few short rows are not worth a matrix, if another axis has more.
const FEW_ROWS: usize = 8;

/// Where the elements of a view lie in a slice, counted in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strided<'a> {
    /// The position of the element whose indices are all zero.
    pub offset: usize,
    /// The step along each dimension. In a source, 0 repeats and a negative one reverses.
    pub strides: &'a [isize],
}

/// A copy from one strided view to another of the same dimensions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StridedCopy {
    element_size: usize,
    starts: [usize; 2],
    reaches: [usize; 2],
    /// The loops from tile to tile.
    tiles: Vec<Axis<2>>,
    /// The axes that tiles cut, with the share of each in a tile: that of the layers, of the rows and
    /// of the columns.
    cuts: [(Axis<2>, usize); 3],
    /// Where each matrix of a whole tile starts.
    layers: Vec<[isize; 2]>,
}

impl StridedCopy {
    /// Plans a copy of elements of 1, 2, 4 or 8 bytes.
    ///
    /// # Panics
    /// On another size, on strides that do not match `dims` or reach below zero, and on target
    /// strides that are negative or could visit an element twice.
    pub fn new(element_size: usize, dims: &[usize], source: Strided, target: Strided) -> Self {
        assert!(matches!(element_size, 1 | 2 | 4 | 8), "elements of {element_size} bytes");
        assert!(source.strides.len() == dims.len() && target.strides.len() == dims.len());
        let strides = source.strides.iter().zip(target.strides);
        let mut nest: Vec<_> = dims
            .iter()
            .zip(strides)
            .map(|(&len, (&s, &t))| Axis { len, strides: [s, t] })
            .collect();
        if axes::count(&nest) == 0 {
            nest = vec![Axis { len: 0, strides: [0; 2] }];
        }
        nest.sort_by_key(|axis| Reverse(axis.strides[TARGET]));
        let mut outer = axes::merge(nest);
        assert!(axes::visits_once(&outer, TARGET), "target strides {:?}", target.strides);
        let starts = [source.offset, target.offset];
        let reaches = [SOURCE, TARGET].map(|side| axes::reach(&outer, side, starts[side]));

        // Columns follow the target's memory. Rows follow the source's, if that differs.
        let columns = outer.pop().unwrap_or(Axis::ONCE);
        let across = (outer.iter().position(|axis| axis.strides[SOURCE] == 1))
            .filter(|_| columns.strides[SOURCE].unsigned_abs() > 1);
        let mut rows =
            across.map(|at| outer.remove(at)).or_else(|| outer.pop()).unwrap_or(Axis::ONCE);
        let is_small =
            across.is_none() && rows.len <= FEW_ROWS && columns.len * element_size < SHORT_ROW;
        let mut within = Vec::from_iter(
            (outer.pop_if(|next| is_small && next.len > rows.len))
                .map(|next| std::mem::replace(&mut rows, next)),
        );
        let (size, widest) = match across {
            Some(_) => (TRANSPOSED_TILE, TRANSPOSED_TILE / rows.len.min(TRANSPOSED_TILE.isqrt())),
            None => (TILE, TILE),
        };
        let block = |len, limit| even_block(len, limit).next_multiple_of(16).min(len).max(1);
        let tile_columns = block(columns.len, widest);
        let tile_rows = block(rows.len, size.div_ceil(tile_columns * axes::count(&within).max(1)));

        // A small matrix is repeated along the next axes, of which the last is cut.
        let most = (TILE / (tile_rows * tile_columns)).min(MAX_LAYERS);
        while let Some(next) = outer.pop_if(|next| next.len * axes::count(&within) <= most) {
            within.insert(0, next);
        }
        let stack = outer.pop().unwrap_or(Axis::ONCE);
        let share = even_block(stack.len, (most / axes::count(&within).max(1)).max(1));
        within.insert(0, Axis { len: share, ..stack });
        let layers = (0..axes::count(&within)).map(|at| axes::offsets(&within, at)).collect();
        let cuts = [(stack, share), (rows, tile_rows), (columns, tile_columns)];
        outer.extend(cuts.map(|(axis, share)| Axis {
            len: axis.len.div_ceil(share),
            strides: axis.strides.map(|stride| stride.wrapping_mul(share as isize)),
        }));
        Self { element_size, starts, reaches, tiles: outer, cuts, layers }
    }

    /// Copies. Elements of `target` outside the view keep their contents.
    pub fn run(&self, isa: Isa, exec: &mut Exec, source: &[u8], target: &mut [u8]) {
        let lens = [source.len(), target.len()].map(|bytes| bytes >> self.element_size.ilog2());
        assert!(
            lens[SOURCE] >= self.reaches[SOURCE] && lens[TARGET] >= self.reaches[TARGET],
            "slices of {lens:?} elements for views of {:?}",
            self.reaches
        );
        let [_, (_, rows), (_, columns)] = self.cuts;
        let (tiles, per_task) =
            (axes::count(&self.tiles), pieces_per_task(self.layers.len() * rows * columns));
        let target = Disjoint::new(target);
        exec.team.for_each(tiles.div_ceil(per_task), |task, _| {
            for index in task * per_task..tiles.min((task + 1) * per_task) {
                let ((matrix, layers), offsets) =
                    (self.tile(index), axes::offsets(&self.tiles, index));
                let [from, to] = [SOURCE, TARGET].map(|side| {
                    self.starts[side].wrapping_add_signed(offsets[side]) * self.element_size
                });
                // SAFETY: both views lie within their slices, and no two tiles share an element of the
                // target.
                unsafe {
                    matrix.copy(
                        isa,
                        self.element_size,
                        layers,
                        source.as_ptr().add(from),
                        target.as_ptr().add(to),
                    );
                }
            }
        });
    }

    /// The matrix and the layers of a tile, which is smaller at the end of an axis.
    fn tile(&self, mut index: usize) -> (Matrix, &[[isize; 2]]) {
        let mut cuts = self.cuts;
        for ((axis, share), around) in cuts.iter_mut().rev().zip(self.tiles.iter().rev()) {
            axis.len = (axis.len - index % around.len * *share).min(*share);
            index /= around.len;
        }
        let [(stack, share), (rows, _), (columns, _)] = cuts;
        (Matrix { rows, columns }, &self.layers[..self.layers.len() / share * stack.len])
    }
}
