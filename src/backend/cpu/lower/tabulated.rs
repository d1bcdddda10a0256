//! Elementwise functions of one quantised value. That has at most 256 numbers, so any chain of them is
//! worked out here for each, and a run looks its bytes up.

use odla_kernels::{Activation, Form, Grid};

use super::builder::CpuBuilder;
use super::elementwise::activation;
use super::{Lowered, Lowering};
use crate::backend::cpu::kernels::Lookup;
use crate::error::Result;
use crate::graph::primitive::{Binary, Unary};
use crate::graph::{Node, Op, Value};
use crate::passes::source;
use crate::plan::View;
use crate::tensor::{DType, Tensor};

const CODES: usize = 256;
/// How far back an operand is followed, to see whether it is a function of the same value.
const MAX_DEPTH: usize = 4;

/// A value whose elements are the entries that some bytes pick.
#[derive(Clone)]
pub struct Tabulated {
    pub codes: View,
    entries: Tensor,
    /// The grid that its last function snaps to, if it does.
    pub grid: Option<Grid>,
}

impl Tabulated {
    /// The numbers of a grid, of which `codes` are the bytes.
    fn of_grid(codes: View, grid: Grid) -> Result<Self> {
        let step = |code| f32::from(code as u8) - f32::from(grid.zero_point());
        let numbers: [_; CODES] = std::array::from_fn(|code| step(code) * grid.step());
        Ok(Self { codes, entries: Tensor::from_slice(&[CODES], &numbers)?, grid: Some(grid) })
    }

    /// Adds the step, unless the codes are the elements.
    pub fn emit(self, builder: &mut CpuBuilder) -> View {
        look_up(builder, self.codes, Lookup::of(self.entries.bytes()), self.entries.dtype())
    }

    /// The same for the bytes of the numbers of a grid that are nearest to its own.
    pub fn emit_on(self, builder: &mut CpuBuilder, grid: Grid) -> View {
        let bytes = std::array::from_fn(|code| grid.byte(self.entries.get(code).float() as f32));
        look_up(builder, self.codes, Lookup::Bytes(Box::new(bytes)), DType::U8)
    }
}

/// If the codes lie transposed, so does the result.
fn look_up(builder: &mut CpuBuilder, codes: View, table: Lookup, dtype: DType) -> View {
    if dtype == DType::U8
        && matches!(&table, Lookup::Bytes(own) if own.iter().copied().eq(0..=u8::MAX))
    {
        return codes;
    }
    let order = codes.is_transposed().then(|| codes.memory_order());
    let codes = builder.dense(order.iter().fold(codes, |own, order| own.transpose(order)));
    let result = builder.compute(table, [&codes], dtype, &codes.shape);
    order.iter().fold(result, |own, order| own.transpose(&order.inverse()))
}

impl Lowering<'_> {
    /// The result of `node`, if each of its operands is one number or a function of the same bytes.
    pub(super) fn tabulate(&mut self, node: &Node) -> Result<Option<Tabulated>> {
        let (graph, result) = (self.graph, node.outputs[0]);
        let varying = || node.inputs.iter().copied().filter(|&x| graph.single(x).is_none());
        let is_kept = |x| matches!(graph[x].dtype, DType::F32 | DType::U8 | DType::I8);
        let is_whole = |x: Value| graph[x].dims == graph[result].dims;
        let is_float = matches!(node.op, Op::Cast(_)) || graph[result].dtype == DType::F32;
        let suits = is_float && is_kept(result) && varying().all(|x| is_kept(x) && is_whole(x));
        if !suits || !self.chooser.options.fusing {
            return Ok(None);
        }
        // A sum of two values may yet become a product's residual.
        if let &[x] = &varying().collect::<Vec<_>>()[..]
            && !matches!(self.pending(x), Some(Lowered::Tabulated(_)))
        {
            self.narrowed(x, |form| matches!(form, Form::Bytes(_)));
        }
        let (mut codes, mut operands) = (None, Vec::new());
        for &x in &node.inputs {
            let table = match (graph.single(x), self.pending(x)) {
                (Some(number), _) => {
                    operands.push(Tensor::from_scalars(graph[x].dtype, &[], [number])?);
                    continue;
                }
                (_, Some(Lowered::Tabulated(own))) => own.clone(),
                (_, Some(Lowered::Narrow(own, Form::Bytes(grid)))) => {
                    Tabulated::of_grid(own.clone(), *grid)?
                }
                _ => return Ok(None),
            };
            if *codes.get_or_insert_with(|| table.codes.clone()) != table.codes {
                return Ok(None);
            }
            operands.push(table.entries);
        }
        let Some(codes) = codes else { return Ok(None) };
        let entries = node.op.evaluate(&Vec::from_iter(&operands))?.remove(0);
        for x in varying() {
            if self.readers[x.index()] == 1
                && matches!(self.pending(x), Some(Lowered::Tabulated(_)))
            {
                self.credit(x);
            }
        }
        let grid =
            if let Op::Unary(op) = node.op { activation(op).and_then(Grid::of) } else { None };
        Ok(Some(Tabulated { codes, entries, grid }))
    }

    /// The result of a `Round` of an integer product, or of the scaling before that, if all that
    /// follows is a zero point and the saturation to a byte, as in `QLinearConv`. It is rounded and
    /// saturated already, which they cannot tell.
    pub(super) fn rounded_product(&mut self, node: &Node) -> Result<Option<Tabulated>> {
        let (round, scales) = match (self.all_readers(node.outputs[0]), self.scales_of_sums(node)?)
        {
            (Some(&[round]), scales @ Some(_)) => (round, scales),
            _ => (node, None),
        };
        let Some(grid) = self.saturation_after(round).and_then(Grid::of) else { return Ok(None) };
        let Some(mut own) = self.requantized(node.inputs[0], grid, 0) else { return Ok(None) };
        if let Some(scales) = scales {
            own = own.rescaled(self.builder.constant(&scales));
        }
        let codes = own.emit(&mut self.builder, Form::Bytes(grid));
        Tabulated::of_grid(codes, grid).map(Some)
    }

    /// The scales for its columns, if `node` multiplies an integer product's sums plus whole numbers.
    fn scales_of_sums(&self, node: &Node) -> Result<Option<Tensor>> {
        let graph = self.graph;
        let find = || {
            let (Op::Binary(Binary::Mul), &[biased, scales]) = (&node.op, &node.inputs[..]) else {
                return None;
            };
            let (Op::Binary(Binary::Add), &[sums, bias]) = source(graph, biased)? else {
                return None;
            };
            let (Op::IntegerMatMul(_), &[_, _, _, _, scale, ..]) = source(graph, sums)? else {
                return None;
            };
            let is_whole = |own: &f32| own.fract() == 0.0 && own.abs() < i32::MAX as f32;
            let is_plain = graph.single(scale)?.float() == 1.0
                && graph[bias].constant()?.as_slice()?.iter().all(is_whole);
            let scales = graph[scales].constant()?;
            let by_column = scales.shape().iter().rev().skip(1).all(|&size| size == 1);
            (is_plain && by_column && graph[sums].dims == graph[node.outputs[0]].dims)
                .then_some(scales)
        };
        find().map(|scales| scales.reshaped(&[scales.len()])).transpose()
    }

    fn saturation_after(&self, node: &Node) -> Option<Activation> {
        let (Op::Unary(Unary::Round), &[add]) = (&node.op, self.all_readers(node.outputs[0])?)
        else {
            return None;
        };
        let (Op::Binary(Binary::Add), &[next]) = (&add.op, self.all_readers(add.outputs[0])?)
        else {
            return None;
        };
        let Op::Unary(Unary::Snap { step: 1.0, low, high }) = next.op else { return None };
        let zero = self.graph.single(add.inputs[1])?.float() as f32;
        Some(Activation::Snap { step: 1.0, low: low - zero, high: high - zero })
    }

    /// Whether the result of `node` is an elementwise function of `value` alone.
    pub(super) fn is_function_of(&self, node: &Node, value: Value) -> bool {
        self.follows(node, value, MAX_DEPTH)
    }

    fn follows(&self, node: &Node, value: Value, depth: usize) -> bool {
        let operand = |&x: &Value| {
            let producer = self.graph.producer(x).filter(|_| depth > 0);
            x == value
                || self.graph.single(x).is_some()
                || producer.is_some_and(|own| self.follows(own, value, depth - 1))
        };
        matches!(node.op, Op::Unary(_) | Op::Binary(_)) && node.inputs.iter().all(operand)
    }

    /// A value as the dense bytes of a grid, if it is tabulated floats.
    pub(super) fn tabulated_bytes(&mut self, value: Value, grid: Grid) -> Option<View> {
        let Lowered::Tabulated(own) = self.pending(value)? else { return None };
        let own = Some(own.clone()).filter(|own| own.entries.dtype() == DType::F32)?;
        let reader = std::mem::take(&mut self.builder.sources);
        self.credit(value);
        let view = own.emit_on(&mut self.builder, grid);
        self.builder.sources = reader;
        Some(self.builder.dense(view))
    }
}
