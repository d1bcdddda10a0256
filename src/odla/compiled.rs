//! A compiled computation: a model, an executor for it, and the settings that both come from.

use std::sync::Arc;

use super::config::{Config, Items, Stages};
use super::engine_cache::EngineCache;
use super::tuning::{TuningListener, tuner};
use crate::backend::{DeviceName, Options, Precision, cpu};
use crate::engine::{Program, Progress};
use crate::error::{Result, ensure, invalid};
use crate::formats::{self, Dumps};
use crate::graph::Graph;
use crate::ops::Training;
use crate::passes::{FusedInto, Links, Observer, Ranges, SourceWeights, quantize_by_ranges};
use crate::serve::Executor;
use crate::serve::profiler::Timer;
use crate::session::{
    Id, Model, Name, Part, Port, PortKey, RunOptions, Session, Side, Signature, Target,
};
use crate::tensor::Tensor;

/// What a computation's items and configuration have set.
#[derive(Clone, Default, PartialEq)]
pub struct Settings {
    pub min_batch: Option<usize>,
    pub max_batch: Option<usize>,
    /// That of the items, which counts before the configuration's unless it is exact.
    pub precision: Precision,
    pub quantization: QuantizationItems,
    pub items: Items,
    pub config: Config,
    pub tuning_listener: Option<TuningListener>,
    pub cache: EngineCache,
}

/// What asks for a float computation to run in int8.
#[derive(Clone, Default, PartialEq)]
pub struct QuantizationItems {
    pub is_wanted: bool,
    pub ranges: Arc<Ranges>,
    /// The address or the size of a table, until the other one comes.
    pub unread: (Option<usize>, Option<usize>),
}

impl Settings {
    /// How to compile. Of a graph that no pass has seen, nothing is `fused_into` anything.
    pub(super) fn options(&self, fused_into: &FusedInto) -> Result<Options> {
        let Self { config, precision, tuning_listener, .. } = self;
        let tuner = tuner(config, tuning_listener).map_err(|error| error.within("tuning"))?;
        let dumps = config.build.graph_dumps_dir.as_deref().map(Dumps::new).transpose();
        let dumps = dumps.map_err(|error| error.within("graph dumps"))?;
        Ok(Options {
            threads: config.threads(),
            device: config.device.unwrap_or_default().open()?,
            precision: if *precision == Precision::Exact { config.precision } else { *precision },
            fusing: config.build.fusing,
            optimize_data: config.build.optimize_data,
            memory: config.memory(),
            order: Arc::new(config.order(fused_into)),
            hints: config.build.hints.clone(),
            tuner: tuner.map(Arc::new),
            observer: dumps.map(|dumps| Arc::new(dumps) as Arc<dyn Observer>),
            ..Options::default()
        })
    }
}

/// What a computation or an executable runs. Its clones share the model, and not the executor.
#[derive(Clone)]
pub struct Compiled {
    pub executor: Executor,
    /// The part of the model that it runs, if not the whole.
    pub part: Option<Part>,
    pub(super) settings: Settings,
    /// The digest of the graph that it was compiled from, if the engine cache took one.
    pub(super) source: Option<u64>,
    pub(super) fused_into: Arc<FusedInto>,
}

impl Compiled {
    /// Compiles a graph that still has the caller's ids.
    pub(super) fn new(
        graph: Graph,
        mut signature: Signature,
        settings: Settings,
        source_weights: Option<Arc<SourceWeights>>,
    ) -> Result<Self> {
        let Settings { min_batch, max_batch, quantization, items, config, cache, .. } = &settings;
        let (min, max) = (min_batch.unwrap_or(0), max_batch.unwrap_or(usize::MAX));
        ensure!(min <= max, "the minimum batch size {min} is above the maximum of {max}");
        for port in signature.arguments.iter_mut().filter(|port| port.ty.is_batched()) {
            port.limit(0, &(min..=max));
        }
        let mut graph = config.graph_to_run(graph, &mut signature)?;
        config.check_memory(&graph)?;
        Training::seal(&mut graph)?;
        if quantization.is_wanted {
            graph = quantize_by_ranges(graph, &quantization.ranges)?;
        }
        let policy = config.policy(*items, &graph, None)?;
        let options = Options { source_weights, ..settings.options(&FusedInto::new())? };
        options.hints.check_source(&graph, &options)?;
        let links = Links::of(&graph);
        let (mut program, source) =
            cache.program(graph, &options, config.observes_compilation())?;
        let fused_into = Arc::new(links.fused_into(&*program.graph()?));
        program.set_order(config.order(&fused_into));
        // Neither the time of tuning nor a hint that no plan can follow is left to the first run.
        if !options.hints.0.is_empty() || options.tuner.is_some_and(|tuner| tuner.is_timing()) {
            program.check_hints().and_then(|()| program.plan_ahead())?;
        }
        let executor = Executor::new(Model::new(signature, program)?.into(), policy);
        Ok(Self { executor, part: None, settings, source, fused_into })
    }

    pub fn model(&self) -> &Arc<Model> {
        &self.executor.model
    }

    /// Refuses a device that a call names, if the model was compiled for another.
    #[inline]
    pub fn expect_device(&self, named: Option<DeviceName>) -> Result<&Self> {
        match (named, self.settings.config.device.unwrap_or_default()) {
            (Some(named), own) if named != own => {
                Err(invalid!("it was compiled for the device {own}, and cannot run on {named}"))
            }
            _ => Ok(self),
        }
    }

    /// The stage of each id, if a pipeline's map gave them.
    pub(super) fn stages(&self) -> Stages {
        self.executor.policy.split.as_ref()?.map.clone()
    }

    /// The same model, behind an executor with the keys that `json` has.
    pub fn configured(&self, json: &[u8]) -> Result<Self> {
        let (mut own, graph) = (self.clone(), self.model().program.graph()?);
        let Settings { config, items, .. } = &mut own.settings;
        *config = config.with_executor_keys(json)?;
        let stages = self.stages().filter(|_| config.has_map_of(&self.settings.config));
        own.executor = Executor::new(self.model().clone(), config.policy(*items, &graph, stages)?);
        own.for_part(self.part.clone())
    }

    /// The same, for a part of the model or for the whole.
    pub fn for_part(self, part: Option<Part>) -> Result<Self> {
        let is_single = self.executor.policy.batches_in_buffer == 1;
        ensure!(is_single || part.is_none(), "a part takes one batch in each buffer");
        Ok(Self { part, ..self })
    }

    /// The compilation info, as JSON. What has fixed shapes is planned for it, if no run has been.
    pub fn info(&self) -> Result<String> {
        let program = self.model().inference()?;
        let graph = program.graph()?;
        program.plan_ahead()?;
        let split = self.executor.policy.split.clone().filter(|_| self.part.is_none());
        let report = program.report(split.map(|split| Progress::new(split, 0)))?;
        let mut info = formats::info(&graph, program.options(), &report, &self.fused_into);
        info["metadata"] = self.model().signature.metadata.pairs.iter().collect();
        Ok(info.to_string())
    }
}

/// Compiles a graph, runs it and returns its outputs.
pub(super) fn run_once(graph: Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let port = |value| Port::new(PortKey::default(), Id::None, graph[value].ty.clone());
    let [arguments, outputs]: [Vec<_>; 2] = [graph.inputs(), graph.outputs()]
        .map(|all| all.iter().map(|own| port(own.value)).collect());
    let (mut session, count) = (Session::default(), outputs.len());
    for (port, tensor) in arguments.iter().zip(inputs) {
        session.bind(Side::Argument, &Name::Key(&port.key), Target::Tensor(tensor.clone()));
    }
    let program =
        Program::compile(graph, &Options { threads: cpu::threads(), ..Options::default() })?;
    let model = Model::new(Signature { arguments, outputs, ..Signature::default() }, program)?;
    session.run(&model, &mut RunOptions::default(), Timer::start())?;
    (0..count).map(|index| session.result(index).cloned()).collect()
}
