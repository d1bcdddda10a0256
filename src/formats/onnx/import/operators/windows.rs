//! Operators that slide a window over an image: convolutions and pools.

use super::{Call, Operator, one, same_rank};
use crate::error::{Result, ensure, error, invalid};
use crate::graph::Value;
use crate::graph::primitive::{
    Binary, Conv, ConvTranspose, Padding, Pool, Pooling, Reduction, Unary, Window,
};
use crate::ops::{Builder, Layout};
use crate::tensor::{DType, Shape};

pub const OPERATORS: &[Operator] = &[
    one("AveragePool", |b, n| average_pool(b, n, n.input(0)?, Layout::ChannelsFirst)),
    one("Conv", |b, n| conv(b, n, n.first()?, n.optional(2))),
    one("ConvTranspose", conv_transpose).foreseen(same_rank),
    one("GlobalAveragePool", |b, n| global_pool(b, n.input(0)?, Reduction::Mean)),
    one("GlobalLpPool", global_lp_pool),
    one("GlobalMaxPool", |b, n| global_pool(b, n.input(0)?, Reduction::Max)),
    one("LpPool", |b, n| b.widened(n.input(0)?, |b, x| lp_norm(b, n, x, window_sums))),
];

/// A list with an entry for each of `rank` axes, which are all `default` if it is not given.
pub fn per_axis(n: &Call, name: &str, rank: usize, default: usize) -> Result<Shape> {
    let given = n.get(name)?.filter(|list: &Shape| !list.is_empty());
    let list = given.unwrap_or_else(|| Shape::from_elem(default, rank));
    ensure!(list.len() == rank, "expected {rank} {name}, found {list:?}");
    Ok(list)
}

/// The window over `rank` spatial axes that the attributes describe.
pub fn window(n: &Call, rank: usize) -> Result<Window> {
    let modes = [
        ("NOTSET", None),
        ("VALID", None),
        ("SAME_UPPER", Some(false)),
        ("SAME_LOWER", Some(true)),
    ];
    let pads = match n.or("auto_pad", "")?.eq_ignore_ascii_case("VALID") {
        true => Shape::from_elem(0, 2 * rank),
        false => per_axis(n, "pads", 2 * rank, 0)?,
    };
    let padding = match n.choice("auto_pad", &modes)? {
        Some(extra_in_front) => Padding::Same { extra_in_front },
        None => Padding::Explicit { front: pads[..rank].into(), back: pads[rank..].into() },
    };
    let (strides, dilations) =
        (per_axis(n, "strides", rank, 1)?, per_axis(n, "dilations", rank, 1)?);
    Ok(Window { strides, dilations, padding, ceil: n.flag("ceil_mode")? })
}

/// The convolution that the attributes describe, of the given operands.
pub fn conv(b: &mut Builder, n: &Call, operands: [Value; 2], bias: Option<Value>) -> Result<Value> {
    let window = window(n, b.rank(operands[1])?.saturating_sub(2))?;
    b.conv(Conv { window, groups: n.or("group", 1)? }, Layout::ChannelsFirst, operands, bias)
}

/// The pool that the attributes describe.
pub fn pool(n: &Call, kind: Pooling) -> Result<Pool> {
    let taps: Shape = n.required("kernel_shape")?;
    Ok(Pool { kind, window: window(n, taps.len())?, taps })
}

pub fn average_pool(b: &mut Builder, n: &Call, x: Value, layout: Layout) -> Result<Value> {
    let count_padding = n.flag("count_include_pad")?;
    let pool = pool(n, Pooling::Average { count_padding })?;
    // ONNX's reference counts an overhang as padding, and ONNX Runtime does not. Without dilations,
    // the frameworks that such models come from settle it, and do not count it.
    if count_padding && pool.window.ceil && pool.window.dilations.iter().any(|&step| step > 1) {
        let settings = "ceil_mode, count_include_pad and dilations";
        return Err(error!(UnsupportedOp, "{settings} together have no agreed meaning"));
    }
    b.pool(pool, layout, x)
}

fn global_pool(b: &mut Builder, x: Value, kind: Reduction) -> Result<Value> {
    b.reduce(kind, x, &(2..b.rank(x)? as i64).collect::<Vec<_>>(), true)
}

/// `x` to the power `p`, summed by `sum`, and to the power 1 / `p`.
fn lp_norm(
    b: &mut Builder,
    n: &Call,
    x: Value,
    sum: fn(&mut Builder, &Call, Value) -> Result<Value>,
) -> Result<Value> {
    let whole = n.or::<i64>("p", 2).map(|p| p as f64);
    let p = whole.or_else(|_| n.required::<f32>("p").map(f64::from))?;
    let sizes = b.apply(Unary::Abs, &[x])?;
    let powers = b.with_scalar(Binary::Pow, sizes, p)?;
    let sums = sum(b, n, powers)?;
    b.with_scalar(Binary::Pow, sums, p.recip())
}

fn global_lp_pool(b: &mut Builder, n: &Call) -> Result<Value> {
    let x = n.input(0)?;
    // The powers of float32 numbers overflow or vanish long before their norms do.
    let wide = b.cast(x, DType::F64)?;
    let norms = lp_norm(b, n, wide, |b, _, x| global_pool(b, x, Reduction::Sum))?;
    b.cast(norms, b[x].dtype)
}

/// The sum of each window, as a depthwise convolution with ones.
fn window_sums(b: &mut Builder, n: &Call, x: Value) -> Result<Value> {
    let (Pool { taps, window, .. }, channels) = (pool(n, Pooling::Max)?, b.size(x, 1)?);
    let ones = b.tabulate(b[x].dtype, &[&[channels, 1], &taps[..]].concat(), |_| 1)?;
    b.conv(Conv { window, groups: channels }, Layout::ChannelsFirst, [x, ones], None)
}

fn conv_transpose(b: &mut Builder, n: &Call) -> Result<Value> {
    let [x, weights] = n.first()?;
    let rank = b.rank(weights)?.saturating_sub(2);
    let Window { strides, dilations, padding, .. } = window(n, rank)?;
    let extra = per_axis(n, "output_padding", rank, 0)?;
    let wanted: Shape = n.or("output_shape", Shape::new())?;
    ensure!(wanted.is_empty() || wanted.len() >= rank, "expected {rank} sizes, found {wanted:?}");
    let crop = |axis: usize| {
        let size = |x: Value| b.size(x, 2 + axis as i64).map(|size| size as i128);
        let [stride, dilation, extra] =
            [&strides, &dilations, &extra].map(|list| list[axis] as i128);
        let span = (size(weights)? - 1) * dilation + 1 + extra;
        let shared = |total: i128| {
            let odd_behind = padding == Padding::Same { extra_in_front: false };
            let front = (total.max(0) + i128::from(!odd_behind)) / 2;
            [front, total - front]
        };
        let [front, back] = match (&padding, wanted.len().checked_sub(rank)) {
            (_, Some(skip)) => shared((size(x)? - 1) * stride + span - wanted[skip + axis] as i128),
            (Padding::Same { .. }, None) => shared(span - stride),
            (Padding::Explicit { front, back }, None) => {
                [front[axis], back[axis]].map(|n| n as i128)
            }
        };
        let narrow =
            |n: i128| i32::try_from(n).map_err(|_| invalid!("a padding of {n} is too large"));
        Ok([narrow(front)?, narrow(back - extra)?])
    };
    let crops = (0..rank).map(crop).collect::<Result<_>>()?;
    let op = ConvTranspose { strides, dilations, crops, groups: n.or("group", 1)? };
    b.conv(op, Layout::ChannelsFirst, [x, weights], n.optional(2))
}
