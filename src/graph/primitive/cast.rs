//! Conversion between element types, text included.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::error::{Result, invalid};
use crate::graph::{Fact, Primitive, ValueType, operands};
use crate::tensor::{DType, Scalar, Tensor, try_collect, try_concat};

/// Converts each element. Floats round to nearest, or towards zero into integers; integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cast {
    /// The element type of the result.
    pub to: DType,
}

impl Cast {
    /// Converts the numbers in `source` into `target`. Both are aligned for their elements.
    pub fn convert(self, from: DType, source: &[u8], target: &mut [u8]) {
        use bytemuck::{cast_slice, cast_slice_mut};
        // The weights of whole models pass through the first cases, so they use vectors.
        match (from, self.to) {
            _ if source.is_empty() => {}
            (DType::F16, DType::F32) => {
                cast_slice::<_, f16>(source).convert_to_f32_slice(cast_slice_mut(target));
            }
            (DType::BF16, DType::F32) => {
                cast_slice::<_, bf16>(source).convert_to_f32_slice(cast_slice_mut(target));
            }
            (DType::F32, DType::F16) => {
                cast_slice_mut::<_, f16>(target).convert_from_f32_slice(cast_slice(source));
            }
            (DType::U8, DType::F32) => to_floats(source, target, |x: u8| x.into()),
            (DType::I8, DType::F32) => to_floats(source, target, |x: i8| x.into()),
            (DType::I32, DType::F32) => to_floats(source, target, |x: i32| x as f32),
            _ => (0..source.len() / from.size())
                .for_each(|at| self.to.write(target, at, from.read(source, at))),
        }
    }
}

fn to_floats<T: bytemuck::Pod>(source: &[u8], target: &mut [u8], convert: impl Fn(T) -> f32) {
    let pairs = bytemuck::cast_slice_mut(target).iter_mut().zip(bytemuck::cast_slice(source));
    pairs.for_each(|(to, &from)| *to = convert(from));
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
                let strings = x.scalars().map(|number| try_concat(&[&print(number, from)]));
                Tensor::from_strings(x.shape(), try_collect(strings)?)?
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
