//! Operators that repeat, pad, cut and shuffle tensors.

use super::{Call, Operator, many, one, same_rank};
use crate::error::{Result, ensure, error, invalid};
use crate::graph::primitive::{Binary, GatherNd, Pad, Transpose};
use crate::graph::{Dim, Value, Values};
use crate::ops::Builder;
use crate::tensor::DType;

pub const OPERATORS: &[Operator] = &[
    one("CenterCropPad", center_crop_pad).foreseen(same_rank),
    one("Compress", |b, n| b.compress(n.input(0)?, n.input(1)?, n.get("axis")?)),
    one("DepthToSpace", depth_to_space).foreseen(same_rank),
    one("Pad", pad).foreseen(same_rank),
    one("ReverseSequence", reverse_sequence),
    one("SpaceToDepth", space_to_depth).foreseen(same_rank),
    many("Split", split).foreseen(same_rank),
    one("Tile", tile).foreseen(same_rank),
    one("Trilu", trilu),
];

fn tile(b: &mut Builder, n: &Call) -> Result<Value> {
    let [x, repeats] = n.first()?;
    b.tile(x, &b.symbolic_ints(repeats)?)
}

fn split(b: &mut Builder, n: &Call) -> Result<Values> {
    let (x, axis) = (n.input(0)?, n.or("axis", 0)?);
    let sizes = match n.optional(1) {
        Some(sizes) => b.known_ints(sizes)?,
        None => n.or::<&[i64]>("split", &[])?.to_vec(),
    };
    if sizes.is_empty() {
        return b.split_evenly(x, axis, n.outputs.len());
    }
    let (expected, found) = (n.outputs.len(), sizes.len());
    ensure!(expected == found, "expected a size for each of {expected} outputs, found {found}");
    b.split(x, axis, &sizes)
}

fn pad(b: &mut Builder, n: &Call) -> Result<Value> {
    let modes = [
        ("constant", Pad::Constant),
        ("reflect", Pad::Reflect),
        ("edge", Pad::Edge),
        ("wrap", Pad::Wrap),
    ];
    let (x, amounts) = (n.input(0)?, n.vector(b, 1, "pads")?);
    let fill = n.scalar(b, 2, "value")?.filter(|&fill| b[fill].element_count() != Dim::int(0));
    let axes = n.list(b, 3, "axes")?;
    b.pad(n.choice("mode", &modes)?, [x, amounts], fill, axes.as_deref())
}

fn center_crop_pad(b: &mut Builder, n: &Call) -> Result<Value> {
    let [x, wanted] = n.first()?;
    let every: Vec<i64> = (0..b.rank(x)? as i64).collect();
    let axes = n.or("axes", &every[..])?;
    let sizes = axes.iter().map(|&axis| b.dim(x, axis)).collect::<Result<Vec<_>>>()?;
    b[wanted].expect_dims(&[axes.len().into()], "the new sizes")?;
    let (sizes, wanted) = (b.sizes(&sizes)?, b.cast(wanted, DType::I64)?);
    let growth = b.sub(wanted, sizes)?;
    let front = b.with_scalar(Binary::Div, growth, 2)?;
    let back = b.sub(growth, front)?;
    let amounts = b.concat(&[front, back], 0)?;
    b.pad(Pad::Constant, [x, amounts], None, Some(axes))
}

/// The size of a block, and whether the channels vary more slowly than the place in a block.
fn blocks(n: &Call) -> Result<(Dim, bool)> {
    let block: usize = n.required("blocksize")?;
    ensure!(block > 0, "the block size must be positive");
    Ok((block.into(), n.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

fn divided(size: Dim, block: Dim) -> Result<Dim> {
    size.exact_div(block).ok_or_else(|| match size.known() {
        Some(_) => invalid!("a size of {size} cannot be cut into blocks of {block}"),
        None => error!(Unresolved, "the size of the image is not known yet"),
    })
}

fn depth_to_space(b: &mut Builder, n: &Call) -> Result<Value> {
    let (x, (block, channels_first)) = (n.input(0)?, blocks(n)?);
    let [batch, depth, height, width] = b.dims_of_rank(x, "the image")?;
    let channels = divided(depth, block * block)?;
    let (dims, order) = match channels_first {
        true => ([batch, channels, block, block, height, width], [0, 1, 4, 2, 5, 3]),
        false => ([batch, block, block, channels, height, width], [0, 3, 4, 1, 5, 2]),
    };
    let split = b.reshape(x, &dims)?;
    let moved = b.transpose(split, &order)?;
    b.reshape(moved, &[batch, channels, height * block, width * block])
}

fn space_to_depth(b: &mut Builder, n: &Call) -> Result<Value> {
    let (x, (block, channels_first)) = (n.input(0)?, blocks(n)?);
    let [batch, channels, height, width] = b.dims_of_rank(x, "the image")?;
    let (height, width) = (divided(height, block)?, divided(width, block)?);
    let split = b.reshape(x, &[batch, channels, height, block, width, block])?;
    let order = if channels_first { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    let moved = b.transpose(split, &order)?;
    b.reshape(moved, &[batch, channels * block * block, height, width])
}

fn trilu(b: &mut Builder, n: &Call) -> Result<Value> {
    let x = n.input(0)?;
    let (height, width) = (b.dim(x, -2)?, b.dim(x, -1)?);
    let (rows, columns) = (b.positions(height, 1)?, b.positions(width, 0)?);
    let shift = n.optional(1).map_or_else(|| b.ints(&[0]), Ok)?;
    // Beyond these bounds nothing changes, and the sum could overflow.
    let bounds = [b.scalar(DType::I64, i64::MIN / 2)?, b.scalar(DType::I64, i64::MAX / 2)?];
    let shift =
        b.reshape(shift, &[]).and_then(|shift| b.clip(shift, Some(bounds[0]), Some(bounds[1])))?;
    let diagonal = b.add(rows, shift)?;
    let pair = if n.or("upper", true)? { [diagonal, columns] } else { [columns, diagonal] };
    let kept = b.apply(Binary::LessOrEqual, &pair)?;
    let zero = b.zeros(b[x].dtype, &[])?;
    b.select(kept, x, zero)
}

fn reverse_sequence(b: &mut Builder, n: &Call) -> Result<Value> {
    let [x, lengths] = n.first()?;
    let (time, batch) = (b.axis(x, n.or("time_axis", 0)?)?, b.axis(x, n.or("batch_axis", 1)?)?);
    ensure!(time != batch, "the time axis and the batch axis must differ");
    let dims = b.dims(x)?;
    b[lengths].expect_dims(&[dims[batch]], "the sequence lengths")?;
    let (steps, lengths) = (b.positions(dims[time], 1)?, b.cast(lengths, DType::I64)?);
    let last = b.with_scalar(Binary::Sub, lengths, 1)?;
    let (inside, mirrored) = (b.apply(Binary::Less, &[steps, lengths])?, b.sub(last, steps)?);
    let sources = b.select(inside, mirrored, steps)?;
    let sequences =
        b.positions(dims[batch], 0).and_then(|own| b.broadcast(own, &[dims[time], dims[batch]]))?;
    let others = (0..dims.len()).filter(|axis| ![time, batch].contains(axis));
    let order = Transpose { order: [time, batch].into_iter().chain(others).collect() };
    let (x, places) = (b.transpose(x, &order.order)?, b.stack(&[sources, sequences], 2)?);
    let reversed = b.apply(GatherNd { batch_rank: 0 }, &[x, places])?;
    b.transpose(reversed, &order.inverse().order)
}
