//! Lowers what the tensor cores multiply: matrix products, and convolutions as implicit ones.

use super::lazy::Producer;
use super::tile::{Problem, Tile};
use super::window::{define_sweeps, pointwise};
use super::{Lazy, Lowering, MAX_ELEMENTS, Size};
use crate::backend::cuda::arithmetic::Arithmetic;
use crate::backend::cuda::code::{Expr, Field, Template, stored_type};
use crate::backend::cuda::stream::TICKETS;
use crate::backend::cuda::weights::{Layout, Packed};
use crate::backend::cuda::work::Argument;
use crate::error::Result;
use crate::graph::primitive::{Binary, Sweep};
use crate::plan::View;
use crate::tensor::{DType, Tensor};

/// The sizes of a product. Its groups are those of a convolution, or the matrices of a batch.
#[derive(Clone, Copy)]
pub struct Shapes {
    pub groups: Size,
    pub rows: Size,
    /// Of one group.
    pub columns: Size,
    /// The channels of one group, before padding.
    pub depth: Size,
    /// For a convolution, with whether the image's size is open.
    pub window: Option<([Sweep; 2], bool)>,
}

/// The weights of a product.
pub enum Factor<'a> {
    /// The layout's channels are yet to be padded.
    Constant(&'a Tensor, Layout),
    /// Of [groups, columns, depth], or for a convolution of [groups · columns, taps, depth].
    Variable(Lazy),
}

#[derive(Clone)]
pub enum Weights {
    Packed(Packed),
    /// Of [groups, columns, taps · depth].
    View(View),
}

/// A product whose operands are ready.
#[derive(Clone)]
pub struct Product {
    pub shapes: Shapes,
    pub arithmetic: Arithmetic,
    /// Of [groups, pixels, padded depth].
    pub image: View,
    pub weights: Weights,
}

impl Product {
    fn sweeps(&self) -> [Sweep; 2] {
        self.shapes.window.map_or([pointwise(1); 2], |(sweeps, _)| sweeps)
    }

    fn taps(&self) -> usize {
        self.sweeps().iter().map(|sweep| sweep.taps).product()
    }

    /// The address of the weights, and the elements from one column to the next and from one group
    /// to the next.
    pub fn weights(&self) -> (Field, [usize; 2]) {
        match &self.weights {
            Weights::Packed(Packed { memory, packing }) => (
                Argument::Constant(memory.clone(), 0).into(),
                [packing.step, packing.step * self.shapes.columns.count],
            ),
            Weights::View(view) => {
                (Field::read(view), [1, 0].map(|axis| view.strides[axis] as usize))
            }
        }
    }

    pub fn flops(&self) -> usize {
        let Shapes { groups, rows, columns, depth, .. } = self.shapes;
        2 * groups.count * rows.count * columns.count * depth.count * self.taps()
    }

    pub fn problem(&self, can_defer: bool) -> Problem {
        let (Shapes { groups, rows, columns, depth, .. }, arithmetic) =
            (self.shapes, self.arithmetic);
        let depth = if depth.is_open() { depth.typical() } else { self.image.shape[2] };
        // The parts need room and tickets for the sizes of this very run, even in the smallest tiles.
        let results =
            groups.count * rows.count.next_multiple_of(16) * columns.count.next_multiple_of(8);
        Problem {
            groups: if groups.is_open() { groups.count.next_power_of_two() } else { groups.count },
            rows: rows.typical(),
            columns: columns.typical(),
            depth: depth * self.taps() * arithmetic.stored().size(),
            arithmetic,
            can_defer,
            most_split: if results <= TICKETS * 16 * 8 { MAX_ELEMENTS / results } else { 1 },
        }
    }
}

impl Lowering<'_> {
    /// Gets the operands ready. `x` is [groups, rows, depth], or for a convolution [pixels, groups, depth].
    pub(super) fn product(&mut self, x: Lazy, weights: Factor, shapes: Shapes) -> Result<Product> {
        let (precision, depth) = (self.options.precision, shapes.depth.count);
        let (arithmetic, unit, weights) = match weights {
            Factor::Constant(tensor, layout) => {
                // Half a copy is enough, so the three channels of an image are only padded to four.
                let (layout, wanted) = (
                    Layout { channels: depth.next_multiple_of(4), ..layout },
                    Arithmetic::of_weights(precision),
                );
                let packed = self.cuda.weights.packed(tensor, layout, wanted, self.options)?;
                let arithmetic = packed.packing.arithmetic;
                let unit = if depth.next_multiple_of(4).is_multiple_of(arithmetic.chunk()) {
                    arithmetic.chunk()
                } else {
                    4
                };
                (arithmetic, unit, Weights::Packed(packed))
            }
            Factor::Variable(weights) => {
                let arithmetic = Arithmetic::of_values(precision);
                let rows = self.aligned_rows(weights, arithmetic.stored(), arithmetic.chunk())?;
                let (groups, columns) = (shapes.groups.count, shapes.columns.count);
                let shape = [groups, columns, rows.len() / (groups * columns)];
                let view = match rows.reshape(&shape) {
                    Some(view) => view,
                    None => self.copy(
                        Lazy { shape: shape[..].into(), ..Lazy::of(&rows, DType::F32) },
                        rows.dtype,
                    )?,
                };
                (arithmetic, arithmetic.chunk(), Weights::View(view))
            }
        };
        let mut image = self.aligned_rows(x, arithmetic.stored(), unit)?;
        if shapes.window.is_some() {
            image.shape.swap(0, 1);
            image.strides.swap(0, 1);
        }
        Ok(Product { shapes, arithmetic, image, weights })
    }

    /// The result, in `shape`. If it `can_defer`, it may be the sum of the parts of a split.
    pub(super) fn multiply(
        &mut self,
        product: Product,
        shape: &[usize],
        can_defer: bool,
    ) -> Result<Lazy> {
        let tile = self.choose_tile(&product, can_defer)?;
        let is_deferred = can_defer && tile.split > 1;
        let own = (DType::F32, product.arithmetic.stored() != DType::F32);
        let result = self.produced(self.product_kernel(&product, tile, is_deferred), own, shape);
        if !is_deferred {
            return Ok(result);
        }
        let parts = self.builder.allocate(DType::F32, &[tile.split, result.len()]);
        self.write(result, &parts)?;
        let parts = (0..tile.split).map(|at| Expr::load(&parts.narrow(0, at, 1), DType::F32));
        let sum = parts.reduce(|sum, part| sum.binary(Binary::Add, part));
        Ok(Lazy::new(sum.expect("a split has parts"), shape))
    }

    pub(super) fn product_kernel(
        &self,
        product: &Product,
        tile: Tile,
        is_deferred: bool,
    ) -> Producer {
        let Product {
            shapes: Shapes { groups, rows, columns, depth, window },
            arithmetic,
            image,
            ..
        } = product;
        let (stored, channels, sweeps) = (arithmetic.stored(), image.shape[2], product.sweeps());
        let name = if window.is_some() { "conv" } else { "matmul" };
        let mut code = self.code(Template::Product, format!("{name} {}", arithmetic.label()));
        let ((weights, [step, group_step]), whole_depth) =
            (product.weights(), product.taps() * channels);
        let packed =
            if let Weights::Packed(packed) = &product.weights { Some(packed) } else { None };
        let pointer = format!("const {}*", stored_type(stored));
        code.define("ARITHMETIC", arithmetic)
            .argument("IMAGE", &pointer, Field::read(image))
            .argument("WEIGHTS", &pointer, weights);
        define_sweeps(&mut code, sweeps, window.is_some_and(|(_, is_open)| is_open));
        for (name, size) in [("GROUPS", groups), ("M", rows), ("N", columns)] {
            code.size(name, size.count, size.is_open());
        }
        let weight_depth = packed.map_or(whole_depth, |_| step);
        code.size("C", channels, depth.is_open()).size(
            "WEIGHT_DEPTH",
            weight_depth,
            depth.is_open(),
        );
        match packed {
            Some(_) => {
                code.size("WEIGHT_STEP", step, false).size("WEIGHT_GROUP_STEP", group_step, false)
            }
            None => code.sizes(&[("WEIGHT_STEP", step), ("WEIGHT_GROUP_STEP", group_step)]),
        };
        code.sizes(&[
            ("IMAGE_GROUP_STEP", image.strides[0] as usize),
            ("PIXEL_STEP", image.strides[1] as usize),
        ]);
        let (group_rows, group_columns) = if window.is_some() { ("0", "N") } else { ("M", "0") };
        code.define("GROUP_ROWS", group_rows).define("GROUP_COLUMNS", group_columns);

        let ring = if depth.is_open() {
            tile.stages
        } else {
            tile.stages.min(tile.rounds(whole_depth * stored.size()))
        };
        let is_scaled = *arithmetic == Arithmetic::F16X3;
        code.define_all(&[
            ("BM", tile.rows),
            ("BN", tile.columns),
            ("BK", tile.depth / stored.size()),
            ("WM", tile.warps[0]),
            ("WN", tile.warps[1]),
            ("WK", tile.warps[2]),
            ("STAGES", tile.stages),
            ("RING", ring),
            ("SPLIT", tile.split),
            ("DEFERRED", is_deferred.into()),
            ("PIECE", if channels.is_multiple_of(arithmetic.chunk()) { 16 } else { 8 }),
            (
                "POINTWISE",
                sweeps.iter().all(|own| own.taps == 1 && own.front + own.back == 0).into(),
            ),
            ("CONSTANT_WEIGHTS", packed.is_some().into()),
        ]);
        if let Some(Packed { memory, packing }) = packed.filter(|_| is_scaled) {
            code.argument(
                "SCALES",
                "const float2*",
                Argument::Constant(memory.clone(), packing.scales),
            );
            if let Some(plain) = packing.plain {
                code.argument(
                    "PLAIN_WEIGHTS",
                    "const f32*",
                    Argument::Constant(memory.clone(), plain),
                );
            }
        }
        if tile.split > 1 && !is_deferred {
            code.argument("PARTS", "f32*", Argument::Scratch(0)).argument(
                "TICKETS",
                "u32*",
                Argument::Tickets,
            );
            code.scratch =
                tile.split * groups.count * rows.count * columns.count * size_of::<f32>();
        }
        let tiles =
            groups.count * rows.count.div_ceil(tile.rows) * columns.count.div_ceil(tile.columns);
        code.launch(
            tiles * tile.split,
            32 * tile.warps.iter().product::<usize>(),
            tile.shared(ring),
        );
        code.summary.flops = product.flops();
        code.summary.blocks =
            vec![("rows", tile.rows), ("columns", tile.columns), ("split", tile.split)];
        let all_columns =
            if window.is_some() { groups.count * columns.count } else { columns.count };
        Producer { code, columns: [all_columns, columns.width(arithmetic.chunk())] }
    }
}
