//! Elementwise expressions, which kernels compute on their way in or out.
//!
//! An expression has a value at each row-major position. So all its views have equally many
//! elements, and each may have any shape: a reshape changes nothing.

use std::rc::Rc;
use std::sync::Arc;

use crate::backend::cuda::driver::Allocation;
use crate::graph::Node;
use crate::graph::primitive::{Binary, Unary};
use crate::plan::View;
use crate::tensor::{DType, Scalar};

#[derive(Clone, Debug)]
pub enum Kind {
    /// What the kernel itself has computed, which may be stored in 16 bits if it `is_narrow`.
    Own {
        is_narrow: bool,
    },
    /// The elements of a view, which may be stored in a narrower type.
    Load(View),
    /// The same for a view of memory that is no buffer of the plan.
    LoadFrom(View, Arc<Allocation>),
    Number(Scalar),
    /// The position of each element of a view in its buffer.
    Position(View),
    /// `(position, index)`: the position of that index along an axis, or -1 if it is out of range.
    Advance {
        size: usize,
        stride: isize,
    },
    /// `(position)`: the element there, of a buffer that is only read within this view.
    LoadAt(View),
    Unary(Unary),
    Binary(Binary),
    Select,
    Cast,
}

/// The id of a node. Without one, that of the step.
pub type Source = Option<Arc<str>>;

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: Rc<Kind>,
    /// The type of its values in the graph.
    pub dtype: DType,
    pub operands: Vec<Expr>,
    /// Who is to blame if it fails.
    pub source: Source,
}

impl Expr {
    pub fn new(kind: Kind, dtype: DType, operands: impl IntoIterator<Item = Self>) -> Self {
        Self { kind: kind.into(), dtype, operands: operands.into_iter().collect(), source: None }
    }

    pub fn load(view: &View, dtype: DType) -> Self {
        Self::new(Kind::Load(view.clone()), dtype, [])
    }

    pub fn number(number: impl Into<Scalar>, dtype: DType) -> Self {
        Self::new(Kind::Number(dtype.round(number.into())), dtype, [])
    }

    /// The result is of the first operand's type.
    pub fn binary(self, op: Binary, other: Self) -> Self {
        Self::new(Kind::Binary(op), self.dtype, [self, other])
    }

    /// The same, as the work of a node.
    pub fn of_node(self, node: &Node) -> Self {
        Self { source: Some(node.source.clone()), ..self }
    }

    pub fn cast(self, to: DType) -> Self {
        if self.dtype == to { self } else { Self::new(Kind::Cast, to, [self]) }
    }

    /// Itself and all its parts.
    pub fn terms(&self) -> Vec<&Self> {
        let mut terms = vec![self];
        for at in 0.. {
            let Some(term) = terms.get(at) else { break };
            terms.extend(&term.operands);
        }
        terms
    }

    /// The views whose positions are its own.
    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.terms().into_iter().filter_map(|term| match &*term.kind {
            Kind::Load(view) | Kind::LoadFrom(view, _) | Kind::Position(view) => Some(view),
            _ => None,
        })
    }

    /// The same, with what `change` makes of each of those views, unless it fails for one.
    pub fn with_views(&self, change: &impl Fn(&View) -> Option<View>) -> Option<Self> {
        let kind = match &*self.kind {
            Kind::Load(view) => Kind::Load(change(view)?).into(),
            Kind::LoadFrom(view, memory) => Kind::LoadFrom(change(view)?, memory.clone()).into(),
            Kind::Position(view) => Kind::Position(change(view)?).into(),
            _ => self.kind.clone(),
        };
        let operands = self.operands.iter().map(|operand| operand.with_views(change));
        let (operands, source) = (operands.collect::<Option<_>>()?, self.source.clone());
        Some(Self { kind, dtype: self.dtype, operands, source })
    }

    /// Whether it follows from something that has been rounded to 16 bits.
    pub fn is_narrow(&self) -> bool {
        self.terms().iter().any(|term| match &*term.kind {
            Kind::Own { is_narrow } => *is_narrow,
            Kind::Load(view) | Kind::LoadAt(view) => view.dtype != term.dtype,
            _ => false,
        })
    }

    /// What it does besides loading, for the name of a step.
    pub fn operations(&self, names: &mut Vec<String>) {
        self.operands.iter().for_each(|operand| operand.operations(names));
        let name: &str = match &*self.kind {
            Kind::Unary(op) => op.into(),
            Kind::Binary(op) => op.into(),
            Kind::LoadAt(_) => "gather",
            Kind::Select => "select",
            Kind::Cast => "cast",
            _ => return,
        };
        names.push(name.to_lowercase());
    }
}
