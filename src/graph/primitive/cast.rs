//! Conversion between element types, text included.

use serde::{Deserialize, Serialize};

use crate::error::{Result, invalid};
use crate::graph::{Fact, Primitive, ValueType, operands};
use crate::tensor::{DType, Scalar, Tensor};

/// Converts each element. Floats round to nearest, or towards zero into integers; integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cast {
    /// The element type of the result.
    pub to: DType,
}

impl Primitive for Cast {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x] = operands(inputs)?;
        Ok(vec![x.with_dtype(self.to)])
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        let x = inputs[0];
        let result = match (x.dtype(), self.to) {
            (from, to) if from == to => x.clone(),
            (from, DType::Str) => {
                Tensor::from_strings(x.shape(), x.scalars().map(|number| print(number, from)))?
            }
            (DType::Str, to) => Tensor::build(to, x.shape(), |bytes| {
                let mut strings = x.strings().iter().enumerate();
                strings.try_for_each(|(at, text)| parse(text).map(|n| to.write(bytes, at, n)))
            })?,
            (from, to) => Tensor::build(to, x.shape(), |bytes| {
                self.convert(from, x.bytes(), bytes);
                Ok(())
            })?,
        };
        Ok(vec![result])
    }
}

/// The shortest text that reads back as the same number of type `dtype`.
fn print(number: Scalar, dtype: DType) -> String {
    let x = match number {
        Scalar::Int(n) => return n.to_string(),
        Scalar::Float(x) if x.is_nan() => return "NaN".into(),
        Scalar::Float(x) if x.is_infinite() => return if x > 0.0 { "INF" } else { "-INF" }.into(),
        Scalar::Float(x) => x,
    };
    let rounded = (0..17).filter_map(|digits| format!("{x:.digits$e}").parse::<f64>().ok());
    let shortest = rounded.into_iter().find(|&y| dtype.round(y.into()) == number).unwrap_or(x);
    match shortest == 0.0 || (1e-4..1e16).contains(&shortest.abs()) {
        true => format!("{shortest}"),
        false => format!("{shortest:e}"),
    }
}

fn parse(text: &str) -> Result<Scalar> {
    let trimmed = text.trim();
    // Zero is left to the floats, which keep its sign.
    let integer = trimmed.parse().ok().filter(|&n| n != 0).map(Scalar::Int);
    let number = integer.or_else(|| trimmed.parse().ok().map(Scalar::Float));
    number.ok_or_else(|| invalid!("the text {text:?} is not a number"))
}
