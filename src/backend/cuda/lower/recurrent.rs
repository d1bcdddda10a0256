//! Lowers a recurrent layer: one product for all its inputs, and then a launch for each time step.

use super::{Lazy, Lowering};
use crate::backend::cuda::code::{Code, Expr, Field, Template, float};
use crate::backend::cuda::work::Argument;
use crate::error::Result;
use crate::graph::primitive::{Cell, MatMul, Recurrent};
use crate::graph::{Node, Value};
use crate::plan::{Arena, View};
use crate::tensor::{DType, Scalar};

impl Lowering<'_> {
    fn dense_floats(&mut self, value: Value) -> Result<View> {
        let lazy = self.take(value)?;
        let dense = lazy.as_view().filter(|view| view.is_dense() && view.dtype == DType::F32);
        dense.map_or_else(|| self.copy(lazy, DType::F32), Ok)
    }

    /// The products of all inputs with their weights.
    fn project(&mut self, node: &Node) -> Result<View> {
        let (x, weights) = (self.take(node.inputs[0])?, self.take(node.inputs[1])?);
        let shape = [x.shape[0], x.shape[1], weights.shape[0]];
        let constant =
            self.graph[node.inputs[1]].constant().map(|own| (own, MatMul { transposed: true }));
        let projected = match x.len() {
            0 => self.lazy(Expr::number(Scalar::ZERO, DType::F32), &shape),
            _ => self
                .matmul(x, weights, constant, &shape[..1])
                .and_then(|own| self.multiply(own, &shape, false))?,
        };
        self.copy(projected, DType::F32)
    }

    pub(super) fn recurrent(&mut self, node: &Node, layer: &Recurrent) -> Result<()> {
        let mut results = Vec::new();
        for &value in &node.outputs {
            results.push(self.builder.allocate(DType::F32, &self.graph[value].shape()?));
        }
        let (projected, &[steps, batch, hidden]) = (self.project(node)?, &results[0].shape[..])
        else {
            unreachable!("the states of all steps have three axes")
        };
        let operands = node.inputs[2..layer.fixed_operands()].iter().map(|&x| self.dense_floats(x));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let (first_states, last_states) = (&operands[2..=results.len()], &results[1..]);
        if steps == 0 {
            for (first, last) in first_states.iter().zip(last_states) {
                self.write(Lazy::of(first, DType::F32), last)?;
            }
        } else {
            let lengths = match node.inputs.get(layer.fixed_operands()) {
                Some(&lengths) => {
                    self.take(lengths).and_then(|own| self.absorb(own))?.cast(DType::I64)
                }
                None => Expr::number(steps, DType::I64),
            };
            let mut code = self.cell(layer, [steps, batch, hidden]);
            code.stage("Length", &lengths, [1, 1], None).argument(
                "EVERY_H",
                "f32*",
                Field::written(&results[0]),
            );
            let read = [
                ("PROJECTED", Some(&projected)),
                ("WEIGHTS", operands.first()),
                ("BIAS", operands.get(1)),
                ("PEEPHOLES", operands.get(4)),
            ];
            for (name, view) in read.into_iter().filter_map(|(name, view)| Some((name, view?))) {
                code.argument(name, "const f32*", Field::read(view));
            }
            self.time_steps(code, layer.cell, steps, [first_states, last_states])?;
        }
        node.outputs
            .iter()
            .zip(&results)
            .try_for_each(|(&value, view)| self.set(value, Lazy::of(view, DType::F32)))
    }

    fn cell(&self, layer: &Recurrent, [steps, batch, hidden]: [usize; 3]) -> Code {
        let (name, flag) = match layer.cell {
            Cell::Plain => ("PLAIN", None),
            Cell::Gru { linear_before_reset } => {
                ("GRU", Some(("LINEAR_BEFORE_RESET", linear_before_reset)))
            }
            Cell::Lstm { coupled } => ("LSTM", Some(("COUPLED", coupled))),
        };
        let mut code = self.code(Template::Recurrent, format!("recurrent {}", name.to_lowercase()));
        flag.map(|(name, is_set)| code.define(name, is_set));
        for (index, &activation) in layer.activations.iter().enumerate() {
            code.define(
                &format!("ACTIVATION_{index}(x)"),
                Code::unary(activation, "x", DType::F32),
            );
        }
        code.define(name, "").define("REVERSE", layer.reverse).define("CLIP", float(layer.clip));
        code.define_all(&[("GATES", layer.cell.gates()), ("HIDDEN", hidden)])
            .sizes(&[("STEPS", steps), ("BATCH", batch)]);
        let faults = code.faults(&None);
        code.define("FAULTS", faults).launch_threads(32 * batch * hidden);
        code.summary.flops = 2 * steps * batch * layer.cell.gates() * hidden * hidden;
        code
    }

    /// Adds the step. Between the first states and the last, they alternate between two places in
    /// its scratch.
    fn time_steps(
        &mut self,
        mut code: Code,
        cell: Cell,
        steps: usize,
        [first, last]: [&[View]; 2],
    ) -> Result<()> {
        let room = (first[0].len() * size_of::<f32>()).next_multiple_of(Arena::ALIGNMENT);
        code.argument("RESET_STATE", "f32*", Argument::Scratch(4 * room));
        let common = code.fields.clone();
        let states = ["H", "C"]
            .into_iter()
            .take(first.len())
            .flat_map(|own| [format!("{own}_BEFORE"), format!("{own}_AFTER")]);
        for (name, ty) in [("TIME".into(), "u32"), ("RESETS".into(), "u32")]
            .into_iter()
            .chain(states.map(|name| (name, "f32*")))
        {
            code.argument(&name, ty, Argument::Word(0));
        }
        let (callee, mut calls) = (self.callee(&code), Vec::new());
        let phases =
            if cell == (Cell::Gru { linear_before_reset: false }) { &[1, 0][..] } else { &[0] };
        for (count, &resets) in
            (0..steps).flat_map(|count| phases.iter().map(move |own| (count, own)))
        {
            let mut fields = common.clone();
            fields.extend([count as u64, resets].map(|word| Argument::Word(word).into()));
            for (state, (first, last)) in first.iter().zip(last).enumerate() {
                let between =
                    |count: usize| Argument::Scratch((2 * state + count % 2) * room).into();
                fields.push(if count == 0 { Field::read(first) } else { between(count) });
                fields.push(if count + 1 == steps {
                    Field::written(last)
                } else {
                    between(count + 1)
                });
            }
            calls.push((callee.clone(), fields));
        }
        self.add_work(code.summary, 5 * room, calls)
    }
}
