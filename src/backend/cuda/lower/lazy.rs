//! Values that may not have been computed yet.

use std::ops::Range;

use super::{Lowering, Size};
use crate::backend::cuda::code::{Code, Expr, Kind};
use crate::error::Result;
use crate::graph::primitive::Transpose;
use crate::plan::{Sources, View};
use crate::tensor::{DType, Shape};

/// An expression of up to this many terms is computed again for each element that repeats it.
const CHEAP_TERMS: usize = 4;

/// A kernel that only lacks its `Target`.
#[derive(Clone)]
pub struct Producer {
    pub code: Code,
    /// The columns of its results, and how many of them a thread has at once.
    pub columns: [usize; 2],
}

/// An expression with a shape.
#[derive(Clone)]
pub struct Lazy {
    pub expr: Expr,
    pub shape: Shape,
    /// A bit for each axis whose size may be another in the next run.
    pub open: u32,
    /// The kernel whose own results the expression has.
    pub producer: Option<Box<Producer>>,
    /// The nodes whose work is in it.
    pub sources: Sources,
}

impl Lazy {
    pub fn new(expr: Expr, shape: &[usize]) -> Self {
        Self { expr, shape: shape.into(), open: 0, producer: None, sources: Sources::new() }
    }

    /// The elements of a view, as values of type `dtype`.
    pub fn of(view: &View, dtype: DType) -> Self {
        Self::new(Expr::load(view, dtype), &view.shape)
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn size(&self, axes: Range<usize>) -> Size {
        Size::along(&self.shape, self.open, axes)
    }

    /// Where its elements are, if they need no computing.
    pub fn as_view(&self) -> Option<View> {
        if let Kind::Load(view) = &*self.expr.kind { view.reshape(&self.shape) } else { None }
    }

    /// The same elements, in a shape of these sizes.
    pub fn reshaped(self, sizes: &[Size]) -> Self {
        let open = sizes.iter().rev().fold(0, |bits, size| 2 * bits + u32::from(size.is_open()));
        Self { shape: sizes.iter().map(|size| size.count).collect(), open, ..self }
    }

    /// The same, with what `change` makes of its expression.
    pub fn map(self, change: impl FnOnce(Expr) -> Expr) -> Self {
        Self { expr: change(self.expr), ..self }
    }
}

impl Lowering<'_> {
    /// The results of a kernel, which are of type `dtype`.
    pub(super) fn produced(
        &self,
        producer: Producer,
        (dtype, is_narrow): (DType, bool),
        shape: &[usize],
    ) -> Lazy {
        let own = self.lazy(Expr::new(Kind::Own { is_narrow }, dtype, []), shape);
        Lazy { producer: Some(producer.into()), ..own }
    }

    /// A dense copy of a value, in the type `dtype`.
    pub(super) fn copy(&mut self, lazy: Lazy, dtype: DType) -> Result<View> {
        let target = self.builder.allocate(dtype, &lazy.shape);
        self.write(lazy, &target).map(|()| target)
    }

    /// The same value, once it has been stored in the type `dtype`.
    pub(super) fn stored_as(&mut self, lazy: Lazy, dtype: DType) -> Result<Lazy> {
        let (own, open) = (lazy.expr.dtype, lazy.open);
        Ok(Lazy { open, ..Lazy::of(&self.copy(lazy, dtype)?, own) })
    }

    /// The same value, which is a view.
    pub(super) fn stored(&mut self, lazy: Lazy) -> Result<Lazy> {
        let dtype = self.storage(&lazy, false);
        if lazy.as_view().is_some() { Ok(lazy) } else { self.stored_as(lazy, dtype) }
    }

    pub(super) fn view(&mut self, lazy: Lazy) -> Result<View> {
        Ok(self.stored(lazy)?.as_view().expect("a stored value is a view"))
    }

    /// The same value, which any kernel can compute on its way in.
    pub(super) fn readable(&mut self, lazy: Lazy) -> Result<Lazy> {
        if lazy.producer.is_some() { self.stored(lazy) } else { Ok(lazy) }
    }

    /// The value of this shape whose views are what `change` makes of those of `lazy`.
    pub(super) fn rearranged(
        &mut self,
        lazy: Lazy,
        shape: &[usize],
        change: impl Fn(&View) -> View,
    ) -> Result<Lazy> {
        let lazy = self.readable(lazy)?;
        match lazy.expr.with_views(&|view| Some(change(&view.reshape(&lazy.shape)?))) {
            Some(expr) => Ok(Lazy { expr, shape: shape.into(), ..lazy }),
            None => self.stored(lazy).and_then(|lazy| self.rearranged(lazy, shape, change)),
        }
    }

    pub(super) fn transposed(&mut self, lazy: Lazy, by: &Transpose) -> Result<Lazy> {
        let sizes: Vec<_> = by.order.iter().map(|&axis| lazy.size(axis..axis + 1)).collect();
        if by.order.iter().filter(|&&axis| lazy.shape[axis] != 1).is_sorted() {
            return Ok(lazy.reshaped(&sizes));
        }
        let shape: Shape = by.permute(&lazy.shape);
        Ok(self.rearranged(lazy, &shape, |view| view.transpose(by))?.reshaped(&sizes))
    }

    pub(super) fn broadcast(&mut self, mut lazy: Lazy, shape: &[usize]) -> Result<Lazy> {
        lazy.open = lazy.open.unbounded_shl((shape.len() - lazy.rank()) as u32);
        if lazy.len() == shape.iter().product::<usize>() {
            return Ok(Lazy { shape: shape.into(), ..lazy });
        }
        if lazy.expr.terms().len() > CHEAP_TERMS {
            lazy = self.stored(lazy)?;
        }
        self.rearranged(lazy, shape, |view| view.broadcast(shape))
    }

    /// The expression of a value that the step in the making computes on its way in.
    pub(super) fn absorb(&mut self, lazy: Lazy) -> Result<Expr> {
        let Lazy { expr, sources, .. } = self.readable(lazy)?;
        self.builder.sources.extend(sources);
        Ok(expr)
    }
}
