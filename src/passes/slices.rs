//! Computes only the part of a huge mask or table that a slice takes.
//!
//! Exporters build a causal mask for the longest input from two ranges, and slice it in each run.
//! Folded, that takes gigabytes.

use super::pattern::source;
use crate::error::Result;
use crate::graph::primitive::Slice;
use crate::graph::{Dim, Graph, Op, Value, Values};
use crate::ops::Builder;
use crate::tensor::Shape;

/// Anything with fewer elements is better folded, and sliced for nothing.
const HUGE: usize = 1 << 24;
/// How many times as large as its largest source the value has to be.
const GROWTH: usize = 64;
/// No exporter's mask is deeper, and a longer search could take any time.
const MAX_DEPTH: usize = 8;

/// Moves a slice to the sources of a huge value that is elementwise in a few small ones.
pub fn sink(builder: &mut Builder, value: Value) -> Result<Option<Value>> {
    let Some((&Op::Slice(Slice { axis }), &[x, start, end, step])) = source(builder, value) else {
        return Ok(None);
    };
    let is_huge = |(sizes, largest): (Shape, usize)| {
        sizes.into_iter().fold(1, usize::saturating_mul) >= HUGE.max(largest.saturating_mul(GROWTH))
    };
    let has_parts = parts(builder, x).is_some() && builder[x].dims[axis] != Dim::ONE;
    if !has_parts || !growth(builder, x, MAX_DEPTH).is_some_and(is_huge) {
        return Ok(None);
    }
    sliced(builder, x, builder[x].rank() - axis, [start, end, step], MAX_DEPTH)
}

/// The operands of a node that takes each element from the same place in them, counted from their ends.
fn parts(graph: &Graph, value: Value) -> Option<&[Value]> {
    let (op, operands) = source(graph, value).filter(|_| graph[value].ranked)?;
    let only_unsqueezes = |x: Value| {
        let added = graph[value].dims.strip_suffix(&graph[x].dims[..]).filter(|_| graph[x].ranked);
        added.is_some_and(|dims| dims.iter().all(|&dim| dim == Dim::ONE))
    };
    match op {
        Op::Unary(_) | Op::Binary(_) | Op::Select(_) | Op::Cast(_) => Some(operands),
        Op::Reshape(_) if only_unsqueezes(operands[0]) => Some(&operands[..1]),
        _ => None,
    }
}

/// The sizes that a value would have without any slices, the last first, and the elements of its
/// largest source.
fn growth(graph: &Graph, value: Value, depth: usize) -> Option<(Shape, usize)> {
    let own = || Some(graph[value].known_shape()?.into_iter().rev().collect());
    let count = |x: Value| graph[x].element_count().known();
    match (source(graph, value), parts(graph, value), depth) {
        (Some((Op::Broadcast(_), &[x, _])), ..) => own().zip(count(x)),
        (Some((Op::Slice(_), &[x, ..])), _, 1..) => growth(graph, x, depth - 1),
        (_, Some(parts), 1..) => parts.iter().try_fold((Shape::new(), 0), |(mut all, most), &x| {
            let (sizes, largest) = growth(graph, x, depth - 1)?;
            all.resize(all.len().max(sizes.len()), 1);
            all.iter_mut().zip(sizes).for_each(|(own, size)| *own = size.max(*own));
            Some((all, largest.max(most)))
        }),
        _ => own().zip(count(value)),
    }
}

/// A slice along an axis that is counted from the end, unless some operand may or may not repeat along it.
fn sliced(
    builder: &mut Builder,
    value: Value,
    axis: usize,
    [start, end, step]: [Value; 3],
    depth: usize,
) -> Result<Option<Value>> {
    let size = |graph: &Graph, x: Value| graph[x].dims.iter().nth_back(axis - 1).copied();
    let (rank, whole) = (builder[value].rank(), size(builder, value));
    let Some(mut operands) = parts(builder, value).filter(|_| depth > 0).map(Values::from) else {
        return builder.apply(Slice { axis: rank - axis }, &[value, start, end, step]).map(Some);
    };
    for x in &mut operands {
        match size(builder, *x) {
            None | Some(Dim::ONE) => {}
            own if own == whole
                && own != Some(Dim::UNKNOWN)
                && let Some(part) = sliced(builder, *x, axis, [start, end, step], depth - 1)? =>
            {
                *x = part;
            }
            _ => return Ok(None),
        }
    }
    match source(builder, value).map(|(op, _)| op.clone()) {
        Some(Op::Reshape(_)) | None => {
            let added = Vec::from_iter(0..(rank - builder[operands[0]].rank()) as i64);
            builder.unsqueeze(operands[0], &added).map(Some)
        }
        Some(op) => builder.apply(op, &operands).map(Some),
    }
}
