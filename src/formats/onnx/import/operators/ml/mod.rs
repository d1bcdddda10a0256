//! Classical machine learning, in the domain `ai.onnx.ml`: what turns scores into results.

pub mod features;
pub mod linear;
pub mod trees;

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use smallvec::smallvec;

use super::Call;
use crate::error::{Result, ensure, invalid};
use crate::formats::onnx::model::Node;
use crate::graph::primitive::{Binary, Unary};
use crate::graph::{Dim, Value, Values};
use crate::ops::Builder;
use crate::tensor::{DType, Tensor};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transform {
    None,
    Softmax,
    Logistic,
    SoftmaxZero,
    Probit,
}

/// In the order of their codes.
const TRANSFORMS: [(&str, Transform); 5] = [
    ("NONE", Transform::None),
    ("SOFTMAX", Transform::Softmax),
    ("LOGISTIC", Transform::Logistic),
    ("SOFTMAX_ZERO", Transform::SoftmaxZero),
    ("PROBIT", Transform::Probit),
];

impl Transform {
    fn of(n: &Call) -> Result<Self> {
        n.choice("post_transform", &TRANSFORMS)
    }

    fn apply(self, b: &mut Builder, scores: Value) -> Result<Value> {
        match self {
            Self::None => Ok(scores),
            Self::Logistic => b.apply(Unary::Sigmoid, &[scores]),
            Self::Softmax => b.softmax(scores, 1, false),
            Self::SoftmaxZero => {
                let sizes = b.apply(Unary::Abs, &[scores])?;
                let is_zero = b.with_scalar(Binary::LessOrEqual, sizes, 1e-7)?;
                let hidden = b.scalar_like(scores, f64::NEG_INFINITY)?;
                b.select(is_zero, hidden, scores).and_then(|own| b.softmax(own, 1, false))
            }
            Self::Probit => probit(b, scores),
        }
    }
}

/// By Winitzki's approximation of the inverse of erf, as in ONNX's reference.
fn probit(b: &mut Builder, chance: Value) -> Result<Value> {
    const A: f64 = 0.147;
    let x = b.scale(chance, 2.0).and_then(|x| b.with_scalar(Binary::Sub, x, 1))?;
    let rest = b.mul(x, x).and_then(|square| b.scale(square, -1.0))?;
    let log = b.with_scalar(Binary::Add, rest, 1).and_then(|rest| b.apply(Unary::Log, &[rest]))?;
    let middle =
        b.scale(log, 0.5).and_then(|half| b.with_scalar(Binary::Add, half, FRAC_2_PI / A))?;
    let term = b.with_scalar(Binary::Div, log, -A)?;
    let root =
        b.affine(middle, Some(middle), Some(term)).and_then(|sum| b.apply(Unary::Sqrt, &[sum]))?;
    let size = b.sub(root, middle).and_then(|square| b.apply(Unary::Sqrt, &[square]))?;
    let sign =
        b.apply(Unary::Sign, &[x]).and_then(|sign| b.with_scalar(Binary::Mul, sign, SQRT_2))?;
    b.mul(size, sign)
}

/// The first of these attributes that is a list or a tensor with elements, as a vector.
pub fn listed(n: &Node, names: &[impl AsRef<str>]) -> Result<Option<Tensor>> {
    let given =
        names.iter().flat_map(|name| n.attributes.iter().filter(|(own, _)| own == name.as_ref()));
    let tensors = given.map(|(_, own)| own.to_tensor()).collect::<Result<Vec<_>>>()?;
    tensors.iter().find(|own| !own.is_empty()).map(|own| own.reshaped(&[own.len()])).transpose()
}

/// The numbers of an attribute that is a list, or else a tensor under a longer name.
fn numbers(n: &Node, name: &str) -> Result<Vec<f64>> {
    let Some(all) = listed(n, &[name, &format!("{name}_as_tensor")])? else {
        return Ok(Vec::new());
    };
    ensure!(all.dtype() != DType::Str, "expected numbers in the attribute {name}");
    all.to_floats()
}

/// A float32 attribute, with a column for each of `columns` or one for all.
fn row(b: &mut Builder, n: &Node, name: &str, columns: Dim) -> Result<Option<Value>> {
    let values = numbers(n, name)?;
    let count = values.len();
    ensure!(
        count < 2 || columns.may_equal(count.into()),
        "expected {columns} {name}, found {count}"
    );
    (count > 0).then(|| b.tabulate(DType::F32, &[count], |at| values[at[0]])).transpose()
}

/// The first input as [rows, features]. A vector is one row.
fn rows(b: &mut Builder, n: &Call) -> Result<Value> {
    let x = n.input(0)?;
    b[x].expect_number()?;
    let x = if b.rank(x)? == 1 { b.unsqueeze(x, &[0])? } else { x };
    b[x].expect_rank(2, "the rows").map(|()| x)
}

pub fn labels(n: &Node) -> Result<Tensor> {
    let names = ["classlabels_strings", "classlabels_int64s", "classlabels_ints"];
    listed(n, &names)?.ok_or_else(|| invalid!("there are no class labels"))
}

fn labelled(b: &mut Builder, n: &Call, classes: Value, scores: Value) -> Result<Values> {
    let labels = b.constant(labels(n)?);
    Ok(smallvec![b.gather(labels, classes, 0)?, scores])
}

/// The labels and the transformed scores, given a score for each class.
fn classified(b: &mut Builder, n: &Call, scores: Value) -> Result<Values> {
    let (expected, found) = (b.size(scores, 1)?, labels(n)?.len());
    ensure!(expected == found, "expected a label for each of {expected} scores, found {found}");
    let (classes, scores) =
        (b.arg_reduce(scores, 1, true, false, false)?, Transform::of(n)?.apply(b, scores)?);
    labelled(b, n, classes, scores)
}

/// The scores of two classes, given that of the second. They add up to `total`.
fn both_classes(b: &mut Builder, second: Value, total: f32) -> Result<Value> {
    let total = b.scalar_like(second, total)?;
    let first = b.sub(total, second)?;
    b.concat(&[first, second], 1)
}
