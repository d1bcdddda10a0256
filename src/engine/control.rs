//! Runs the nodes that cannot be planned. Those that hold a graph run it as a program of its own.

use std::sync::{Arc, Weak};

use super::cache::{Cache, Entry};
use super::{Audience, Leg, Operand, Program, Run, State};
use crate::backend::Options;
use crate::error::Result;
use crate::graph::primitive::{Deferred, If, Loop};
use crate::graph::{Graph, Node, Op};
use crate::plan::Input;
use crate::tensor::Tensor;

/// Few, since each may hold packed weights of its own.
const CACHED_PROGRAMS: usize = 8;

/// How to run one node.
#[derive(Debug)]
pub enum Control {
    /// On the reference evaluator.
    Evaluate(Op),
    If(Box<[Program; 2]>),
    Loop(Loop, Box<Program>),
    Deferred(Deferred, Cache<Program>),
}

/// What a node keeps from one run to the next.
#[derive(Debug, Default)]
pub struct ControlState {
    /// One for each branch. Any other program uses the first.
    nested: Box<[State; 2]>,
    deferred: Weak<Entry<Program>>,
}

impl Control {
    pub fn new(graph: &Graph, node: &Node, options: &Options) -> Result<Self> {
        let program = |graph: &Arc<Graph>| Program::new(graph.clone(), options);
        Ok(match &node.op {
            Op::If(If { branches: [taken, other] }) => {
                Self::If(Box::new([program(taken)?, program(other)?]))
            }
            Op::Loop(op) => Self::Loop(op.clone(), Box::new(program(&op.body)?)),
            Op::Deferred(op) => {
                let operands = node.inputs.iter().zip(&op.by_value);
                let varying =
                    operands.map(|(&value, &by_value)| by_value && !graph[value].is_constant());
                Self::Deferred(op.clone(), Cache::new(varying.collect(), CACHED_PROGRAMS))
            }
            op => Self::Evaluate(op.clone()),
        })
    }

    /// Calls `visit` for each branch, for the body, or for the program that was last built.
    pub fn each_program(&self, mut visit: impl FnMut(&Program) -> Result<()>) -> Result<()> {
        match self {
            Self::Evaluate(_) => Ok(()),
            Self::If(branches) => branches.iter().try_for_each(visit),
            Self::Loop(_, body) => visit(body),
            Self::Deferred(_, programs) => programs.latest().map_or(Ok(()), |p| visit(&p.made)),
        }
    }

    pub fn run<'a>(
        &self,
        operands: impl Iterator<Item = Operand<'a>> + Clone,
        state: &mut ControlState,
        run: &mut Run,
    ) -> Result<Vec<Tensor>> {
        run.watcher.before(None)?;
        let tensors = operands.clone().map(Operand::to_tensor).collect::<Result<Vec<_>>>()?;
        let inputs: Vec<&Tensor> = tensors.iter().collect();
        match self {
            Self::Evaluate(op) => op.evaluate(&inputs),
            Self::If(branches) => {
                let branch = If::choose(inputs[0])?;
                call(&branches[branch], &tensors[1..], &mut state.nested[branch], run)
            }
            Self::Loop(op, body) => op.iterate(&inputs, |arguments| {
                run.watcher.before(None)?;
                call(body, arguments, &mut state.nested[0], run)
            }),
            Self::Deferred(op, programs) => {
                let compile = |_: &_| Program::compile(op.specialise(&inputs)?, run.options);
                let program = &programs.get(&mut state.deferred, operands, compile)?.made;
                call(program, &op.arguments(&inputs), &mut state.nested[0], run)
            }
        }
    }
}

/// Runs a nested program, in the arena of the one around it.
fn call(
    program: &Program,
    arguments: &[Tensor],
    state: &mut State,
    run: &mut Run,
) -> Result<Vec<Tensor>> {
    let inputs: Vec<Input> = arguments.iter().cloned().map(Input::Owned).collect();
    let Run { arena, watcher, .. } = run;
    let (graph, options, leg) =
        (&program.ports, &program.options, Leg::new(0..program.stages.len(), None));
    program.check_inputs(&inputs, |_| true)?;
    let (inputs, audience) = (&inputs, Audience::default());
    let run = &mut Run { graph, options, inputs, arena, watcher: *watcher, leg, audience };
    program.execute(&[], state, run)?;
    Ok(program.outputs.iter().map(|&result| state.tensor(result).clone()).collect())
}
