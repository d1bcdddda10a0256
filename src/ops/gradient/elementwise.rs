//! Gradients of the functions of one, two and three elements.
//!
//! A rule reads the result rather than the operand where it can, so that an activation may still
//! join the product before it. Choices select and do not multiply, so an infinite gradient does
//! not turn into NaN where it is not taken.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI};

use super::views::sum_to;
use super::{Site, no_gradient};
use crate::error::Result;
use crate::graph::Value;
use crate::graph::primitive::{Binary, Unary};
use crate::ops::Builder;
use crate::ops::term::{Term, binary, equal, less, select, unary};

pub fn of_unary(b: &mut Builder, op: Unary, Site { x, y, g, .. }: Site) -> Result<Option<Value>> {
    use Unary::*;
    let term = match op {
        Sign | Floor | Ceil | Round | Snap { .. } | Not | IsNan => return Ok(None),
        Abs => select(less(x, 0.0), -g, select(less(0.0, x), g, 0.0)),
        Neg => -g,
        Exp => g * y,
        Log => g / x,
        // Without a gradient to pass on, the root of 0 gives 0 and not NaN.
        Sqrt => g / select(equal(y + unary(Abs, g), 0.0), 1.0, y) * 0.5,
        Rsqrt => g * y / x * -0.5,
        Reciprocal => -g * y * y,
        Erf => g * unary(Exp, -x * x) * FRAC_2_SQRT_PI,
        Sin => g * unary(Cos, x),
        Cos => -g * unary(Sin, x),
        Tan => g * (1.0 + y * y),
        Asin => g * unary(Rsqrt, 1.0 - x * x),
        Acos => -g * unary(Rsqrt, 1.0 - x * x),
        Atan => g / (1.0 + x * x),
        Sinh => g * unary(Cosh, x),
        Cosh => g * unary(Sinh, x),
        Tanh => g * (1.0 - y * y),
        Asinh => g * unary(Rsqrt, x * x + 1.0),
        Acosh => g * unary(Rsqrt, x * x - 1.0),
        Atanh => g / (1.0 - x * x),
        Sigmoid => g * y * (1.0 - y),
        Softplus => g * unary(Sigmoid, x),
        Softsign => g / (1.0 + unary(Abs, x)) / (1.0 + unary(Abs, x)),
        Gelu => {
            let density = unary(Exp, x * x * -0.5) * (0.5 * FRAC_2_PI.sqrt());
            g * (0.5 + unary(Erf, x * FRAC_1_SQRT_2) * 0.5 + x * density)
        }
        GeluTanh => {
            let (factor, cubic) = (2.0 * FRAC_2_PI.sqrt(), 0.044_715);
            let gate = unary(Sigmoid, (x + x * x * x * cubic) * factor);
            let slope = (1.0 + x * x * (3.0 * cubic)) * factor;
            g * gate.clone() * (1.0 + x * (1.0 - gate) * slope)
        }
        Silu => g * (y + unary(Sigmoid, x) * (1.0 - y)),
        HardSwish => select(less(-3.0, x), select(less(x, 3.0), g * (x / 3.0 + 0.5), g), 0.0),
        HardSigmoid { alpha, .. } => between(y, [0.0, 1.0], g * f64::from(alpha)),
        LeakyRelu { alpha } => select(less(0.0, x), g, g * f64::from(alpha)),
        Elu { alpha } => select(less(0.0, x), g, g * (y + f64::from(alpha))),
        Clamp { low, high } => between(y, [low, high].map(f64::from), g.into()),
    };
    b.compute(term, g).map(Some)
}

/// `term` where `y` lies strictly between two bounds, and 0 elsewhere.
fn between(y: Value, [low, high]: [f64; 2], mut term: Term) -> Term {
    if low > f64::NEG_INFINITY {
        term = select(less(low, y), term, 0.0);
    }
    if high < f64::INFINITY {
        term = select(less(y, high), term, 0.0);
    }
    term
}

pub fn of_binary(b: &mut Builder, op: Binary, s: Site) -> Result<Value> {
    use Binary::*;
    let Site { x, y, g, .. } = s;
    let other = b.cast(s.inputs[1 - s.operand], b[g].dtype)?;
    let term = match (op, s.operand) {
        (Sub, 1) => {
            // Negating the sum is less work than summing the negatives.
            let sum = sum_to(b, g, x)?;
            return b.compute(-sum, g);
        }
        (Add | Sub, _) | (Rem | Mod, 0) => g.into(),
        (Mul, _) => g * other,
        (Div, 0) => g / other,
        (Div, _) => -g * y / x,
        (Rem | Mod, _) => g * unary(Unary::Round, (y - other) / x),
        (Pow, 0) => select(equal(other, 0.0), 0.0, g * other * binary(Pow, x, other - 1.0)),
        (Pow, _) => select(equal(other, 0.0), 0.0, g * y * unary(Unary::Log, other)),
        (Max, _) => select(less(x, other), 0.0, select(less(other, x), g, g * 0.5)),
        (Min, _) => select(less(other, x), 0.0, select(less(x, other), g, g * 0.5)),
        (PRelu, 0) => select(less(0.0, x), g, g * other),
        (PRelu, _) => select(less(other, 0.0), g * other, 0.0),
        _ => return Err(no_gradient(&format!("{op:?}"))),
    };
    let spread = b.compute(term, g)?;
    let sum = sum_to(b, spread, x)?;
    b.cast(sum, b[x].dtype)
}

pub fn of_select(b: &mut Builder, Site { inputs, operand, x, g, .. }: Site) -> Result<Value> {
    let term = if operand == 1 { select(inputs[0], g, 0.0) } else { select(inputs[0], 0.0, g) };
    let spread = b.compute(term, g)?;
    sum_to(b, spread, x)
}
