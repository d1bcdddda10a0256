//! A matrix product or a convolution, with the nodes after it that its step takes in.

use odla_kernels::{Activation, Form, Grid};

use super::builder::CpuBuilder;
use super::elementwise::activation;
use super::narrow::dtype_of;
use super::{Lowered, Lowering};
use crate::backend::cpu::Kernel;
use crate::backend::cpu::kernels::{Conv, Epilogue, IntegerMatMul, PackedConv};
use crate::error::Result;
use crate::graph::primitive::Binary;
use crate::graph::{Node, Op, Value};
use crate::plan::View;
use crate::tensor::Shape;

/// Adds the step, given its epilogue, all its operands, its result and the gap after each row of that.
type Emit = Box<dyn FnOnce(&mut CpuBuilder, Epilogue, &[View], &View, usize)>;

/// A product whose step has not been added.
pub struct Product {
    emit: Emit,
    shape: Shape,
    operands: Vec<View>,
    bias: Option<View>,
    residual: Option<(View, Form)>,
    activation: Activation,
    /// Its kernel without an epilogue, if it is a convolution that the next one might take in.
    conv: Option<Conv>,
    /// Likewise, if it is a product of bytes, which might requantise its result.
    integers: Option<IntegerMatMul>,
    /// Whether its kernel can leave gaps between the rows of its result.
    leaves_gaps: bool,
    /// Whether its sums can pass through scratch, so that its residual and its result can be narrow.
    is_staged: bool,
}

impl Product {
    /// A product of `operands` with a dense result, whose last axis has the columns.
    pub fn new<K: Kernel + 'static>(
        shape: Shape,
        operands: Vec<View>,
        kernel: impl FnOnce(Epilogue) -> K + 'static,
    ) -> Self {
        Self {
            leaves_gaps: false,
            ..Self::with_gaps(shape, operands, |epilogue, _| kernel(epilogue))
        }
    }

    /// Like [`Product::new`], for a kernel that is also told how many elements to skip after each row.
    pub fn with_gaps<K: Kernel + 'static>(
        shape: Shape,
        operands: Vec<View>,
        kernel: impl FnOnce(Epilogue, usize) -> K + 'static,
    ) -> Self {
        let emit: Emit = Box::new(|builder, epilogue, operands, result, gap| {
            builder.step(kernel(epilogue, gap), operands, &[result]);
        });
        let (bias, residual, activation, conv, integers) = Default::default();
        Self {
            emit,
            shape,
            operands,
            bias,
            residual,
            activation,
            conv,
            integers,
            leaves_gaps: true,
            is_staged: false,
        }
    }

    pub fn of_conv(self, conv: Conv) -> Self {
        Self { conv: Some(conv), ..self }
    }

    pub fn of_integers(self, kernel: IntegerMatMul) -> Self {
        Self { integers: Some(kernel), ..self }
    }

    pub fn staged_if(self, is_staged: bool) -> Self {
        Self { is_staged, ..self }
    }

    pub fn is_staged(&self) -> bool {
        self.is_staged
    }

    /// The grid that it snaps its results to, if it does.
    pub fn grid(&self) -> Option<Grid> {
        Grid::of(self.activation)
    }

    /// Its kernel, if the step of a convolution with `next` can compute this.
    pub fn as_expansion(&self, next: &PackedConv) -> Option<Conv> {
        let fits = |conv: &Conv| self.residual.is_none() && conv.weights.can_expand(next);
        self.conv
            .clone()
            .filter(fits)
            .map(|conv| Conv { epilogue: self.epilogue(Form::Floats), ..conv })
    }

    fn epilogue(&self, output: Form) -> Epilogue {
        let residual = self.residual.as_ref().map(|(_, form)| *form);
        Epilogue { bias: self.bias.is_some(), residual, activation: self.activation, output }
    }

    /// The operands of its step.
    pub fn operands(&self) -> Vec<View> {
        let residual = self.residual.as_ref().map(|(view, _)| view);
        self.operands.iter().chain(&self.bias).chain(residual).cloned().collect()
    }

    pub fn emit(self, builder: &mut CpuBuilder, form: Form) -> View {
        let result = builder.allocate(dtype_of(form), &self.shape);
        self.emit_into(builder, (&result, form), 0);
        result
    }

    fn emit_into(self, builder: &mut CpuBuilder, (result, form): (&View, Form), gap: usize) {
        let (epilogue, operands) = (self.epilogue(form), self.operands());
        (self.emit)(builder, epilogue, &operands, result, gap);
    }
}

/// Whether a value of shape `operand` is one run of elements along the last `axes` of `shape`.
pub fn spans_last_axes(operand: &[usize], shape: &[usize], axes: usize) -> bool {
    let size = |shape: &[usize], from_end: usize| shape.iter().rev().nth(from_end).copied();
    let wanted = |axis| if axis < axes { size(shape, axis) } else { Some(1) };
    operand.len() <= shape.len()
        && (0..shape.len()).all(|axis| size(operand, axis).or(Some(1)) == wanted(axis))
}

impl Lowering<'_> {
    /// The product that computes an operand of `node`, made to compute `node` as well.
    pub(super) fn extend_product(&mut self, node: &Node) -> Result<Option<Product>> {
        match (&node.op, &node.inputs[..]) {
            (&Op::Unary(op), &[x]) if let Some(activation) = activation(op) => {
                // A clamp can be part of the snap that follows it.
                let activation = self.snapping(node).map_or(activation, |(grid, _)| grid.snap());
                Ok(self.take_product(x).map(|product| Product { activation, ..product }))
            }
            (Op::Binary(Binary::Add), &[a, b]) => match self.add_to_product(a, b)? {
                None => self.add_to_product(b, a),
                product => Ok(product),
            },
            _ => Ok(None),
        }
    }

    /// The product that `node` reshapes, if that only regroups its rows, so that more can follow.
    pub(super) fn regroup_product(&mut self, node: &Node) -> Result<Option<Product>> {
        let (x, shape) = (node.inputs[0], self.result_shape(node)?);
        if self.open_product(x).is_none_or(|product| product.shape.last() != shape.last()) {
            return Ok(None);
        }
        Ok(self.take_product(x).map(|product| Product { shape, conv: None, ..product }))
    }

    /// Has the product that computes `value` write it to some columns of a buffer, if it can.
    pub(super) fn write_columns(
        &mut self,
        value: Value,
        columns: (&View, Form),
        gap: usize,
    ) -> bool {
        let can = |product: &Product| product.leaves_gaps && product.residual.is_none();
        if !matches!(self.pending(value), Some(Lowered::Product(product)) if can(product)) {
            return false;
        }
        let reader = self.builder.sources.clone();
        if let Some(Lowered::Product(product)) = self.take(value) {
            product.emit_into(&mut self.builder, columns, gap);
        }
        self.builder.sources = reader;
        true
    }

    /// The product that computes `value`, if more can follow in its step.
    fn open_product(&self, value: Value) -> Option<&Product> {
        match self.pending(value)? {
            Lowered::Product(product) if product.activation == Activation::None => Some(product),
            _ => None,
        }
    }

    fn take_product(&mut self, value: Value) -> Option<Product> {
        self.open_product(value)?;
        let Lowered::Product(product) = self.take(value)? else { return None };
        Some(product)
    }

    /// The kernel, the shape and the operands of the integer product that computes `value`, and
    /// whether the last of those is a bias.
    pub(super) fn take_integer_product(
        &mut self,
        value: Value,
    ) -> Option<(IntegerMatMul, Shape, Vec<View>, bool)> {
        let kernel =
            self.open_product(value).filter(|own| own.residual.is_none())?.integers.clone()?;
        let product = self.take_product(value)?;
        Some((kernel, product.shape.clone(), product.operands(), product.bias.is_some()))
    }

    fn add_to_product(&mut self, value: Value, term: Value) -> Result<Option<Product>> {
        let Some(&Product { ref shape, ref bias, ref residual, is_staged, .. }) =
            self.open_product(value)
        else {
            return Ok(None);
        };
        // A guard such as 1e-38 would be zero as a term of the kernel's sums.
        let numbers = self.graph[term].constant().and_then(|tensor| tensor.as_slice::<f32>());
        if numbers.is_some_and(|numbers| numbers.iter().any(|number| number.is_subnormal())) {
            return Ok(None);
        }
        let term_shape = self.graph[term].shape()?;
        // The kernel adds the bias first, which must not reorder a sum.
        let as_bias =
            bias.is_none() && residual.is_none() && spans_last_axes(&term_shape, shape, 1);
        if !as_bias && (residual.is_some() || !spans_last_axes(&term_shape, shape, shape.len())) {
            return Ok(None);
        }
        let term = self.stored(term, |_| is_staged && !as_bias)?;
        Ok(self.take_product(value).map(|product| match as_bias {
            true => Product { bias: Some(term.0), ..product },
            false => Product { residual: Some(term), ..product },
        }))
    }
}
