//! Programs: optimised graphs that plan themselves for the shapes of each run.

mod cache;
mod constants;
mod control;
mod legs;
mod listeners;
mod merge;
mod partition;
mod parts;
mod report;
mod segment;
mod shortcut;
mod specialise;
mod stages;
mod trim;
mod variant;
mod workspace;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use legs::Leg;
pub use legs::{Progress, Route};
use listeners::Audience;
pub use listeners::Listener;
pub use merge::{Job, Merger};
use partition::partition;
pub use parts::Parts;
pub use report::{Allocation, PlanReport, StepReport, TensorReport};
pub use specialise::{output_type, shape_query};
use stages::{ResultId, Source, Stage, Wired, Work};
use trim::Blueprint;
pub use workspace::Workspace;
use workspace::{StageState, State};

use crate::backend::Options;
use crate::error::{Result, ensure};
use crate::graph::{Graph, Port, ValueType};
use crate::passes::Portable;
use crate::plan::Order;
use crate::plan::{Arena, Input, Output, Watcher};
use crate::sys::Mutex;
use crate::tensor::{DType, Tensor, shape};

/// A compiled graph. Any number of threads may run it at once, each with its own [`Workspace`].
#[derive(Debug)]
pub struct Program {
    /// Tells a workspace whether it has met this program.
    id: u64,
    graph: Blueprint,
    portable: Mutex<Portable>,
    /// All of the graph that a run needs.
    ports: Graph,
    options: Options,
    stages: Vec<Stage>,
    outputs: Vec<ResultId>,
}

/// What every stage of one run uses.
struct Run<'a> {
    graph: &'a Graph,
    options: &'a Options,
    inputs: &'a [Input],
    arena: &'a mut Arena,
    watcher: &'a mut dyn Watcher,
    leg: Leg<'a>,
    audience: Audience<'a>,
}

impl<'a> Run<'a> {
    fn caller_inputs<'b>(&self) -> impl Iterator<Item = &'b [u8]> + use<'a, 'b>
    where
        'a: 'b,
    {
        let (graph, inputs) = (self.graph, self.inputs);
        inputs.iter().zip(graph.inputs()).map(|(input, port)| input.bytes(graph[port.value].dtype))
    }
}

/// An operand of a stage, wherever it lies.
#[derive(Clone, Copy)]
struct Operand<'a> {
    dtype: DType,
    shape: &'a [usize],
    bytes: &'a [u8],
    /// Unless it lies in the caller's memory.
    tensor: Option<&'a Tensor>,
}

impl Operand<'_> {
    fn to_tensor(self) -> Result<Tensor> {
        self.tensor
            .cloned()
            .map_or_else(|| Tensor::from_bytes(self.dtype, self.shape, self.bytes), Ok)
    }

    /// Whether it has the elements of a tensor of its own type and shape.
    fn holds(self, other: &Tensor) -> bool {
        self.tensor.map_or_else(|| self.bytes == other.bytes(), |tensor| tensor == other)
    }
}

impl Program {
    /// Optimises `graph` and packs its weights, with the help of `team`.
    pub fn compile(graph: Graph, options: &Options) -> Result<Self> {
        let (graph, portable) = options.prepare(graph)?;
        let program = Self::new(Arc::new(graph), &Options { observer: None, ..options.clone() })?;
        Ok(Self { portable: Mutex::new(portable), ..program })
    }

    /// The program of a graph that was optimised with these options, and then stored.
    pub fn assemble(mut graph: Graph, portable: Portable, options: &Options) -> Result<Self> {
        options.restore(&mut graph)?;
        Ok(Self { portable: Mutex::new(portable), ..Self::new(Arc::new(graph), options)? })
    }

    fn new(graph: Arc<Graph>, options: &Options) -> Result<Self> {
        let Wired { stages, outputs, .. } = stages::wire(&graph, &[], options)?;
        Self::of_stages(graph, options, stages, outputs)
    }

    fn of_stages(
        graph: Arc<Graph>,
        options: &Options,
        stages: Vec<Stage>,
        outputs: Vec<ResultId>,
    ) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let (ports, graph) = (trim::ports_of(&graph)?, Blueprint::new(graph));
        let portable = Mutex::default();
        Ok(Self { id, graph, portable, ports, options: options.clone(), stages, outputs })
    }

    /// Changes what is asked of the order of steps, before anything has been planned.
    pub fn set_order(&mut self, order: Order) {
        self.options.order = Arc::new(order);
    }

    /// The optimised graph. Its ports have the names, order and element types of the source.
    /// A trimmed program has none.
    pub fn graph(&self) -> Result<Arc<Graph>> {
        self.graph.get()
    }

    /// What a stored executable needs besides that graph, if the program was compiled or assembled.
    pub fn portable(&self) -> Portable {
        self.portable.lock().clone()
    }

    /// Refuses hints.
    pub fn check_hints(&self) -> Result<()> {
        let graph = self.graph()?;
        let parts = partition(&graph);
        self.options
            .hints
            .check_optimised(&graph, &parts.iter().map(|p| p.nodes()).collect::<Vec<_>>())
    }

    /// Whether a run is one plan, so that all its steps are known before the first.
    pub fn is_one_plan(&self) -> bool {
        self.stages.iter().filter(|stage| !matches!(stage.work, Work::Forward)).count() <= 1
    }

    /// Computes the outputs. Those beyond the end of `outputs` are unbound.
    pub fn run(
        &self,
        inputs: &[Input],
        outputs: &[Output],
        workspace: &mut Workspace,
    ) -> Result<()> {
        self.run_watched(inputs, outputs, workspace, &mut ())
    }

    /// Like [`Program::run`], and tells `watcher` of each step.
    pub fn run_watched(
        &self,
        inputs: &[Input],
        outputs: &[Output],
        workspace: &mut Workspace,
        watcher: &mut dyn Watcher,
    ) -> Result<()> {
        self.resume(Job { inputs, outputs, workspace }, watcher, None).map(drop)
    }

    /// Runs a job to its end or, given a route, from `Progress` to wherever the route stops.
    /// Says whether the end was reached. Any thread may run the next leg of the same job.
    pub fn resume(
        &self,
        mut job: Job,
        watcher: &mut dyn Watcher,
        leg: Option<(&mut Progress, &mut dyn Route)>,
    ) -> Result<bool> {
        let is_whole = leg.is_none();
        if is_whole && let Some(done) = self.take_shortcut(&mut job, watcher) {
            return done.map(|()| true);
        }
        job.workspace.forget_outputs();
        self.check_inputs(job.inputs, |_| true)?;
        let run = Job { workspace: job.workspace, ..job };
        let has_ended = self.run_stages(0..self.stages.len(), run, watcher, leg)?;
        if is_whole {
            self.open_shortcut(job);
        }
        Ok(has_ended)
    }

    /// Refuses inputs that are not of the graph's types, among those that will be read.
    fn check_inputs(&self, inputs: &[Input], is_read: impl Fn(usize) -> bool) -> Result<()> {
        let (expected, found) = (self.ports.inputs().len(), inputs.len());
        ensure!(expected == found, "expected {expected} inputs, found {found}");
        for index in (0..found).filter(|&index| is_read(index)) {
            let Port { name, value } = &self.ports.inputs()[index];
            let checked = check_input(&inputs[index], &self.ports[*value]);
            checked.map_err(|error| error.within(format_args!("input {name:?}")))?;
        }
        Ok(())
    }

    /// Like [`Program::resume`], for a run that takes only these stages, on checked inputs.
    fn run_stages(
        &self,
        stages: Range<usize>,
        Job { inputs, outputs, workspace }: Job,
        watcher: &mut dyn Watcher,
        leg: Option<(&mut Progress, &mut dyn Route)>,
    ) -> Result<bool> {
        let mut turn = workspace.take_turn(self.options.memory.shared.as_ref(), watcher)?;
        let Workspace { arena, state, outputs: results, listeners, .. } = workspace;
        let arena = turn.as_deref_mut().unwrap_or(arena);
        for (output, port) in outputs.iter().zip(self.ports.outputs()) {
            if let Output::Caller { buffer, .. } = output {
                let aligned = buffer.check_alignment(self.ports[port.value].dtype);
                aligned.map_err(|error| error.within(format_args!("output {:?}", port.name)))?;
            }
        }
        let (graph, options, leg) = (&self.ports, &self.options, Leg::new(stages.clone(), leg));
        let audience = Audience { listeners: &listeners.0, outputs: &self.outputs, stage: 0 };
        let run = &mut Run { graph, options, inputs, arena, watcher, leg, audience };
        if !self.execute(outputs, state, run)? {
            return Ok(false);
        }
        for ((output, port), &result) in outputs.iter().zip(self.ports.outputs()).zip(&self.outputs)
        {
            if stages.contains(&result.stage) && state.delivered_shape(result).is_none() {
                let written = output.write(state.tensor(result));
                written.map_err(|error| error.within(format_args!("output {:?}", port.name)))?;
            }
        }
        results.extend(self.outputs.iter().map(|&id| (id.stage < stages.end).then_some(id)));
        Ok(true)
    }

    /// Runs the stages that the leg takes, on checked inputs, and says whether none is left.
    fn execute(&self, outputs: &[Output], state: &mut State, run: &mut Run) -> Result<bool> {
        let inputs = run.inputs;
        state.prepare(self.id, self.stages.len());
        let stages = self.stages.iter().enumerate().take(run.leg.stages.end);
        for (index, stage) in stages.skip(run.leg.stage()) {
            run.audience.stage = index;
            let (earlier, rest) = state.stages.split_at_mut(index);
            let StageState { results, segment, control } = &mut rest[0];
            let operands =
                stage.operands.iter().map(|source| self.operand(source, inputs, earlier));
            match &stage.work {
                Work::Segment(work) => work.run(operands, outputs, (segment, results), run)?,
                Work::Control(_, source) if !run.leg.takes_node(source) => {}
                Work::Control(work, source) => {
                    // Nested results can then be overwritten in place.
                    results.clear();
                    let done = work.run(operands, control.get_or_insert_default(), run);
                    *results =
                        done.map_err(|error| error.within(format_args!("node {source:?}")))?;
                }
                Work::Forward => forward(operands, results)?,
            }
            if !run.leg.passes(index) {
                return Ok(false);
            }
            if !matches!(stage.work, Work::Segment(_)) {
                run.audience.tell(results);
            }
        }
        Ok(true)
    }

    #[inline]
    fn operand<'a>(
        &self,
        source: &'a Source,
        inputs: &'a [Input],
        earlier: &'a [StageState],
    ) -> Operand<'a> {
        let tensor = match *source {
            Source::Constant(ref tensor) => tensor,
            Source::Result(ResultId { stage, index }) => &earlier[stage].results[index],
            Source::Input(index) => match &inputs[index] {
                Input::Owned(tensor) => tensor,
                input => {
                    let dtype = self.ports[self.ports.inputs()[index].value].dtype;
                    let (shape, bytes) = (input.shape(), input.bytes(dtype));
                    return Operand { dtype, shape, bytes, tensor: None };
                }
            },
        };
        let (dtype, shape, bytes) = (tensor.dtype(), tensor.shape(), tensor.bytes());
        Operand { dtype, shape, bytes, tensor: Some(tensor) }
    }
}

#[inline]
fn check_input(input: &Input, declared: &ValueType) -> Result<()> {
    shape::element_count(input.shape())?;
    let dtype = match input {
        Input::Caller { buffer, .. } => {
            buffer.check_alignment(declared.dtype).map(|()| declared.dtype)?
        }
        Input::Owned(tensor) => tensor.dtype(),
    };
    let fits = dtype == declared.dtype && declared.admits(input.shape());
    ensure!(fits, "expected {declared}, found {dtype}{:?}", input.shape());
    Ok(())
}

/// Makes the results equal the operands. The caller's memory is copied, since an output may lie
/// over it.
fn forward<'a>(
    operands: impl Iterator<Item = Operand<'a>>,
    results: &mut Vec<Tensor>,
) -> Result<()> {
    for (index, operand) in operands.enumerate() {
        match (results.get_mut(index), operand.tensor) {
            (None, _) => results.push(operand.to_tensor()?),
            (Some(result), Some(tensor)) => result.clone_from(tensor),
            (Some(result), None) => {
                result.overwrite(operand.dtype, operand.shape)?.copy_from_slice(operand.bytes);
            }
        }
    }
    Ok(())
}
