//! Runs the blocks of a program.

#![expect(unsafe_code, reason = "writes results straight into the caller's buffers")]

use std::ops::Range;
use std::sync::Arc;
use std::{mem, ptr};

use super::cache::{Entry, Operand};
use super::program::{Nested, Program};
use super::segment::Segment;
use super::split::Progress;
use super::wiring::{Block, Origin, ResultId, Work};
use super::workspace::{BlockState, Listener, State, Streams, Workspace};
use crate::error::{Result, ensure, error};
use crate::graph::primitive::If;
use crate::graph::{Fact, Op, ValueType};
use crate::plan::{Arena, Input, Launch, Operands, Output, Plan, Slot, Watcher, overlapping};
use crate::tensor::{Tensor, shape};

/// How much of a program one call runs, and with how many threads.
pub struct Extent<'a> {
    /// Any but the first must follow a run of the one before it, in the same workspace.
    pub part: usize,
    /// If this is given, the call runs one stage of a pipeline.
    pub progress: Option<&'a mut Progress>,
    /// The most threads of the host to use.
    pub threads: usize,
}

/// What all blocks of a run use, those of nested programs too.
struct Run<'a> {
    arena: &'a mut Arena,
    streams: &'a mut Streams,
    threads: usize,
    progress: Option<&'a mut Progress>,
    watcher: &'a mut dyn Watcher,
}

/// One call of one program.
#[derive(Clone, Copy)]
struct Call<'a> {
    program: &'a Program,
    inputs: &'a [Input],
    outputs: &'a [Output],
    listeners: &'a [(usize, Listener)],
    is_nested: bool,
}

impl Program {
    /// Computes the outputs from the workspace's inputs. It gives `false` if a stage is left to run.
    pub fn run(
        &self,
        workspace: &mut Workspace,
        Extent { part, progress, threads }: Extent,
        watcher: &mut dyn Watcher,
    ) -> Result<bool> {
        let Workspace { inputs, outputs, listeners, arena, shared, streams, state, is_repeatable } =
            workspace;
        let is_known = state.program == self.id;
        let next = if is_known { state.next_part } else { 0 };
        if part != 0 && part != next {
            let order = "the parts run in order";
            return Err(error!(Failure, "{order}: expected part {next}, found {part}"));
        }
        (state.done, state.next_part) = (0, part);
        let mut turn = None;
        if let Some(own) = &self.options.memory.shared {
            *shared = Arc::downgrade(own);
            turn.insert(own.take_turn(watcher)?).allocator.clone_from(&arena.allocator);
        }
        let (arena, threads) =
            (turn.as_deref_mut().unwrap_or(arena), threads.min(self.options.threads));
        let call = Call { program: self, inputs, outputs, listeners, is_nested: false };
        let run = &mut Run { arena, streams, threads, progress, watcher };
        if mem::take(is_repeatable)
            && is_known
            && run.progress.is_none()
            && let Work::Segment(segment) = &self.wiring.blocks[0].work
            && let Some(plan) = state.blocks[0].plan.upgrade()
        {
            // SAFETY: the operands are those that the block was bound to, and none is a result.
            unsafe { run.launch(call, 0, segment, &plan.made, &state.blocks[0]) }?;
            (state.done, *is_repeatable) = (1, true);
            return Ok(true);
        }
        let blocks = self.wiring.parts[part].clone();
        call.check(part)?;
        let first = run.progress.as_ref().map_or(0, |progress| progress.block).max(blocks.start);
        if !run.blocks(call, first..blocks.end, state)? {
            return Ok(false);
        }
        for ((output, (name, _)), &id) in outputs.iter().zip(&self.ports[1]).zip(&state.outputs) {
            if blocks.contains(&id.block) && state.delivered(id).is_none() {
                let written = output.write(state.tensor(id));
                written.map_err(|error| error.within(format_args!("output {name:?}")))?;
            }
        }
        (state.done, state.next_part) = (blocks.end, (part + 1) % self.wiring.parts.len());
        if let [Block { work: Work::Segment(segment), .. }] = &self.wiring.blocks[..] {
            let is_direct = state.blocks[0].delivered.iter().all(Option::is_some);
            *is_repeatable = is_direct && segment.plans.is_keyed_by_shapes();
        }
        Ok(true)
    }
}

impl<'a> Call<'a> {
    /// Refuses operands that are not of the program's types.
    fn check(self, part: usize) -> Result<()> {
        let [inputs, outputs] = &self.program.ports;
        let (expected, found) = (inputs.len(), self.inputs.len());
        ensure!(expected == found, "expected {expected} inputs, found {found}");
        for (index, (input, (name, ty))) in self.inputs.iter().zip(inputs).enumerate() {
            let checked = check_input(input, ty, self.program.reads(part, index));
            checked.map_err(|error| error.within(format_args!("input {name:?}")))?;
        }
        for (output, (name, ty)) in self.outputs.iter().zip(outputs) {
            if let Output::Caller { buffer, .. } = output {
                let aligned = buffer.check_alignment(ty.dtype);
                aligned.map_err(|error| error.within(format_args!("output {name:?}")))?;
            }
        }
        Ok(())
    }

    #[inline]
    fn operand(self, origin: &'a Origin, earlier: &'a [BlockState]) -> Operand<'a> {
        let tensor = match *origin {
            Origin::Constant(ref tensor) => tensor,
            Origin::Result(ResultId { block, index }) => &earlier[block].results[index],
            Origin::Input(index) if let Input::Owned(tensor) = &self.inputs[index] => tensor,
            Origin::Input(index) => {
                let (input, dtype) = (&self.inputs[index], self.program.ports[0][index].1.dtype);
                return Operand { dtype, shape: input.shape(), elements: Err(input.bytes(dtype)) };
            }
        };
        Operand { dtype: tensor.dtype(), shape: tensor.shape(), elements: Ok(tensor) }
    }

    /// Each listener of a block, with the index of its result.
    fn listeners(self, block: usize) -> impl Iterator<Item = (usize, &'a Listener)> {
        let all = self.listeners.iter().map(|(at, own)| (self.program.wiring.outputs[*at], own));
        all.filter(move |(id, _)| id.block == block).map(|(id, listener)| (id.index, listener))
    }

    /// Chooses a segment's plan, and where that writes: to the caller's buffers wherever it can.
    fn bind(
        self,
        (block, segment): (&Block, &Segment),
        operands: impl Iterator<Item = Operand<'a>> + Clone,
        state: &mut BlockState,
    ) -> Result<Arc<Entry<Plan>>> {
        let plan = segment.plan(&mut state.plan, operands.clone(), &self.program.options)?;
        state.reserve(block.results.len())?;
        let BlockState { results, spares, delivered, read, written, extents, .. } = state;
        read.clear();
        let device = segment.backend.memory();
        for Operand { elements, .. } in operands {
            read.push(
                elements.map_or_else(|bytes| Ok(ptr::from_ref(bytes)), |x| x.bytes_for(device))?,
            );
        }
        let device = device.filter(|_| self.listeners.is_empty());
        let (slots, sizes) = (plan.made.outputs(), plan.made.output_sizes());
        let output = |index: usize| self.outputs.get(block.results[index].1?);
        written.clear();
        extents.clear();
        for (index, (slot, &size)) in slots.iter().zip(sizes).enumerate() {
            let direct = output(index).and_then(|own| own.in_place(slot.dtype, size, device));
            delivered[index] = direct.map(|_| slot.shape[..].into());
            extents.extend(direct.map(|bytes| (bytes.cast_const(), Some(index))));
            written.push(direct.unwrap_or(&mut []));
        }
        if !extents.is_empty() {
            // No result may be written over an input, not even one that only a later block reads.
            let inputs = self.inputs.iter().zip(&self.program.ports[0]);
            extents.extend(inputs.map(|(input, (_, ty))| (input.extent(ty.dtype), None)));
            overlapping(extents).flatten().for_each(|index| delivered[index] = None);
        }
        for (index, slot) in slots.iter().enumerate().filter(|&(at, _)| delivered[at].is_none()) {
            // The host reads the outputs of a run, and as a rule the few elements of a size too.
            let is_inner = self.is_nested
                || block.results[index].1.is_none()
                || matches!(output(index), Some(Output::Kept));
            let location = device.filter(|_| is_inner && slot.element_count() > Fact::FEW);
            // What a loop carries is still read, and what it carried before is free.
            if self.is_nested && results[index].is_shared() {
                mem::swap(&mut results[index], &mut spares[index]);
            }
            written[index] = results[index].overwrite_at(location, slot.dtype, &slot.shape)?;
        }
        Ok(plan)
    }
}

#[inline]
fn check_input(input: &Input, declared: &ValueType, is_read: bool) -> Result<()> {
    let dtype = match input {
        Input::Absent if is_read => return Err(error!(Invalid, "it is absent")),
        Input::Absent => return Ok(()),
        Input::Caller { buffer, .. } => {
            buffer.check_alignment(declared.dtype).map(|()| declared.dtype)?
        }
        Input::Owned(tensor) => tensor.dtype(),
    };
    shape::element_count(input.shape())?;
    let fits = dtype == declared.dtype && declared.admits(input.shape());
    ensure!(fits, "expected {declared}, found {dtype}{:?}", input.shape());
    Ok(())
}

impl Run<'_> {
    /// Runs some blocks of a checked call, and says whether it came to their end.
    fn blocks(&mut self, call: Call, range: Range<usize>, state: &mut State) -> Result<bool> {
        let Program { id, wiring, nested, .. } = call.program;
        state.meet(*id, wiring.blocks.len(), || wiring.outputs.clone());
        for index in range {
            let (earlier, [own, ..]) = state.blocks.split_at_mut(index) else { break };
            let (block, mut progress) = (&wiring.blocks[index], self.progress.as_mut());
            let operands = block.operands.iter().map(|origin| call.operand(origin, earlier));
            progress.take_if(|_| call.is_nested);
            progress.iter_mut().for_each(|progress| progress.block = index);
            match &block.work {
                Work::Segment(segment) => {
                    let plan = call.bind((block, segment), operands, own)?;
                    // SAFETY: the block has just been bound.
                    match unsafe { self.launch(call, index, segment, &plan.made, own) }? {
                        true => continue,
                        false => return Ok(false),
                    }
                }
                Work::Node(node) => {
                    if progress.is_some_and(|progress| !progress.take_node(&node.source)) {
                        return Ok(false);
                    }
                    // Nested results can then be overwritten in place.
                    own.results.clear();
                    let results = self.node(call, (&node.op, &nested[index]), operands, own);
                    let blame = format_args!("node {:?}", node.source);
                    own.results = results.map_err(|error| error.within(blame))?;
                }
                Work::Forward => {
                    own.reserve(block.results.len())?;
                    operands.zip(&block.operands).zip(&mut own.results).try_for_each(forward)?;
                }
            }
            for (result, listener) in call.listeners(index).map(|(at, to)| (&own.results[at], to)) {
                listener(result.dtype(), result.shape(), result.fetch()?);
            }
        }
        Ok(true)
    }

    /// Runs the steps of a plan that this stage takes, and says whether those were the last.
    ///
    /// # Safety
    /// `state` was [bound](Call::bind) for `plan`, to operands and results that are still in place.
    #[inline]
    unsafe fn launch(
        &mut self,
        call: Call,
        block: usize,
        Segment { backend, .. }: &Segment,
        plan: &Plan,
        BlockState { read, written, .. }: &BlockState,
    ) -> Result<bool> {
        // SAFETY: the caller's contract, and binding chose memory that this backend can be given.
        let operands = unsafe { Operands::new(read, written) };
        let Self { arena, streams, threads, progress, watcher } = self;
        watcher.planned(plan)?;
        let known = streams.iter().position(|(own, _)| Arc::ptr_eq(own, backend));
        let stream = match known {
            Some(known) => &mut streams[known].1,
            None => &mut streams.push_mut((backend.clone(), backend.clone().stream()?)).1,
        };
        let (all, threads, watcher) = (plan.steps(), *threads, &mut **watcher);
        let mut left = 0..all.len();
        match progress {
            Some(progress) if call.is_nested => progress.spend(all),
            Some(progress) => left = progress.take_steps(all),
            None => {}
        }
        loop {
            // It stops for the listeners of each result as soon as that is complete.
            let ends = call.listeners(block).map(|(result, _)| plan.completion(result));
            let end = ends.filter(|&end| end > left.start).fold(left.end, usize::min);
            let steps = mem::replace(&mut left.start, end)..end;
            let is_news = !steps.is_empty() || all.is_empty();
            stream.run(Launch { plan, steps, operands, arena, threads, watcher })?;
            for (result, listener) in call.listeners(block) {
                if is_news && plan.completion(result) == end {
                    let Slot { dtype, shape } = &plan.outputs()[result];
                    // SAFETY: where there are listeners, results are in the host's memory.
                    listener(*dtype, shape, unsafe { &*written[result] });
                }
            }
            if left.is_empty() {
                return Ok(end == all.len());
            }
        }
    }

    /// Runs a node that cannot be planned. One that holds graphs runs them as programs.
    fn node<'a>(
        &mut self,
        call: Call,
        node: (&Op, &Nested),
        operands: impl Iterator<Item = Operand<'a>> + Clone,
        state: &mut BlockState,
    ) -> Result<Vec<Tensor>> {
        self.watcher.before(None)?;
        let tensors = operands.clone().map(Operand::to_tensor).collect::<Result<Vec<_>>>()?;
        let (inputs, states) = (Vec::from_iter(&tensors), state.nested.get_or_insert_default());
        match node {
            (Op::If(_), Nested::Fixed(branches)) => {
                let branch = If::choose(inputs[0])?;
                self.call(&branches[branch], &tensors[1..], &mut states[branch])
            }
            (Op::Loop(op), Nested::Fixed(body)) => op.iterate(&inputs, |arguments| {
                self.watcher.before(None)?;
                self.call(&body[0], arguments, &mut states[0])
            }),
            (Op::Deferred(op), Nested::Deferred(programs)) => {
                let compile =
                    |_: &_| Program::compile(op.specialise(&inputs)?, &call.program.options);
                let program = programs.get(&mut state.deferred, operands, compile)?;
                op.checked(self.call(&program.made, &op.arguments(&inputs), &mut states[0])?)
            }
            (op, _) => op.evaluate(&inputs),
        }
    }

    fn call(
        &mut self,
        program: &Program,
        with: &[Tensor],
        state: &mut State,
    ) -> Result<Vec<Tensor>> {
        let inputs: Vec<Input> = with.iter().cloned().map(Input::Owned).collect();
        let call = Call { program, inputs: &inputs, outputs: &[], listeners: &[], is_nested: true };
        call.check(0)?;
        self.blocks(call, 0..program.wiring.blocks.len(), state)?;
        Ok(state.outputs.iter().map(|&id| state.tensor(id).clone()).collect())
    }
}

/// Makes a result equal an operand. The caller's memory is copied, since an output may lie over it. So
/// is a constant, if the caller has given memory back to be used for that.
fn forward(((operand, origin), result): ((Operand, &Origin), &mut Tensor)) -> Result<()> {
    let bytes = match operand.elements {
        Ok(tensor)
            if matches!(origin, Origin::Constant(_))
                && !result.is_shared()
                && !tensor.bytes().is_empty() =>
        {
            tensor.bytes()
        }
        Ok(tensor) => return tensor.to_kept().map(|kept| *result = kept),
        Err(bytes) => bytes,
    };
    result.overwrite(operand.dtype, operand.shape).map(|own| own.copy_from_slice(bytes))
}
