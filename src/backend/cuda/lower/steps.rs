//! Makes steps of kernels.

use std::mem;
use std::sync::Arc;

use super::lazy::Producer;
use super::{Lazy, Lowering, check_size};
use crate::backend::cuda::code::{Code, Expr, Field, Template, innermost_run};
use crate::backend::cuda::work::{Argument, Call, Callee, Summary, Work};
use crate::error::Result;
use crate::plan::View;
use crate::tensor::DType;

/// With fewer elements, a thread for each is the quickest.
const VECTOR_ELEMENTS: usize = 4096;

/// The most columns that a thread should take of an expression: 16 bytes of floats.
pub fn widest(expr: &Expr) -> usize {
    if expr.is_narrow() { 8 } else { 4 }
}

impl Lowering<'_> {
    /// Adds a step that writes a value to a view of equally many elements.
    pub(super) fn write(&mut self, lazy: Lazy, target: &View) -> Result<()> {
        if target.len() == 0 {
            return Ok(());
        }
        let Lazy { expr, producer, sources, .. } = lazy;
        let code = match producer {
            Some(producer) => {
                let Producer { mut code, columns } = *producer;
                code.stage("Target", &expr, columns, Some((target, columns[0])));
                code
            }
            None => self.map(&expr, target, None),
        };
        let own = (!sources.is_empty()).then(|| mem::replace(&mut self.builder.sources, sources));
        self.step(vec![with_operations(code, &expr)])?;
        self.builder.sources = own.unwrap_or_else(|| mem::take(&mut self.builder.sources));
        Ok(())
    }

    /// The kernel that computes `expr` into `target`. If the rows of that are padded with zeros,
    /// `expr` has only so many `columns`.
    pub(super) fn map(&self, expr: &Expr, target: &View, columns: Option<usize>) -> Code {
        let runs = expr.views().chain([target]).map(|view| innermost_run(view).0);
        let [columns, padded] = match columns {
            Some(columns) => [columns, target.shape[target.shape.len() - 1]],
            None => [runs.min().unwrap_or(1); 2],
        };
        let mut widths = [widest(expr), 4].into_iter().filter(|_| target.len() >= VECTOR_ELEMENTS);
        let width = widths.find(|&width| columns % width + padded % width == 0).unwrap_or(1);
        let mut code = self.code(Template::Map, if columns < padded { "pad" } else { "" });
        code.sizes(&[("ROWS", target.len() / padded), ("COLUMNS", columns), ("PADDED", padded)]);
        code.stage("Target", expr, [columns, width], Some((target, padded)));
        code.launch_threads(target.len() / width);
        code
    }

    /// A view of a value in the type `dtype`, with dense rows that start at multiples of `unit`
    /// elements. Zeros pad the last axis to such a multiple.
    pub(super) fn aligned_rows(&mut self, lazy: Lazy, dtype: DType, unit: usize) -> Result<View> {
        let (last, columns) = (lazy.rank() - 1, lazy.shape[lazy.rank() - 1]);
        let is_aligned = |view: &View| {
            let mut starts = view.steps().into_iter().take(last).chain([view.offset]);
            view.dtype == dtype
                && view.strides[last] == 1
                && starts.all(|own| own.is_multiple_of(unit))
        };
        if columns.is_multiple_of(unit) {
            return lazy.as_view().filter(is_aligned).map_or_else(|| self.copy(lazy, dtype), Ok);
        }
        let (mut shape, padded) = (lazy.shape.clone(), columns.next_multiple_of(unit));
        shape[last] = padded;
        check_size(&shape)?;
        let (whole, own) = (self.builder.allocate(dtype, &shape), self.builder.sources.clone());
        let expr = self.absorb(lazy)?;
        let code = self.map(&expr, &whole, Some(columns));
        self.step(vec![with_operations(code, &expr)])?;
        self.builder.sources = own;
        Ok(whole)
    }

    /// Adds a step that launches some kernels in turn. The first names it.
    pub(super) fn step(&mut self, kernels: Vec<Code>) -> Result<()> {
        let summary = kernels[0].summary.clone();
        let scratch = kernels.iter().map(|code| code.scratch).max().unwrap_or(0);
        let calls = kernels.into_iter().map(|code| (self.callee(&code), code.fields)).collect();
        self.add_work(summary, scratch, calls)
    }

    pub(super) fn callee(&mut self, code: &Code) -> Callee {
        let program =
            self.cuda.binaries.program(&code.source(), code.geometry.shared, &mut self.wanted);
        Callee::Kernel(program, code.geometry)
    }

    /// Adds a step. Its operands and results are the views that the calls' fields name.
    pub(super) fn add_work(
        &mut self,
        summary: Summary,
        scratch: usize,
        calls: Vec<(Callee, Vec<Field>)>,
    ) -> Result<()> {
        let (mut inputs, mut outputs) = (Vec::<View>::new(), Vec::<View>::new());
        let find = |views: &mut Vec<View>, view: View, position: usize| {
            let offset =
                (position as isize - view.extent().start as isize) * view.dtype.size() as isize;
            let known = views.iter().position(|own| *own == view);
            (known.unwrap_or_else(|| (views.len(), views.push(view)).0), offset)
        };
        let mut argument = |field: Field| match field {
            Field::Ready(argument) => Ok(argument),
            Field::Written(view, position) => {
                let (index, offset) = find(&mut outputs, view, position);
                Ok(Argument::Output(index, offset))
            }
            Field::Read(view, position) => {
                let (constant, size) = (self.builder.constant_behind(&view), view.dtype.size());
                let (index, offset) = find(&mut inputs, view, position);
                let Some(tensor) = constant else { return Ok(Argument::Input(index, offset)) };
                Ok(Argument::Constant(self.cuda.weights.plain(tensor)?, position * size))
            }
        };
        let call = |(callee, fields): (Callee, Vec<Field>)| {
            Ok(Call {
                callee,
                arguments: fields.into_iter().map(&mut argument).collect::<Result<_>>()?,
            })
        };
        let work =
            Work { summary, scratch, calls: calls.into_iter().map(call).collect::<Result<_>>()? };
        self.builder.add_step(Arc::new(work), &inputs, &Vec::from_iter(&outputs));
        Ok(())
    }
}

/// Adds the operations of an expression to the name of a kernel.
pub fn with_operations(mut code: Code, expr: &Expr) -> Code {
    let name = &mut code.summary.name;
    let mut names = Vec::from_iter((!name.is_empty()).then(|| mem::take(name)));
    expr.operations(&mut names);
    *name = if names.is_empty() { "copy".into() } else { names.join(" + ") };
    code
}
