//! Operators that combine or order the elements along axes, and the losses.

use smallvec::smallvec;

use super::{Call, Operator, many, of_rank, one, same_type};
use crate::error::Result;
use crate::graph::primitive::Reduction::{self, Max, Mean, Min, Product, Sum};
use crate::graph::{Value, ValueType, Values};
use crate::ops::{Builder, Summary};
use crate::tensor::DType;

pub const OPERATORS: &[Operator] = &[
    one("ArgMax", |b, n| arg_reduce(b, n, true)),
    one("ArgMin", |b, n| arg_reduce(b, n, false)),
    one("CumProd", |b, n| cumulative(b, n, Product)).foreseen(same_type),
    one("CumSum", |b, n| cumulative(b, n, Sum)).foreseen(same_type),
    one("Det", |b, n| b.determinant(n.input(0)?)),
    one("Einsum", |b, n| b.einsum(n.required("equation")?, &n.all()?)),
    one("LogCumSumExp", |b, n| b.cumulative_log_sum_exp(n.input(0)?, n.or("axis", 0)?)),
    one("NegativeLogLikelihoodLoss", |b, n| loss(b, n, n.input(0)?)),
    one("ReduceL1", |b, n| reduce(b, n, Summary::L1)).foreseen(reduced),
    one("ReduceL2", |b, n| reduce(b, n, Summary::L2)).foreseen(reduced),
    one("ReduceLogSum", |b, n| reduce(b, n, Summary::LogSum)).foreseen(reduced),
    one("ReduceLogSumExp", |b, n| reduce(b, n, Summary::LogSumExp)).foreseen(reduced),
    one("ReduceMax", |b, n| reduce(b, n, Summary::Plain(Max))).foreseen(reduced),
    one("ReduceMean", |b, n| reduce(b, n, Summary::Plain(Mean))).foreseen(reduced),
    one("ReduceMin", |b, n| reduce(b, n, Summary::Plain(Min))).foreseen(reduced),
    one("ReduceProd", |b, n| reduce(b, n, Summary::Plain(Product))).foreseen(reduced),
    one("ReduceSum", |b, n| reduce(b, n, Summary::Plain(Sum))).foreseen(reduced),
    one("ReduceSumSquare", |b, n| reduce(b, n, Summary::SumSquare)).foreseen(reduced),
    many("SoftmaxCrossEntropyLoss", cross_entropy),
    many("TopK", top_k),
    many("Unique", unique),
];

fn reduce(b: &mut Builder, n: &Call, how: Summary) -> Result<Value> {
    let (x, mut axes) = (n.input(0)?, n.list(b, 1, "axes")?.unwrap_or_default());
    if axes.is_empty() && !n.flag("noop_with_empty_axes")? {
        axes.extend(0..b.rank(x)? as i64);
    }
    b.summarize(how, x, &axes, n.or("keepdims", true)?)
}

fn reduced(b: &Builder, n: &Call) -> Result<Vec<ValueType>> {
    let [x, axes] = n.first()?;
    let rank = b.rank(x)?;
    if n.or("keepdims", true)? {
        return of_rank(b, n, rank);
    }
    match b.shape(axes)?.iter().product() {
        0 if !n.flag("noop_with_empty_axes")? => of_rank(b, n, 0),
        dropped => of_rank(b, n, rank.saturating_sub(dropped)),
    }
}

fn arg_reduce(b: &mut Builder, n: &Call, greatest: bool) -> Result<Value> {
    let (last, keep) = (n.flag("select_last_index")?, n.or("keepdims", true)?);
    b.arg_reduce(n.input(0)?, n.or("axis", 0)?, greatest, last, keep)
}

fn cumulative(b: &mut Builder, n: &Call, kind: Reduction) -> Result<Value> {
    let axis = b.known_int(n.input(1)?)?;
    b.cumulative(kind, n.input(0)?, axis, n.flag("exclusive")?, n.flag("reverse")?)
}

fn top_k(b: &mut Builder, n: &Call) -> Result<Values> {
    let k = n.get::<i64>("k")?.map_or_else(|| n.input(1), |k| b.scalar(DType::I64, k))?;
    b.top_k(n.input(0)?, k, n.or("axis", -1)?, n.or("largest", true)?)
}

fn unique(b: &mut Builder, n: &Call) -> Result<Values> {
    let (x, axis) = (n.input(0)?, n.get("axis")?);
    let x = if axis.is_some() { x } else { b.ravel(x)? };
    b.unique(x, axis.unwrap_or(0), n.or("sorted", true)?)
}

fn loss(b: &mut Builder, n: &Call, scores: Value) -> Result<Value> {
    let kind =
        n.choice("reduction", &[("mean", Some(Mean)), ("sum", Some(Sum)), ("none", None)])?;
    b.negative_log_likelihood([scores, n.input(1)?], n.optional(2), n.get("ignore_index")?, kind)
}

fn cross_entropy(b: &mut Builder, n: &Call) -> Result<Values> {
    let scores = b.softmax(n.input(0)?, 1, true)?;
    Ok(smallvec![loss(b, n, scores)?, scores])
}
