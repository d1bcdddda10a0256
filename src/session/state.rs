//! The state that a session keeps from one run to the next: outputs that become arguments.
//!
//! A run only reads the state, which changes once the run has succeeded. As a rule the output then
//! takes the place of the argument. Where it appends to the argument, the program gives just the
//! new rows, and those are copied to the spare capacity of a [`Store`].

use std::mem;
use std::sync::{Arc, Weak};

use bytemuck::cast_slice_mut;

use super::signature::{Port, PortKey, Side, Signature};
use crate::engine::{Program, Workspace};
use crate::error::{Result, ensure, error, invalid};
use crate::graph::primitive::Append;
use crate::passes::{Capacity, Growth};
use crate::plan::{Input, Output};
use crate::tensor::{DType, Shape, Store, Tensor};

/// An output and the argument that it is kept for.
#[derive(Clone)]
struct Pair {
    /// By their [`Side`].
    keys: [Weak<()>; 2],
    /// Its memory stays when the state is reset.
    store: Store,
    /// Whether the store has the state. If not, a run reads what is bound.
    is_live: bool,
    /// What the last run did to it.
    change: Change,
    /// The state before that, whose memory the next run writes to.
    earlier: Option<Tensor>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    None,
    /// It got rows along this axis.
    Grew(usize),
    /// Anything else, or nothing if it still equals the earlier state.
    Replaced,
}

/// All the pairs of a session.
#[derive(Clone, Default)]
pub struct State {
    pairs: Vec<Pair>,
    /// The indices of the output and the argument of each pair that the model has, if it is known.
    ports: Option<Vec<[usize; 2]>>,
    /// For each of the model's arguments, the pair that it is of.
    owners: Vec<Option<usize>>,
    /// For a run that has begun, unless no state grows in place.
    capacity: Option<Arc<Capacity>>,
    /// The memory of the inputs that such runs add or pad.
    extras: Vec<Tensor>,
}

impl Pair {
    fn has(&self, side: Side, key: &PortKey) -> bool {
        self.keys[side as usize].as_ptr().addr() == key.number()
    }
}

impl State {
    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    /// Adds a pair, in place of any that has either port.
    pub(super) fn keep(&mut self, output: &Port, argument: &Port) -> Result<()> {
        let (from, to) = (&output.ty, &argument.ty);
        let problem = format_args!(
            "the output {} is {from}, and the argument {} is {to}",
            output.id, argument.id
        );
        ensure!(from.may_equal(to), "a state needs one type: {problem}");
        ensure!(to.dtype != DType::Str, "a state cannot hold strings: {problem}");
        let (output, argument) = (&output.key, &argument.key);
        if self
            .pairs
            .iter()
            .any(|own| own.has(Side::Output, output) && own.has(Side::Argument, argument))
        {
            return Ok(());
        }
        let (keys, store) =
            ([argument.watch(), output.watch()], Tensor::zeros(DType::U8, &[0])?.into());
        self.pairs.retain(|own| {
            own.keys[0].strong_count() > 0
                && !own.has(Side::Output, output)
                && !own.has(Side::Argument, argument)
        });
        self.pairs.push(Pair { keys, store, is_live: false, change: Change::None, earlier: None });
        self.forget_model();
        Ok(())
    }

    pub(super) fn reset(&mut self) {
        self.pairs.iter_mut().for_each(|pair| pair.is_live = false);
    }

    /// Cuts each state that grows back to its first rows.
    pub(super) fn truncate(&mut self, length: usize) -> Result<()> {
        let mut rows = None;
        for pair in self.pairs.iter().filter(|pair| pair.is_live) {
            let shape = pair.store.shape();
            let is_same = |earlier: &Tensor| earlier == pair.store.whole();
            match pair.change {
                Change::Grew(axis) => {
                    let (first, own) = (*rows.get_or_insert(shape[axis]), shape[axis]);
                    ensure!(first == own, "the states differ in length, with {first} and {own}");
                }
                Change::Replaced if !pair.earlier.as_ref().is_some_and(is_same) => {
                    return Err(invalid!(
                        "a state of shape {shape:?} is replaced by each run, so it cannot be cut back"
                    ));
                }
                _ => {}
            }
        }
        let rows = rows.ok_or_else(|| invalid!("the context has no state that has grown"))?;
        ensure!(length <= rows, "expected a length of at most the state's {rows}, found {length}");
        self.pairs.iter_mut().filter(|pair| pair.is_live).try_for_each(|pair| match pair.change {
            Change::Grew(axis) => pair.store.truncate(axis, length),
            _ => Ok(()),
        })
    }

    /// The state that a port has, unless the next run reads what is bound.
    pub fn of(&self, key: &PortKey) -> Option<&Store> {
        let has_key = |pair: &&Pair| pair.has(Side::Argument, key) || pair.has(Side::Output, key);
        self.pairs.iter().find(has_key).filter(|pair| pair.is_live).map(|pair| &pair.store)
    }

    /// Whether an output is kept.
    pub fn keeps(&self, output: &PortKey) -> bool {
        self.pairs.iter().any(|pair| pair.has(Side::Output, output))
    }

    pub(super) fn forget_model(&mut self) {
        self.ports = None;
    }

    /// The indices of the output and of the argument of each pair that a model has.
    pub(super) fn route(&mut self, signature: &Signature) -> Result<&[[usize; 2]]> {
        if self.ports.is_none() {
            let mut ports = Vec::new();
            self.owners = vec![None; signature.arguments.len()];
            for (index, pair) in self.pairs.iter().enumerate() {
                let find =
                    |side| signature.ports(side).iter().position(|port| pair.has(side, &port.key));
                match (find(Side::Output), find(Side::Argument)) {
                    (Some(output), Some(argument)) => {
                        self.owners[argument] = Some(index);
                        ports.push([output, argument]);
                    }
                    (None, None) => {}
                    _ => {
                        return Err(invalid!(
                            "the model has only one of a state's output and argument"
                        ));
                    }
                }
            }
            ports.sort_unstable();
            self.ports = Some(ports);
        }
        Ok(self.ports.as_deref().unwrap_or_default())
    }

    /// The state that an argument of the model has.
    pub(super) fn held(&self, argument: usize) -> Option<&Store> {
        let pair = &self.pairs[(*self.owners.get(argument)?)?];
        pair.is_live.then_some(&pair.store)
    }

    fn pair(&mut self, argument: usize) -> &mut Pair {
        &mut self.pairs[self.owners[argument].expect("the argument was routed to")]
    }

    /// Whether the states that grow have one length, given the inputs that are bound.
    pub(super) fn suits(&self, capacity: &Capacity, inputs: &[Input]) -> bool {
        let mut lengths = capacity.states.iter().map(|&Growth { input, axis, .. }| {
            self.held(input).map_or(inputs[input].shape(), Store::shape).get(axis)
        });
        let first = lengths.next().flatten();
        first.is_some() && lengths.all(|length| length == first)
    }

    /// Puts the state among the operands of a run of `program`, in which it grows in place if there
    /// is a `capacity`.
    pub(super) fn lend(
        &mut self,
        (program, capacity): (&Program, Option<Arc<Capacity>>),
        arguments: &[Port],
        workspace: &mut Workspace,
    ) -> Result<()> {
        let location = program.options().device.as_ref().and_then(|device| device.memory());
        let mut growing = capacity.iter().flat_map(|own| &own.states).peekable();
        let mut rows = [0; 2];
        for index in 0..self.ports.as_ref().map_or(0, Vec::len) {
            let [output, argument] = self.ports.as_deref().unwrap_or_default()[index];
            let (pair, (inputs, outputs)) = (self.pair(argument), workspace.operands());
            outputs.get_mut(output).into_iter().for_each(|own| *own = Output::Kept);
            if let Some(&Growth { axis, .. }) = growing.next_if(|own| own.output == output) {
                if !pair.is_live {
                    pair.store.load(
                        &tensor_of(&inputs[argument], &arguments[argument])?,
                        axis,
                        location,
                    )?;
                }
                pair.store.reserve(axis, 0, location)?;
                rows = [pair.store.shape()[axis], pair.store.whole().shape()[axis]];
                inputs[argument] = Input::Owned(pair.store.whole().clone());
            } else if pair.is_live {
                pair.store = pair.store.to_tensor()?.into();
                inputs[argument] = Input::Owned(pair.store.whole().clone());
                pair.earlier.take().into_iter().for_each(|spare| workspace.recycle(output, spare));
            }
        }
        if let Some(capacity) = &capacity {
            self.add_lengths(capacity, rows, arguments, workspace.operands().0)?;
        }
        self.capacity = capacity;
        Ok(())
    }

    /// Pads the companions, and adds their lengths after that of the states.
    fn add_lengths(
        &mut self,
        Capacity { companions, .. }: &Capacity,
        [length, capacity]: [usize; 2],
        arguments: &[Port],
        inputs: &mut Vec<Input>,
    ) -> Result<()> {
        let count = 1 + companions.len();
        while self.extras.len() < 2 * count + companions.len() {
            self.extras.push(Tensor::zeros(DType::U8, &[0])?);
        }
        let (lengths, padded) = self.extras.split_at_mut(2 * count);
        // A result of the last run may be one of its lengths, so two sets take turns.
        lengths.rotate_left(count);
        let mut lengths = lengths.iter_mut();
        let mut add = |inputs: &mut Vec<Input>, length: usize| {
            let own = lengths.next().expect("there is one for each");
            cast_slice_mut(own.overwrite(DType::I64, &[])?)[0] = length as i64;
            inputs.push(Input::Owned(own.clone()));
            Result::<()>::Ok(())
        };
        add(inputs, length)?;
        for (&index, padded) in companions.iter().zip(padded) {
            let (input, dtype) = (&inputs[index], arguments[index].ty.dtype);
            let mut shape = Shape::from(input.shape());
            let columns = shape.pop().unwrap_or(0);
            shape.push(columns.max(capacity + Capacity::SPARE));
            let (len, bytes) = (columns * dtype.size(), input.bytes(dtype));
            let rows =
                padded.overwrite(dtype, &shape)?.chunks_mut(shape[shape.len() - 1] * dtype.size());
            for (row, to) in rows.enumerate() {
                to[..len].copy_from_slice(&bytes[row * len..][..len]);
                to[len..].fill(0);
            }
            inputs[index] = Input::Owned(padded.clone());
            add(inputs, columns)?;
        }
        Ok(())
    }

    /// Makes the results of a run that has succeeded the state, unless one of them does not fit.
    pub(super) fn commit(
        &mut self,
        program: &Program,
        signature: &Signature,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let ports = mem::take(&mut self.ports);
        let capacity = self.capacity.take();
        let outcome = [false, true].into_iter().try_for_each(|is_due| {
            let mut growing = capacity.iter().flat_map(|own| &own.states).peekable();
            ports.iter().flatten().try_for_each(|&own @ [output, argument]| {
                let (pair, port) = (self.pair(argument), &signature.arguments[argument]);
                let done = match growing.next_if(|own| own.output == output) {
                    Some(growth) => pair.grow(growth, port, workspace, is_due),
                    None => pair.replace((own, program.forwards(own)), port, workspace, is_due),
                };
                done.map_err(|error| {
                    error.within(format_args!("the state of argument {}", port.id))
                })
            })
        });
        self.ports = ports;
        outcome
    }
}

fn tensor_of(input: &Input, port: &Port) -> Result<Tensor> {
    match input {
        Input::Owned(tensor) => Ok(tensor.clone()),
        _ => Tensor::from_bytes(port.ty.dtype, input.shape(), input.bytes(port.ty.dtype)),
    }
}

fn result(workspace: &Workspace, output: usize) -> Result<&Tensor> {
    workspace.result(output).ok_or_else(|| error!(Internal, "the run lost output {output}"))
}

// Each does all that can fail for every pair, before it `is_due` to change any.
impl Pair {
    fn replace(
        &mut self,
        ([output, argument], is_forwarded): ([usize; 2], bool),
        port: &Port,
        workspace: &Workspace,
        is_due: bool,
    ) -> Result<()> {
        let next = result(workspace, output)?;
        if !is_due {
            ensure!(next.dtype() == port.ty.dtype, "the run has not computed it");
            return port.admit(next.shape());
        }
        let before = workspace.inputs()[argument].shape();
        let before = if self.is_live { self.store.shape() } else { before };
        let mut changed =
            (0..before.len()).filter(|&axis| next.shape().get(axis) != before.get(axis));
        self.change = match (changed.next(), changed.next()) {
            _ if is_forwarded => Change::None,
            (Some(axis), None) if next.shape().get(axis) > before.get(axis) => Change::Grew(axis),
            _ => Change::Replaced,
        };
        let earlier = mem::replace(&mut self.store, next.clone().into());
        (self.earlier, self.is_live) = (self.is_live.then(|| earlier.whole().clone()), true);
        Ok(())
    }

    fn grow(
        &mut self,
        growth: &Growth,
        port: &Port,
        workspace: &mut Workspace,
        is_due: bool,
    ) -> Result<()> {
        let &Growth { output, input, axis, place } = growth;
        // Only memory that nothing shares is written in place.
        workspace.operands().0[input] = Input::Absent;
        let (new, length) =
            (result(workspace, output)?, result(workspace, place + 1)?.get(0).to_i64());
        let starts = result(workspace, place)?.as_slice::<i64>().unwrap_or_default();
        let mut shape = Shape::from(self.store.shape());
        let rows = shape[axis];
        shape[axis] = usize::try_from(length)
            .ok()
            .filter(|&length| length >= rows)
            .ok_or_else(|| invalid!("a cache of {rows} rows cannot get a length of {length}"))?;
        if is_due {
            let is_fixed = port.ty.dims[axis].known().is_some();
            (self.change, self.is_live) =
                (if is_fixed { Change::None } else { Change::Grew(axis) }, true);
            return self.store.append(new, starts, shape[axis]);
        }
        let differ = (0..shape.len()).any(|at| at != axis && shape[at] != new.shape()[at]);
        ensure!(!differ, "new rows of shape {:?} do not fit {:?}", new.shape(), self.store.shape());
        let fits = starts.len() == 1 || axis > 0 && starts.len() == shape[0];
        ensure!(
            fits,
            "expected a start for each of {} sequences, found {}",
            shape[0],
            starts.len()
        );
        starts.iter().try_for_each(|&start| {
            Append::check_start(start, new.shape()[axis], shape[axis]).map(drop)
        })?;
        port.admit(&shape)?;
        self.store.reserve(axis, shape[axis], self.store.whole().location())
    }
}
