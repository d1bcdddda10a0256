//! Operators that prepare features, or name results.

use super::super::shapes::flattened;
use super::super::{Call, Operator, one};
use super::{labels, listed, row};
use crate::error::{Result, ensure, invalid};
use crate::graph::primitive::{Binary, Pad, Reduction, ScatterElements, Unary};
use crate::graph::{Dim, Value};
use crate::ops::Builder;
use crate::tensor::{DType, Shape, Tensor};

pub const OPERATORS: &[Operator] = &[
    one("ArrayFeatureExtractor", |b, n| {
        let ([x, indices], rank) = (n.first()?, b.rank(n.input(0)?)?);
        let picked = b.ravel(indices).and_then(|indices| b.gather(x, indices, -1))?;
        if rank == 1 { b.unsqueeze(picked, &[0]) } else { Ok(picked) }
    }),
    one("Binarizer", |b, n| {
        let x = n.input(0)?;
        let (wide, bound) =
            (b.cast(x, DType::F64)?, b.scalar(DType::F64, n.or("threshold", 0.0_f32)?)?);
        b.apply(Binary::Less, &[bound, wide]).and_then(|is_above| b.cast(is_above, b[x].dtype))
    }),
    one("CategoryMapper", |b, n| {
        let lists = ["cats_strings", "cats_int64s"];
        let is_text = b[n.input(0)?].dtype == DType::Str;
        mapped(b, n, &[lists[usize::from(!is_text)]], &[lists[usize::from(is_text)]])
    }),
    one("FeatureVectorizer", vectorize),
    one("Imputer", impute),
    one("LabelEncoder", encode_labels),
    one("Normalizer", normalize),
    one("OneHotEncoder", one_hot),
    one("Scaler", |b, n| {
        let x = b.cast(n.input(0)?, DType::F32)?;
        let (offset, scale) =
            (row(b, n, "offset", b.dim(x, -1)?)?, row(b, n, "scale", b.dim(x, -1)?)?);
        let centred = offset.map_or(Ok(x), |offset| b.sub(x, offset))?;
        b.affine(centred, scale, None)
    }),
    // Its labels go to the model's metadata.
    one("ZipMap", |b, n| {
        let (scores, count) = (n.input(0)?, labels(n)?.len());
        let expected = b.dim(scores, -1)?;
        ensure!(
            expected.may_equal(count.into()),
            "expected a label for each of {expected} scores, found {count}"
        );
        Ok(scores)
    }),
];

fn required(n: &Call, names: &[&str]) -> Result<Tensor> {
    listed(n, names)?.ok_or_else(|| invalid!("expected one of the attributes {names:?}"))
}

/// The value for each key in the input. Both lists are the first of some attributes.
fn mapped(b: &mut Builder, n: &Call, keys: &[&str], values: &[&str]) -> Result<Value> {
    let (keys, values) = (required(n, keys)?, required(n, values)?);
    ensure!(keys.len() == values.len(), "expected {} values, found {}", keys.len(), values.len());
    let values = b.constant(values);
    translated(b, n, &keys, values)
}

fn translated(b: &mut Builder, n: &Call, keys: &Tensor, values: Value) -> Result<Value> {
    let default = match (listed(n, &["default_tensor"])?, b[values].dtype) {
        (Some(default), _) => b.constant(default),
        (_, DType::Str) => {
            b.constant(Tensor::from_strings(&[1], [n.or("default_string", "_Unused")?])?)
        }
        (_, dtype) if dtype.is_float() => b.scalar(dtype, n.or("default_float", -0.0_f32)?)?,
        (_, dtype) => b.scalar(dtype, n.or("default_int64", -1_i64)?)?,
    };
    let default = b.reshape(default, &[Dim::ONE])?;
    let (table, found) = (b.concat(&[values, default], 0)?, b.lookup(n.input(0)?, keys)?);
    b.gather(table, found, 0)
}

/// Its first version has one list, and goes from a string to its index or back.
fn encode_labels(b: &mut Builder, n: &Call) -> Result<Value> {
    let Some(classes) = listed(n, &["classes_strings"])? else {
        let keys = ["keys_tensor", "keys_strings", "keys_int64s", "keys_floats"];
        return mapped(
            b,
            n,
            &keys,
            &["values_tensor", "values_strings", "values_int64s", "values_floats"],
        );
    };
    let indices = Tensor::from_scalars(DType::I64, &[classes.len()], 0..classes.len())?;
    let (keys, values) =
        if b[n.input(0)?].dtype == DType::Str { (classes, indices) } else { (indices, classes) };
    let values = b.constant(values);
    translated(b, n, &keys, values)
}

fn one_hot(b: &mut Builder, n: &Call) -> Result<Value> {
    let categories = required(n, &["cats_strings", "cats_int64s"])?;
    ensure!(!categories.is_empty(), "expected at least one category");
    let x = b.cast(n.input(0)?, categories.dtype())?;
    let mut found = b.lookup(x, &categories)?;
    if !n.or("zeros", true)? {
        b.set_source(format!("{}: an unknown category", n.label));
        let all = b.positions(categories.len().into(), 0)?;
        found = b.gather(all, found, 0)?;
    }
    let found = b.along_axis(found, 1)?;
    // An unknown category writes its zero to the last column.
    let is_known = b.with_scalar(Binary::Less, found, categories.len())?;
    let (flags, places) =
        (b.cast(is_known, DType::F32)?, b.with_scalar(Binary::Min, found, categories.len() - 1)?);
    let axis = b.rank(found)? - 1;
    let dims = [&b.dims(found)?[..axis], &[categories.len().into()]].concat();
    let zeros = b.zeros(DType::F32, &dims)?;
    b.apply(ScatterElements { axis, combine: None }, &[zeros, places, flags])
}

fn impute(b: &mut Builder, n: &Call) -> Result<Value> {
    let (x, values) =
        (n.input(0)?, b.constant(required(n, &["imputed_value_floats", "imputed_value_int64s"])?));
    let (count, columns) = (b.dim(values, 0)?, b.dim(x, -1)?);
    ensure!(
        count == Dim::ONE || count.may_equal(columns),
        "expected {columns} imputed values, found {count}"
    );
    let is_missing = match n.or("replaced_value_float", 0.0_f32)? {
        _ if !b[x].dtype.is_float() => {
            b.with_scalar(Binary::Equal, x, n.or("replaced_value_int64", 0_i64)?)
        }
        replaced if replaced.is_nan() => b.apply(Unary::IsNan, &[x]),
        replaced => b.with_scalar(Binary::Equal, x, replaced),
    };
    let values = b.cast(values, b[x].dtype)?;
    b.select(is_missing?, values, x)
}

/// A row whose norm is 0 stays as it is.
fn normalize(b: &mut Builder, n: &Call) -> Result<Value> {
    let x = b.cast(n.input(0)?, DType::F32)?;
    let sizes = b.apply(Unary::Abs, &[x])?;
    let norms = match n.choice("norm", &["MAX", "L1", "L2"].map(|norm| (norm, norm)))? {
        "MAX" => b.reduce(Reduction::Max, sizes, &[-1], true)?,
        "L1" => b.reduce(Reduction::Sum, sizes, &[-1], true)?,
        _ => {
            let squares = b.mul(x, x).and_then(|all| b.reduce(Reduction::Sum, all, &[-1], true))?;
            b.apply(Unary::Sqrt, &[squares])?
        }
    };
    let (is_zero, one) = (b.with_scalar(Binary::Equal, norms, 0)?, b.scalar(DType::F32, 1)?);
    b.select(is_zero, one, norms).and_then(|norms| b.div(x, norms))
}

/// Each input is cut, or filled with zeros, to its number of columns.
fn vectorize(b: &mut Builder, n: &Call) -> Result<Value> {
    let (inputs, widths): (_, Shape) = (n.all()?, n.required("inputdimensions")?);
    ensure!(
        inputs.len() == widths.len(),
        "expected {} inputs, found {}",
        widths.len(),
        inputs.len()
    );
    let columns = |(&x, width): (&Value, usize)| {
        let x = flattened(b, x, i64::from(b.rank(x)? > 1)).and_then(|x| b.cast(x, DType::F32))?;
        let amounts = b.ints(&[0, width as i64 - b.size(x, 1)? as i64])?;
        b.pad(Pad::Constant, [x, amounts], None, Some(&[1]))
    };
    let parts = inputs.iter().zip(widths).map(columns).collect::<Result<Vec<_>>>()?;
    b.concat(&parts, 1)
}
