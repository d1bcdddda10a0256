//! A part of a graph that is planned as a whole, for the shapes that each run brings.

#![expect(unsafe_code, reason = "writes results straight into the caller's buffers")]

use std::mem::take;
use std::ops::Range;
use std::ptr;
use std::sync::{Arc, Weak};

use super::cache::{Cache, Entry};
use super::specialise::specialise;
use super::trim::Blueprint;
use super::{Operand, Run};
use crate::backend::Options;
use crate::error::Result;
use crate::graph::{Graph, ValueType};
use crate::plan::{Output, Plan, Slot};
use crate::tensor::{DType, Shape, Tensor};

/// Enough for the sizes that a server commonly sees. Plans share their weights, so each is small.
const CACHED_PLANS: usize = 64;

#[derive(Debug)]
pub struct Segment {
    graph: Blueprint,
    /// For each result, the output of the program that it is, if nothing else reads it.
    sole_outputs: Vec<Option<usize>>,
    plans: Cache<Plan>,
}

/// What a segment keeps from one run to the next.
#[derive(Debug, Default)]
pub struct SegmentState {
    plan: Weak<Entry<Plan>>,
    /// For each result, whether it went straight to the caller, and its shape.
    delivered: Vec<(bool, Shape)>,
    /// Empty between runs: they are kept for their memory.
    inputs: Vec<&'static [u8]>,
    outputs: Vec<&'static mut [u8]>,
}

impl SegmentState {
    /// Notes the shapes of the results of a plan that is not the last run's.
    fn meet(&mut self, plan: &Plan) {
        self.delivered.resize(plan.outputs().len(), Default::default());
        for ((_, shape), slot) in self.delivered.iter_mut().zip(plan.outputs()) {
            shape.clone_from(&slot.shape);
        }
    }

    /// The plan of the last run, unless the cache has dropped it.
    #[inline]
    pub fn plan(&self) -> Option<Arc<Entry<Plan>>> {
        self.plan.upgrade()
    }

    /// The shape of a result that went straight to the caller.
    #[inline]
    pub fn delivered_shape(&self, result: usize) -> Option<&[usize]> {
        self.delivered.get(result).filter(|(delivered, _)| *delivered).map(|(_, shape)| &**shape)
    }
}

/// An empty vector in the memory of another, whose elements differ only in their lifetime.
fn recycle<T, U>(vector: Vec<T>) -> Vec<U> {
    vector.into_iter().filter_map(|_| None).collect()
}

/// Runs some steps of a plan, and stops for the listeners of each result that those complete.
fn run_and_tell(
    plan: &Plan,
    steps: Range<usize>,
    (read, written): (&[&[u8]], &mut [&mut [u8]]),
    run: &mut Run,
) -> Result<()> {
    let (members, mut done) = (run.audience.members(), steps.start);
    let ends = members.clone().map(|(result, _)| plan.completion(result));
    while let Some(end) = ends.clone().filter(|&end| done < end && end < steps.end).min() {
        run.options.host.clone().stream()?.run(crate::plan::Launch {
            plan,
            steps: done..end,
            inputs: read,
            outputs: written,
            arena: run.arena,
            threads: run.options.threads,
            watcher: run.watcher,
        })?;
        tell(plan, end, written, run);
        done = end;
    }
    run.options.host.clone().stream()?.run(crate::plan::Launch {
        plan,
        steps: done..steps.end,
        inputs: read,
        outputs: written,
        arena: run.arena,
        threads: run.options.threads,
        watcher: run.watcher,
    })?;
    if !steps.is_empty() || plan.steps().is_empty() {
        tell(plan, steps.end, written, run);
    }
    Ok(())
}

/// Tells the listeners of the results that the first `done` steps have just completed.
fn tell(plan: &Plan, done: usize, written: &[&mut [u8]], run: &Run) {
    for (result, listener) in run.audience.members().filter(|&(at, _)| plan.completion(at) == done)
    {
        let Slot { dtype, shape } = &plan.outputs()[result];
        listener(*dtype, shape, written[result]);
    }
}

impl Segment {
    /// `by_value` says for each input whether planning needs its elements.
    pub fn new(graph: Graph, by_value: Vec<bool>, sole_outputs: Vec<Option<usize>>) -> Self {
        Self {
            graph: Blueprint::new(graph),
            sole_outputs,
            plans: Cache::new(by_value, CACHED_PLANS),
        }
    }

    /// Computes the results, into the caller's `outputs` where it can and else into `results`.
    pub fn run<'a>(
        &self,
        operands: impl Iterator<Item = Operand<'a>> + Clone,
        outputs: &[Output],
        (state, results): (&mut SegmentState, &mut Vec<Tensor>),
        run: &mut Run,
    ) -> Result<()> {
        let make = |key: &_| self.plan(key, run.options);
        let last = state.plan.as_ptr();
        let entry = self.plans.get(&mut state.plan, operands.clone(), make)?;
        let plan = &entry.made;
        if !ptr::eq(last, &*entry) {
            state.meet(plan);
        }
        run.watcher.planned(plan)?;
        if results.len() != plan.outputs().len() {
            results.resize(plan.outputs().len(), Tensor::zeros(DType::U8, &[0])?);
        }
        let (mut read, mut written): (Vec<&[u8]>, Vec<&mut [u8]>) =
            (take(&mut state.inputs), take(&mut state.outputs));
        // No result may be written over an input, not even one that only a later stage reads.
        if !outputs.is_empty() {
            read.extend(run.caller_inputs());
        }
        let slots = plan.outputs().iter().zip(plan.output_sizes()).zip(&self.sole_outputs);
        for (((slot, &size), sole), (result, (delivered, _))) in
            slots.zip(results.iter_mut().zip(&mut state.delivered))
        {
            let direct = match sole.and_then(|output| outputs.get(output)) {
                Some(&Output::Caller { buffer, capacity })
                    if size <= capacity.saturating_mul(slot.dtype.size()) =>
                {
                    let others = read.iter().copied().chain(written.iter().map(|bytes| &**bytes));
                    // SAFETY: the result is this output and fits it, and the steps use no memory
                    // of the caller's but its inputs and the outputs that are `written`.
                    unsafe { buffer.exclusive(size, others) }
                }
                _ => None,
            };
            *delivered = direct.is_some();
            written.push(match direct {
                Some(bytes) => bytes,
                None => result.overwrite(slot.dtype, &slot.shape)?,
            });
        }
        read.clear();
        read.extend(operands.map(|operand| operand.bytes));
        let steps = run.leg.steps(plan.steps());
        let done = run_and_tell(plan, steps, (&read, &mut written), run);
        (state.inputs, state.outputs) = (recycle(read), recycle(written));
        done
    }

    /// Whether operands of equal shapes get the same plan.
    pub fn is_planned_by_shapes(&self) -> bool {
        self.plans.is_keyed_by_shapes()
    }

    pub fn graph(&self) -> Result<Arc<Graph>> {
        self.graph.get()
    }

    /// Keeps its plans for good, and makes no more.
    pub fn trim(&self) {
        self.plans.freeze();
        self.graph.free();
    }

    /// The type of a result, if it is trimmed and these shapes alone choose one of its plans.
    pub fn planned_type(&self, result: usize, shapes: &[Shape]) -> Option<ValueType> {
        let Slot { dtype, shape } = &self.plans.frozen_for(shapes)?.outputs()[result];
        Some(ValueType::fixed(*dtype, shape))
    }

    pub fn latest_plan(&self) -> Option<Arc<Entry<Plan>>> {
        self.plans.latest()
    }

    /// Makes its plan, if every run would make the same.
    pub fn plan_ahead(&self, options: &Options) -> Result<()> {
        let graph = self.graph()?;
        let types = graph.inputs().iter().map(|port| &graph[port.value]);
        let fixed: Option<Vec<_>> = types.map(|ty| Some((ty.dtype, ty.known_shape()?))).collect();
        let Some(fixed) = fixed.filter(|_| self.is_planned_by_shapes()) else { return Ok(()) };
        let operands = fixed.iter().map(|(dtype, shape)| Operand {
            dtype: *dtype,
            shape,
            bytes: &[],
            tensor: None,
        });
        self.plans.get(&mut Weak::new(), operands, |key| self.plan(key, options)).map(drop)
    }

    fn plan(&self, key: &[(Shape, Option<Tensor>)], options: &Options) -> Result<Plan> {
        let plan = options.host.plan(&specialise(&*self.graph()?, key)?, options)?;
        log::debug!("{plan}");
        Ok(plan)
    }
}
