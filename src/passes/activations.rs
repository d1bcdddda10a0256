//! Recognises GELU, SiLU and hard swish in the pieces that exporters emit.
//!
//! Each is a polynomial in x and a gate, where the gate is a function of a polynomial in x.
//! Exporters order and group the terms in every way, so the polynomials are compared by value: two
//! of such low degree that agree at all the sample points are the same.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::pattern::source;
use crate::error::Result;
use crate::graph::primitive::{Binary, Unary};
use crate::graph::{Op, Value};
use crate::ops::Builder;
use crate::tensor::DType;

/// `outer(x, gate(inner(x)))`.
struct Form {
    activation: Unary,
    gate: Unary,
    inner: fn(f64) -> f64,
    outer: fn(f64, f64) -> f64,
}

const FORMS: [Form; 5] = [
    Form {
        activation: Unary::Gelu,
        gate: Unary::Erf,
        inner: |x| x * FRAC_1_SQRT_2,
        outer: |x, gate| 0.5 * x * (1.0 + gate),
    },
    Form {
        activation: Unary::GeluTanh,
        gate: Unary::Tanh,
        inner: |x| FRAC_2_PI.sqrt() * (x + 0.044_715 * x * x * x),
        outer: |x, gate| 0.5 * x * (1.0 + gate),
    },
    Form { activation: Unary::Silu, gate: Unary::Sigmoid, inner: |x| x, outer: |x, gate| x * gate },
    Form {
        activation: Unary::HardSwish,
        gate: Unary::HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 },
        inner: |x| x,
        outer: |x, gate| x * gate,
    },
    Form {
        activation: Unary::HardSwish,
        gate: Unary::Clamp { low: 0.0, high: 6.0 },
        inner: |x| x + 3.0,
        outer: |x, gate| x * gate / 6.0,
    },
];

/// Values of x and of the gate, of sizes so different that no small term hides behind a large one.
const SAMPLES: [[f64; 2]; 5] =
    [[1e-4, 0.31], [0.37, -2e3], [-1.9, 1e-4], [13.0, 0.83], [-4e3, 5.3]];

/// The most nodes in a row that a polynomial is followed through.
const DEPTH: usize = 5;

pub fn recognise(builder: &mut Builder, value: Value) -> Result<Option<Value>> {
    if builder[value].dtype != DType::F32 {
        return Ok(None);
    }
    let found = terms(builder, value).into_iter().find_map(|gate| {
        let (Op::Unary(op), &[argument]) = source(builder, gate)? else { return None };
        let form = FORMS.iter().find(|form| form.gate == *op)?;
        let is_variable = |&x: &Value| {
            SAMPLES.iter().all(|&[at, gate_at]| {
                let outer = evaluate(builder, value, &[(x, at), (gate, gate_at)], DEPTH);
                agree(evaluate(builder, argument, &[(x, at)], DEPTH), (form.inner)(at))
                    && agree(outer, (form.outer)(at, gate_at))
            })
        };
        Some((form.activation, terms(builder, argument).into_iter().find(is_variable)?))
    });
    found.map(|(activation, x)| builder.apply(activation, &[x])).transpose()
}

/// Constants that were rounded to `f32` still agree.
fn agree(found: Option<f64>, expected: f64) -> bool {
    found.is_some_and(|found| (found - expected).abs() <= 1e-6 * expected.abs())
}

/// The function and operands of `value`, if it is a step of a polynomial.
fn step(builder: &Builder, value: Value) -> Option<(Binary, [Value; 2])> {
    match source(builder, value)? {
        (&Op::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul)), &[a, b]) => {
            Some((op, [a, b]))
        }
        (Op::Binary(Binary::Div), &[a, b]) => builder.single(b).map(|_| (Binary::Div, [a, b])),
        _ => None,
    }
}

/// `value`, and all that it is a polynomial in, nearest first.
fn terms(builder: &Builder, value: Value) -> Vec<Value> {
    let (mut terms, mut level) = (vec![value], 0..1);
    for _ in 0..DEPTH {
        for index in level.clone() {
            terms
                .extend(step(builder, terms[index]).into_iter().flat_map(|(_, operands)| operands));
        }
        level = level.end..terms.len();
    }
    terms
}

/// The polynomial `value` at the given point, unless it depends on more than that.
fn evaluate(builder: &Builder, value: Value, point: &[(Value, f64)], depth: usize) -> Option<f64> {
    let given = point.iter().find(|(variable, _)| *variable == value).map(|&(_, at)| at);
    given.or_else(|| builder.single(value).map(|number| number.float())).or_else(|| {
        let (op, [a, b]) = step(builder, value).filter(|_| depth > 0)?;
        let (a, b) =
            (evaluate(builder, a, point, depth - 1)?, evaluate(builder, b, point, depth - 1)?);
        op.apply(a.into(), b.into()).ok().map(|result| result.float())
    })
}
