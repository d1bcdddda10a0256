//! Keeps values narrow from one step to the next: in bfloat16, or as the bytes of their grid.
//!
//! In the graph they are floats. A step that can write them narrow does so if all that read them are
//! likely to take that. Where that guess is wrong, one more step widens them.

use odla_kernels::{Form, Grid, Precision, Recode};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::builder::CpuBuilder;
use super::elementwise::activation;
use super::pack::{WEIGHTS, packed};
use super::{Chooser, Lowered, Lowering};
use crate::backend::cpu::kernels::{Epilogue, PackedConv, PackedMatMul, Staged};
use crate::error::Result;
use crate::graph::primitive::Binary;
use crate::graph::{Graph, Node, Op, Value};
use crate::passes::source;
use crate::plan::View;
use crate::tensor::DType;

/// The nodes that only move elements, which a narrow value may pass on its way to a product.
const MAX_MOVES: usize = 4;

/// The nodes that read each value, if a step's form or layout may depend on them.
pub type Readers<'a> = FxHashMap<Value, SmallVec<[&'a Node; 2]>>;

pub fn find_readers<'a>(graph: &Graph, nodes: &[&'a Node], chooser: Chooser) -> Readers<'a> {
    let mut readers = Readers::default();
    let depends = |node: &&Node| match &node.op {
        Op::Conv(conv) => {
            conv.groups > 1 && matches!(source(graph, node.inputs[0]), Some((Op::Transpose(_), _)))
        }
        other => matches!(other, Op::IntegerMatMul(_)),
    };
    if has_bfloats(chooser) || nodes.iter().any(depends) {
        for &node in nodes {
            node.inputs.iter().for_each(|&value| readers.entry(value).or_default().push(node));
        }
    }
    readers
}

fn has_bfloats(chooser: Chooser) -> bool {
    chooser.precision() == Precision::BF16 && chooser.cpu.isa.gain(Precision::BF16) > 1
}

/// The type of a buffer that holds this form.
pub fn dtype_of(form: Form) -> DType {
    match form {
        Form::Floats => DType::F32,
        Form::Bfloats => DType::BF16,
        Form::Bytes(_) => DType::U8,
    }
}

/// Adds a step that copies some values to a view in another form, whose rows may have a gap.
fn recode(
    builder: &mut CpuBuilder,
    (x, input): (View, Form),
    (to, output): (&View, Form),
    gap: usize,
) {
    let (x, columns) = (builder.dense(x), to.shape.last().copied().filter(|_| gap > 0));
    let columns = columns.unwrap_or(to.len());
    let (kernel, epilogue) = (
        Recode { rows: x.len() / columns, columns, gap },
        Epilogue { output, ..Epilogue::default() },
    );
    builder.step(Staged { isa: builder.isa, kernel, input, epilogue }, [&x], &[to]);
}

/// A dense copy of some values in another form.
pub fn recoded(builder: &mut CpuBuilder, x: (View, Form), form: Form) -> View {
    let copy = builder.allocate(dtype_of(form), &x.0.shape);
    recode(builder, x, (&copy, form), 0);
    copy
}

impl<'a> Lowering<'a> {
    /// All the readers of a value, unless it is an output.
    pub(super) fn all_readers(&self, value: Value) -> Option<&[&'a Node]> {
        let nodes = self.reading.get(&value)?;
        (nodes.len() == self.readers[value.index()] as usize).then_some(nodes)
    }

    /// The grid of a value, if its step snaps to one.
    pub(super) fn grid_of(&self, value: Value) -> Option<Grid> {
        match self.pending(value)? {
            Lowered::Requantized(own) => Some(own.grid()),
            Lowered::Product(product) => product.grid(),
            Lowered::Narrow(_, Form::Bytes(grid)) => Some(*grid),
            _ => None,
        }
    }

    /// The operand of `node`, if that snaps it to a grid which it is on already.
    pub(super) fn already_snapped(&mut self, node: &Node) -> Option<Lowered> {
        let (&Op::Unary(op), &[x]) = (&node.op, &node.inputs[..]) else { return None };
        self.grid_of(x)?.is_kept_by(activation(op)?).then_some(())?;
        match self.pending(x)? {
            Lowered::Narrow(view, form) => Some(Lowered::Narrow(view.clone(), *form)),
            Lowered::Product(_) => self.take(x),
            _ => None,
        }
    }

    /// The narrow form that a value has, or that its step should give it.
    fn narrow_form(&self, value: Value) -> Option<Form> {
        match self.pending(value)? {
            Lowered::Narrow(_, form) => Some(*form),
            Lowered::Requantized(own) => self.read_form(value, Some(own.grid()), MAX_MOVES),
            Lowered::Tabulated(own) => self.read_form(value, Some(own.grid?), MAX_MOVES),
            Lowered::Product(product) if product.is_staged() => {
                self.read_form(value, product.grid(), MAX_MOVES)
            }
            _ => None,
        }
    }

    /// A value in that form, if it `suits`. This adds its step, if that is still pending.
    pub(super) fn narrowed(
        &mut self,
        value: Value,
        suits: impl Fn(Form) -> bool,
    ) -> Option<(View, Form)> {
        let form = self.narrow_form(value).filter(|&form| suits(form))?;
        let reader = std::mem::take(&mut self.builder.sources);
        let view = match self.take(value)? {
            Lowered::Tabulated(own) if let Form::Bytes(grid) = form => {
                own.emit_on(&mut self.builder, grid)
            }
            Lowered::Requantized(own) => own.emit(&mut self.builder, form),
            Lowered::Product(product) => product.emit(&mut self.builder, form),
            Lowered::Narrow(view, _) => view,
            _ => unreachable!("only those have a narrow form"),
        };
        self.builder.sources = reader;
        self.set(value, Lowered::Narrow(view.clone(), form));
        Some((view, form))
    }

    /// Like [`Self::view_that`], in floats or in a form that the reader `takes`.
    pub(super) fn stored_that(
        &mut self,
        value: Value,
        takes: impl Fn(Form) -> bool,
        suits: impl Fn(&View) -> bool,
    ) -> Result<(View, Form)> {
        Ok(match self.narrowed(value, takes) {
            Some((view, form)) => {
                (if suits(&view) { view } else { self.builder.copied(&view) }, form)
            }
            None => (self.view_that(value, suits)?, Form::Floats),
        })
    }

    /// The same, for a dense view.
    pub(super) fn stored(
        &mut self,
        value: Value,
        takes: impl Fn(Form) -> bool,
    ) -> Result<(View, Form)> {
        self.stored_that(value, takes, View::is_dense)
    }

    /// The narrow form in which all its readers take a value: the bytes of its grid, if it has one.
    fn read_form(&self, value: Value, grid: Option<Grid>, moves: usize) -> Option<Form> {
        let form = grid.map(Form::Bytes).or(has_bfloats(self.chooser).then_some(Form::Bfloats))?;
        self.is_read_as(value, form, moves).then_some(form)
    }

    fn is_read_as(&self, value: Value, form: Form, moves: usize) -> bool {
        let is_bytes = form != Form::Bfloats;
        let takes = |node: &&Node| match &node.op {
            Op::Reshape(_) | Op::Slice(_) => {
                moves > 0 && self.is_read_as(node.outputs[0], form, moves - 1)
            }
            Op::Concat(_) => moves > 0 && self.joined_form(node, moves - 1).is_some(),
            _ if is_bytes && self.is_function_of(node, value) => true,
            Op::Binary(Binary::Add) if is_bytes => self.snapping_after(node).is_some(),
            Op::Binary(Binary::Add) => {
                node.inputs.iter().any(|&x| x != value && self.is_staged_sum(x))
            }
            _ if node.inputs[0] != value => false,
            Op::IntegerMatMul(_) | Op::Patches(_) => is_bytes,
            Op::Pool(pool) => pool.taps.len() <= 2,
            _ => self.product_takes(node, form),
        };
        self.all_readers(value).is_some_and(|nodes| nodes.iter().all(takes))
    }

    /// Whether `node` is a product with packed weights that takes an input of this form.
    fn product_takes(&self, node: &Node, form: Form) -> bool {
        let Some(weights) = node.inputs.get(WEIGHTS).map(|&weights| &self.graph[weights]) else {
            return false;
        };
        packed::<PackedConv>(weights).is_some_and(|own| own.takes(form))
            || packed::<PackedMatMul>(weights).is_some_and(|own| own.matrix().takes(form))
    }

    /// Whether a value is such a product, perhaps with its bias, and so can take a narrow residual.
    fn is_staged_sum(&self, value: Value) -> bool {
        let is_product =
            |x| self.graph.producer(x).is_some_and(|node| self.product_takes(node, Form::Bfloats));
        match self.graph.producer(value) {
            Some(node) if matches!(node.op, Op::Binary(Binary::Add)) => {
                node.inputs.iter().copied().any(is_product)
            }
            _ => is_product(value),
        }
    }

    /// The narrow form for a concatenation of channels: that of the grid which it is snapped to next.
    fn joined_form(&self, node: &Node, moves: usize) -> Option<Form> {
        let (Op::Concat(concat), result) = (&node.op, node.outputs[0]) else { return None };
        if concat.axis + 1 != self.graph[result].rank() {
            return None;
        }
        match self.all_readers(result)? {
            &[next] if let Some((grid, 1)) = self.snapping(next) => {
                self.read_form(next.outputs[0], Some(grid), moves)
            }
            _ => self.read_form(result, None, moves),
        }
    }

    /// Such a concatenation, if its parts are narrow.
    pub(super) fn narrow_concat(&mut self, node: &Node) -> Result<Option<Lowered>> {
        let are_narrow = node.inputs.iter().all(|&part| self.narrow_form(part).is_some());
        let Some(form) = self.joined_form(node, MAX_MOVES).filter(|_| are_narrow) else {
            return Ok(None);
        };
        let shape = self.result_shape(node)?;
        let (whole, axis) = (self.builder.allocate(dtype_of(form), &shape), shape.len() - 1);
        let sizes = node.inputs.iter().map(|&part| Ok(self.graph[part].shape()?[axis]));
        let sizes = sizes.collect::<Result<Vec<_>>>()?;
        for (&part, place) in node.inputs.iter().zip(whole.split(axis, sizes)) {
            let gap = shape[axis] - place.shape[axis];
            if self.narrow_form(part) != Some(form)
                || !self.write_columns(part, (&place, form), gap)
            {
                let part = self.stored(part, |_| true)?;
                recode(&mut self.builder, part, (&place, form), gap);
            }
        }
        Ok(Some(Lowered::Narrow(whole, form)))
    }
}
