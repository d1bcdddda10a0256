//! Elementwise formulas, written as such: `builder.compute(g * (1.0 - y * y), y)`.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::Builder;
use crate::error::Result;
use crate::graph::primitive::{Binary, Select, Unary};
use crate::graph::{Op, Value, Values};

/// A formula whose nodes have not been added.
#[derive(Clone)]
pub enum Term {
    /// A value of the graph.
    Value(Value),
    /// A number, which has no element type yet.
    Number(f64),
    /// A primitive and its operands.
    Apply(Box<Op>, Vec<Term>),
}

impl Builder {
    /// Adds the nodes of a formula. Its numbers take the element type of `like`.
    pub(super) fn compute(&mut self, term: impl Into<Term>, like: Value) -> Result<Value> {
        match term.into() {
            Term::Value(value) => Ok(value),
            Term::Number(number) => self.scalar_like(like, number),
            Term::Apply(op, terms) => {
                let operands = terms.into_iter().map(|term| self.compute(term, like));
                let operands = operands.collect::<Result<Values>>()?;
                self.apply(*op, &operands)
            }
        }
    }
}

pub fn unary(op: Unary, x: impl Into<Term>) -> Term {
    Term::Apply(Box::new(op.into()), vec![x.into()])
}

pub fn binary(op: Binary, a: impl Into<Term>, b: impl Into<Term>) -> Term {
    Term::Apply(Box::new(op.into()), vec![a.into(), b.into()])
}

pub fn less(a: impl Into<Term>, b: impl Into<Term>) -> Term {
    binary(Binary::Less, a, b)
}

pub fn equal(a: impl Into<Term>, b: impl Into<Term>) -> Term {
    binary(Binary::Equal, a, b)
}

pub fn select(condition: impl Into<Term>, a: impl Into<Term>, b: impl Into<Term>) -> Term {
    Term::Apply(Box::new(Select.into()), vec![condition.into(), a.into(), b.into()])
}

impl From<Value> for Term {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<f64> for Term {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

macro_rules! arithmetic {
    ($($operand:ty),+) => {$(
        arithmetic!($operand: Add add, Sub sub, Mul mul, Div div);

        impl Neg for $operand {
            type Output = Term;

            fn neg(self) -> Term {
                unary(Unary::Neg, self)
            }
        }
    )+};
    ($operand:ty: $($op:ident $method:ident),+) => {$(
        impl<T: Into<Term>> $op<T> for $operand {
            type Output = Term;

            fn $method(self, other: T) -> Term {
                binary(Binary::$op, self, other)
            }
        }

        impl $op<$operand> for f64 {
            type Output = Term;

            fn $method(self, other: $operand) -> Term {
                binary(Binary::$op, self, other)
            }
        }
    )+};
}

arithmetic!(Value, Term);
