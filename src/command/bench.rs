//! `odla bench`.

use std::fmt;
use std::time::{Duration, Instant};

use crate::{Context, TensorType, cpu};
use anyhow::{Context as _, Result};
use serde_json::{Value, json};

use super::inputs::SampleArgs;
use super::model::ModelArgs;
use super::profile::{Profile, RepeatArgs};
use super::report::{Report, port_json, size, table, time, with_status};

const EXAMPLES: &str = "\
Examples:
  odla bench model.onnx                        Time it on made-up inputs
  odla bench model.onnx --shape 1x128 -t 2     Choose the open sizes and the threads
  odla bench model.onnx inputs.npz --profile   See where the time goes";

/// The most runs that are timed. It bounds the memory for samples.
const MAX_RUNS: usize = 1_000_000;

/// Time a model, on made-up inputs where none are given.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Also time each step, and compare it with the peak speed of this CPU.
    #[arg(short, long)]
    profile: bool,
    #[command(flatten)]
    sample: SampleArgs,
    #[command(flatten)]
    repeat: RepeatArgs,
    #[command(flatten)]
    model: ModelArgs,
}

/// All that was measured.
pub struct Measurement {
    inputs: Vec<(String, TensorType)>,
    device: String,
    threads: usize,
    load: Duration,
    compile: Duration,
    /// It includes planning, and touching the arena for the first time.
    first_run: Duration,
    /// In ascending order.
    runs: Vec<Duration>,
    arena_size: usize,
    profile: Option<Profile>,
}

/// Loads, compiles and times the model.
pub fn measure(args: &Args) -> Result<Measurement> {
    let (model, load) = timed(|| args.model.load())?;
    let tensors = args.sample.inputs(model.inputs(), &args.model.inputs)?;
    let inputs: Vec<_> = tensors.iter().map(|(name, tensor)| (name.clone(), tensor.ty())).collect();

    let (mut context, compile) = timed(|| model.context(&tensors))?;
    let first = with_status("running", || time_run(&mut context));
    let first_run = first.with_context(|| format!("with the inputs {inputs:?}"))?;
    let runs = with_status("timing", || time_runs(args, &mut context))?;
    let profile =
        args.profile.then(|| with_status("profiling", || args.repeat.profile(&mut context)));
    let (profile, arena_size) = (profile.transpose()?, context.arena_size());
    let (device, threads) = (context.executable().device(), context.executable().threads());
    Ok(Measurement { inputs, device, threads, load, compile, first_run, runs, arena_size, profile })
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed()))
}

fn time_run(context: &mut Context) -> Result<Duration> {
    Ok(timed(|| Ok(context.run()?))?.1)
}

fn time_runs(args: &Args, context: &mut Context) -> Result<Vec<Duration>> {
    let mut runs = Vec::new();
    args.repeat.run(MAX_RUNS, || time_run(context).map(|time| runs.push(time)))?;
    runs.sort_unstable();
    Ok(runs)
}

impl Measurement {
    /// The fastest run, the median, and the 90th percentile.
    fn spread(&self) -> [Duration; 3] {
        [0, 50, 90].map(|percent| self.runs[(self.runs.len() - 1) * percent / 100])
    }
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(profile) = &self.profile {
            writeln!(f, "{profile}")?;
        }
        let ([fastest, median, slow], count) = (self.spread().map(time), self.runs.len());
        let inputs = self.inputs.iter().map(|(name, ty)| ("input", format!("{name} {ty}")));
        let figures = [
            ("device", self.device.clone()),
            ("kernels", cpu::instruction_set().into()),
            ("threads", self.threads.to_string()),
            ("arena", size(self.arena_size as u64)),
            ("load", time(self.load)),
            ("compile", time(self.compile)),
            ("first run", time(self.first_run)),
            ("run", format!("{median} (median of {count}; fastest {fastest}, 90% within {slow})")),
        ];
        table(f, b"<<", inputs.chain(figures).map(|(label, figure)| [label.into(), figure]))
    }
}

impl Report for Measurement {
    fn json(&self) -> Value {
        let [fastest, median, slow] = self.spread().map(|time| time.as_secs_f64());
        json!({
            "inputs": self.inputs.iter().map(|(name, ty)| port_json(name, ty)).collect::<Value>(),
            "device": self.device,
            "isa": cpu::instruction_set(),
            "threads": self.threads,
            "arena_bytes": self.arena_size,
            "load_seconds": self.load.as_secs_f64(),
            "compile_seconds": self.compile.as_secs_f64(),
            "first_run_seconds": self.first_run.as_secs_f64(),
            "runs": self.runs.len(),
            "min_seconds": fastest,
            "median_seconds": median,
            "p90_seconds": slow,
            "profile": self.profile.as_ref().map(Profile::json),
        })
    }
}
