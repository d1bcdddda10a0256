//! Convolution as a product of image patches and weights, for any filter.
//!
//! A row of the left operand is the patch under one output pixel, tap by tap. Only the block that
//! is about to be multiplied is ever gathered, and a pointwise filter needs no gathering at all.
//! Where neighbouring patches overlap, each line of the output is a product of its own, whose rows
//! overlap in a copy of the lines under it.

use std::ops::Range;

use super::geometry::{Filter, Geometry};
use super::patches::Patches;
use crate::matmul::matrix::Matrix;
use crate::matmul::panels::PanelLayout;
use crate::matmul::product::{Blocking, Left, Product, Right};
use crate::{Buffer, Disjoint, Epilogue, Exec, Isa, OutOfMemory, Team};

/// The weights of one group.
pub(super) fn layout(isa: Isa, filter: &Filter) -> PanelLayout {
    PanelLayout {
        isa,
        depth: filter.taps() * filter.group_inputs(),
        columns: filter.group_outputs(),
    }
}

/// The same, with the lines that its depth is made of.
pub(super) fn lined_layout(isa: Isa, filter: &Filter) -> (PanelLayout, usize) {
    (layout(isa, filter), filter.kernel[0])
}

pub(super) fn pack(
    isa: Isa,
    team: &Team,
    weights: &[f32],
    filter: &Filter,
) -> Result<Buffer<f32>, OutOfMemory> {
    layout(isa, filter).build(team, filter.groups, weights, filter.taps())
}

/// Where [`pack`] puts a weight.
pub(super) fn index(isa: Isa, filter: &Filter, output: usize, input: usize, tap: usize) -> usize {
    layout(isa, filter).index_in_stack(tap * filter.group_inputs() + input, output)
}

/// Whether each line of the output is a product. That cannot be cut along its depth.
fn goes_by_lines(isa: Isa, geometry: &Geometry) -> bool {
    let layout = layout(isa, &geometry.filter);
    let is_uncut =
        geometry.input.blocks.depth_of(layout.depth).is_none_or(|cut| cut >= layout.depth);
    geometry.has_overlapping_patches() && is_uncut && Blocking::suits_runs(layout)
}

pub(super) fn blocking(isa: Isa, geometry: &Geometry) -> Blocking {
    let Geometry { filter, input, output: [height, width] } = *geometry;
    let (count, rows) = match goes_by_lines(isa, geometry) {
        true => (input.batch * height, width),
        false => (filter.groups, geometry.pixels()),
    };
    Blocking::new(count, rows, layout(isa, &filter))
        .in_place(geometry.is_pointwise(), false)
        .cut_into(input.blocks)
}

/// `weights` gives the matrix that starts at an index.
///
/// # Safety
/// The input, the weights, the epilogue and the output have the lengths that the geometry implies.
pub(super) unsafe fn run<'a>(
    exec: &mut Exec,
    isa: Isa,
    geometry: &Geometry,
    (input, weights): (&[f32], impl Fn(usize) -> Right<'a> + Sync),
    epilogue: Epilogue,
    out: Disjoint<f32>,
) {
    let filter = &geometry.filter;
    let (layout, blocking) = (layout(isa, filter), blocking(isa, geometry));
    let (by_lines, [height, width]) = (goes_by_lines(isa, geometry), geometry.output);
    blocking.for_each(exec, &|block, scratch| {
        let (line, group) = if by_lines { (block.output, 0) } else { (0, block.output) };
        let input = input.get(group * filter.group_inputs()..).unwrap_or_default();
        let patches = Patches { geometry, input };
        let gather = |rows: Range<usize>, depths: Range<usize>, to: &mut [f32], stride: usize| {
            patches.gather(isa, rows, depths, to, stride);
        };
        let overlap = |pixels: Range<usize>, to: &mut [f32]| {
            patches.copy_lines([line / height, line % height], pixels.clone(), to);
            geometry.overlapping_strip(pixels.len())
        };
        let column = group * layout.columns;
        let product = Product {
            blocking,
            left: match by_lines {
                true => Left::Runs(&overlap),
                _ if geometry.is_pointwise() => {
                    Left::Matrix(Matrix::by_rows(input, filter.in_channels))
                }
                _ => Left::Gathered(&gather),
            },
            right: weights(group * layout.len()),
            epilogue: epilogue.at_column(column),
            out,
            origin: line * width * geometry.output_stride() + column,
            out_stride: geometry.output_stride(),
        };
        // SAFETY: the caller's contract, and each block goes to one task.
        unsafe { product.run(block, scratch) };
    });
}
