//! A compiled computation: its program, and the ports that requests are matched to.

use std::sync::Arc;

use crate::backend::Precision;

use super::config::{Config, Items, Policy};
use super::engine_cache::EngineCache;
use super::shapes::Shapes;
use super::signature::{Signature, has_dynamic_batch};
use super::statics::Latest;
use super::trainer::Trainer;
use super::{Listener, Value, profiler};
use crate::backend::Options;
use crate::engine::{Job, Program, Workspace};
use crate::error::{Result, ensure, error};
use crate::formats::Dumps;
use crate::graph::{Graph, ValueType};
use crate::ops::Training;
use crate::passes::{FusedInto, Links, Observer, RunMode};
use crate::plan::{Input, Output, Watcher};
use crate::tensor::Tensor;

/// What a computation's items and configuration have set.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Settings {
    pub min_batch: Option<usize>,
    pub max_batch: Option<usize>,
    pub precision: Precision,
    pub items: Items,
    pub config: Config,
    pub tuning_listener: Option<Listener>,
    pub cache: EngineCache,
}

impl Settings {
    /// How to compile for a team of up to `threads`. A graph that no pass has seen has no `fused_into`.
    pub(super) fn options(&self, threads: usize, fused_into: &FusedInto) -> Result<Options> {
        let build = &self.config.build;
        let tuner = self.tuner().map_err(|error| error.within("tuning"))?;
        let dumps = build.graph_dumps_dir.as_deref().map(Dumps::new).transpose();
        let dumps = dumps.map_err(|error| error.within("graph dumps"))?;
        Ok(Options {
            threads,
            precision: self.precision,
            fusing: build.fusing,
            optimize_data: build.optimize_data,
            memory: self.config.memory(),
            order: Arc::new(self.config.order(fused_into)),
            hints: build.hints.clone(),
            tuner: tuner.map(Arc::new),
            observer: dumps.map(|dumps| Arc::new(dumps) as Arc<dyn Observer>),
            ..Options::default()
        })
    }

    /// Compiles a graph that still has the caller's ids.
    fn compile(&self, graph: Graph, threads: usize) -> Result<(Program, Provenance)> {
        let options = self.options(threads, &FusedInto::new())?;
        options.hints.check_source(&graph, &options)?;
        let lineage = Links::of(&graph);
        let (mut program, source) = self.program(graph, &options)?;
        let optimised = program.graph()?;
        program.check_hints()?;
        let fused_into = lineage.fused_into(&optimised);
        drop(optimised);
        program.set_order(self.config.order(&fused_into));
        // Neither the time of tuning nor a hint that no plan can follow is left to the first run.
        if !options.hints.0.is_empty() || options.tuner.is_some_and(|tuner| tuner.is_timing()) {
            program.plan_ahead()?;
        }
        Ok((program, Provenance { source, fused_into }))
    }
}

/// What ties a program to the graph that it was compiled from.
pub(super) struct Provenance {
    /// The digest of that graph, if the engine cache took one.
    pub source: Option<u64>,
    pub fused_into: FusedInto,
}

/// What computations and executables run. Any number of requests may run it at once.
pub(crate) struct Model {
    /// Contexts keep this, and so do not keep the weights alive.
    pub(super) signature: Arc<Signature>,
    pub(super) program: Program,
    /// If there are variables or dropout. The program is then that for inference.
    pub(super) trainer: Option<Trainer>,
    pub(super) statics: Latest,
    pub(super) policy: Policy,
    pub(super) settings: Settings,
    pub(super) provenance: Provenance,
}

impl Model {
    pub(super) fn compile(
        graph: Graph,
        mut signature: Signature,
        settings: &Settings,
    ) -> Result<Arc<Self>> {
        let (min, max) =
            (settings.min_batch.unwrap_or(0), settings.max_batch.unwrap_or(usize::MAX));
        ensure!(min <= max, "the minimum batch size {min} is above the maximum of {max}");
        for port in signature.arguments.iter_mut().filter(|port| has_dynamic_batch(&port.ty)) {
            port.limit(0, &(min..=max));
        }
        let mut graph = settings.config.graph_to_run(graph, &mut signature)?;
        settings.config.check_memory(&graph)?;
        Training::seal(&mut graph)?;
        let policy = settings.config.policy(settings.items, &graph)?;
        let (program, provenance) = settings.compile(graph, policy.threads)?;
        Self::new(signature, program, policy, settings.clone(), provenance)
    }

    pub(super) fn new(
        signature: Signature,
        program: Program,
        policy: Policy,
        settings: Settings,
        provenance: Provenance,
    ) -> Result<Arc<Self>> {
        let (signature, (program, trainer)) = (Arc::new(signature), Trainer::split(program)?);
        let statics = Latest::default();
        let model =
            Arc::new(Self { signature, program, trainer, statics, policy, settings, provenance });
        for place in model.signature.outputs.iter().filter_map(|port| port.value.place()) {
            place.model.get_or_init(|| Arc::downgrade(&model));
        }
        Ok(model)
    }

    /// The optimised graph.
    pub(super) fn graph(&self) -> Result<Arc<Graph>> {
        self.trainer.as_ref().map_or(&self.program, Trainer::whole).graph()
    }

    /// Frees what only compiling and planning need.
    pub fn trim(&self) -> Result<()> {
        if self.trainer.is_some() {
            return Err(error!(Failure, "a model with variables or dropout needs its graph"));
        }
        let statics = self.statics.snapshot();
        let program = statics.program(self)?;
        program.expect_planned()?;
        program.trim();
        self.program.trim();
        Ok(())
    }

    /// The trainer, if a run needs it. No executor merges such a run or cuts it into stages.
    pub(super) fn trainer_for(&self, is_training: bool) -> Option<&Trainer> {
        self.trainer.as_ref().filter(|trainer| trainer.takes(is_training))
    }

    /// Whether every kind of run is one plan.
    pub(super) fn is_one_plan(&self) -> bool {
        self.trainer.as_ref().map_or(&self.program, Trainer::whole).is_one_plan()
    }

    /// The program for one kind of run.
    pub(super) fn program_for(&self, is_training: bool, variant: RunMode) -> Result<&Program> {
        self.trainer_for(is_training).map_or(Ok(&self.program), |trainer| trainer.program(variant))
    }

    /// Runs one of its programs on the calling thread, and on the workers that are idle.
    pub(super) fn run_program(
        &self,
        program: &Program,
        job: Job,
        watcher: &mut dyn Watcher,
    ) -> Result<()> {
        let run = |watcher: &mut dyn Watcher| program.resume(job, watcher, None);
        Self::work(self.policy.threads, watcher, run).map(drop)
    }

    /// Calls `run` with a team of up to `threads`, and a watcher that serves the profiler too.
    pub(super) fn work<T>(
        _threads: usize,
        watcher: &mut dyn Watcher,
        run: impl FnOnce(&mut dyn Watcher) -> T,
    ) -> T {
        profiler::watch(watcher, |watcher| run(watcher))
    }

    /// The type that `shapes` imply for an output, if they are complete.
    pub(super) fn output_type(&self, output: &Value, shapes: &Shapes) -> Option<Result<ValueType>> {
        if let Ok(graph) = self.program.graph() {
            return shapes.imply(&graph, &self.signature, output);
        }
        let (index, shapes) = (self.signature.output_index(output)?, shapes.all(&self.signature)?);
        self.statics.snapshot().program(self).ok()?.planned_type(index, &shapes).map(Ok)
    }
}

/// Compiles a graph, runs it and returns its outputs.
pub(super) fn run_once(graph: Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let outputs = vec![Output::Unbound; graph.outputs().len()];
    let inputs: Vec<Input> = inputs.iter().cloned().map(Input::Owned).collect();
    let mut workspace = Workspace::default();
    let model = Model::compile(graph, Signature::default(), &Settings::default())?;
    let job = Job { inputs: &inputs, outputs: &outputs, workspace: &mut workspace };
    model.run_program(&model.program, job, &mut ())?;
    (0..outputs.len()).map(|index| unbound(&workspace, index).cloned()).collect()
}

/// An output that a successful run left unbound.
pub(super) fn unbound(workspace: &Workspace, index: usize) -> Result<&Tensor> {
    workspace.output(index).ok_or_else(|| error!(Internal, "the run lost output {index}"))
}
