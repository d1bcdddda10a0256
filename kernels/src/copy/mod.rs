//! Copies between strided views: transposes, slices, broadcasts, concatenation and padding.

mod tile;

use std::cmp::Reverse;

use crate::axes::{self, Axis};
use crate::exec::{even_block, pieces_per_task};
use crate::{Disjoint, Exec, Isa};
use tile::Tile;
pub(crate) use tile::transpose;

const SOURCE: usize = 0;
const TARGET: usize = 1;
/// Elements in a tile, which is read and written within L1.
const TILE: usize = 4096;
/// So few rows are not worth a tile, if another axis has more.
const MAX_LAYERS: usize = 8;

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
    outer: Vec<Axis<2>>,
    /// A short axis, along which each tile is repeated while it is in cache.
    layers: Axis<2>,
    rows: Axis<2>,
    columns: Axis<2>,
    tile_rows: usize,
    tile_columns: usize,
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
        let is_short =
            across.is_none() && rows.len <= MAX_LAYERS && rows.len * columns.len < TILE / 2;
        let layers = match outer.pop_if(|next| is_short && next.len > rows.len) {
            Some(next) => std::mem::replace(&mut rows, next),
            None => Axis::ONCE,
        };
        let widest = if across.is_some() { TILE / rows.len.min(TILE.isqrt()) } else { TILE };
        let block = |len, limit| even_block(len, limit).next_multiple_of(16).min(len).max(1);
        let tile_columns = block(columns.len, widest);
        let tile_rows = block(rows.len, TILE.div_ceil(tile_columns * layers.len.max(1)));
        Self {
            element_size,
            starts,
            reaches,
            outer,
            layers,
            rows,
            columns,
            tile_rows,
            tile_columns,
        }
    }

    /// Copies. Elements of `target` outside the view keep their contents.
    pub fn run(&self, isa: Isa, exec: &mut Exec, source: &[u8], target: &mut [u8]) {
        let lens = [source.len(), target.len()].map(|bytes| bytes >> self.element_size.ilog2());
        assert!(
            lens[SOURCE] >= self.reaches[SOURCE] && lens[TARGET] >= self.reaches[TARGET],
            "slices of {lens:?} elements for views of {:?}",
            self.reaches
        );
        let down = self.rows.len.div_ceil(self.tile_rows);
        let along = self.columns.len.div_ceil(self.tile_columns);
        let tiles = axes::count(&self.outer) * down * along;
        let per_task = pieces_per_task(self.layers.len * self.tile_rows * self.tile_columns);
        let target = Disjoint::new(target);
        exec.team.for_each(tiles.div_ceil(per_task), |task, _| {
            for index in task * per_task..tiles.min((task + 1) * per_task) {
                let (tile, [from, to]) =
                    self.tile(index / along / down, index / along % down, index % along);
                for layer in 0..self.layers.len as isize {
                    let [on_source, on_target] =
                        self.layers.strides.map(|own| layer * own * self.element_size as isize);
                    // SAFETY: both views lie within their slices, and no two tiles share an element
                    // of the target.
                    unsafe {
                        let (from, to) = (source.as_ptr().add(from), target.as_ptr().add(to));
                        tile.copy(
                            isa,
                            self.element_size,
                            from.offset(on_source),
                            to.offset(on_target),
                        );
                    }
                }
            }
        });
    }

    /// A tile, and the byte at which it starts on each side.
    fn tile(&self, plane: usize, down: usize, along: usize) -> (Tile, [usize; 2]) {
        let (row, column) = (down * self.tile_rows, along * self.tile_columns);
        let rows = Axis { len: self.tile_rows.min(self.rows.len - row), ..self.rows };
        let columns =
            Axis { len: self.tile_columns.min(self.columns.len - column), ..self.columns };
        let planes = axes::offsets(&self.outer, plane);
        let starts = [SOURCE, TARGET].map(|side| {
            let within =
                row as isize * rows.strides[side] + column as isize * columns.strides[side];
            self.starts[side].wrapping_add_signed(planes[side] + within) * self.element_size
        });
        (Tile { rows, columns }, starts)
    }
}
