//! Where the time of a run goes, by step and by kernel.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use crate::{Context, Step, cpu};
use anyhow::Result;
use serde_json::{Value, json};

use super::report::{Report, set_progress, table, time};

/// The fewest runs whose median means something.
const MIN_RUNS: usize = 3;
/// The most runs that are profiled. It bounds the memory for samples.
const MAX_RUNS: usize = 1000;

/// How often to run.
#[derive(clap::Args)]
pub struct RepeatArgs {
    /// How long to go on running.
    #[arg(long, default_value = "1", value_parser = seconds)]
    seconds: Duration,
    /// Run this many times instead.
    #[arg(long, value_name = "N", conflicts_with = "seconds")]
    runs: Option<NonZeroUsize>,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl RepeatArgs {
    /// So many times.
    pub fn times(runs: NonZeroUsize) -> Self {
        Self { seconds: Duration::ZERO, runs: Some(runs) }
    }

    /// Calls `run` as often as was asked for, but at most `limit` times.
    pub fn run(&self, limit: usize, mut run: impl FnMut() -> Result<()>) -> Result<()> {
        let start = Instant::now();
        let wanted = |&done: &usize| {
            let of = |count: usize| done as f64 / count as f64;
            let share = match self.runs {
                Some(runs) => of(runs.get()),
                None => of(MIN_RUNS).min(start.elapsed().div_duration_f64(self.seconds)),
            };
            set_progress(share.max(of(limit)));
            share < 1.0
        };
        (0..limit).take_while(wanted).try_for_each(|_| run())
    }

    /// Times each step, in as many runs.
    pub fn profile(&self, context: &mut Context) -> Result<Profile> {
        let mut recorder = Recorder::default();
        self.run(MAX_RUNS, || recorder.run(context))?;
        let (device, threads) = (context.executable().device(), context.executable().threads());
        Ok(recorder.finish((device == "cpu").then(|| cpu::peak_flops() * threads as f64)))
    }
}

/// What tells one line of a profile from another. The iterations of a loop share their lines.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Label {
    pub kernel: String,
    pub result: String,
    pub source: String,
}

/// What some steps cost in one run.
#[derive(Clone, Copy, Default)]
struct Cost {
    time: Duration,
    calls: usize,
    flops: usize,
}

impl Cost {
    fn add(&mut self, other: Self) {
        self.time += other.time;
        self.calls += other.calls;
        self.flops += other.flops;
    }

    /// Floating-point operations a second, for kernels that count them.
    fn speed(self) -> Option<f64> {
        (self.flops > 0).then(|| self.flops as f64 / self.time.as_secs_f64())
    }
}

/// Times the steps of several runs.
#[derive(Default)]
struct Recorder {
    /// In the order in which they first ran, each with its cost in every run.
    steps: Vec<(Label, Vec<Cost>)>,
    positions: HashMap<Label, usize>,
    runs: usize,
}

impl Recorder {
    /// Does one more run.
    fn run(&mut self, context: &mut Context) -> Result<()> {
        self.runs += 1;
        Ok(context.run_profiled(|step| self.record(step))?)
    }

    fn record(&mut self, step: Step) {
        let cost = Cost { time: step.time(), calls: 1, flops: step.flops() };
        let (kernel, result) = (step.kernel(), step.result().to_string());
        let label = Label { kernel, result, source: step.source().into() };
        let position = *self.positions.entry(label).or_insert_with_key(|label| {
            self.steps.push((label.clone(), Vec::new()));
            self.steps.len() - 1
        });
        let costs = &mut self.steps[position].1;
        costs.resize(self.runs, Cost::default());
        costs[self.runs - 1].add(cost);
    }

    /// The median cost of each step. `peak` is in floating-point operations a second.
    fn finish(self, peak: Option<f64>) -> Profile {
        let median = |(label, mut costs): (Label, Vec<Cost>)| {
            costs.sort_unstable_by_key(|cost| cost.time);
            (label, costs[(costs.len() - 1) / 2])
        };
        let steps: Vec<_> = self.steps.into_iter().map(median).collect();
        let (mut kernels, mut total) = (BTreeMap::<_, Cost>::new(), Cost::default());
        for (label, cost) in &steps {
            kernels.entry(label.kernel.clone()).or_default().add(*cost);
            total.add(*cost);
        }
        let mut kernels: Vec<_> = kernels.into_iter().collect();
        kernels.sort_by_key(|(_, cost)| Reverse(cost.time));
        Profile { steps, kernels, total, peak }
    }
}

/// The cost of a typical run.
pub struct Profile {
    steps: Vec<(Label, Cost)>,
    /// The slowest comes first.
    kernels: Vec<(String, Cost)>,
    total: Cost,
    peak: Option<f64>,
}

impl Profile {
    /// Each line, with its time and its calls in one run.
    pub fn steps(&self) -> impl Iterator<Item = (&Label, (Duration, usize))> {
        self.steps.iter().map(|(label, cost)| (label, (cost.time, cost.calls)))
    }

    fn row(&self, cost: Cost, [kernel, result, source]: [&str; 3]) -> [String; 8] {
        let percent = |part: f64, whole: f64| format!("{:.1}%", 100.0 * part / whole);
        [
            time(cost.time),
            percent(cost.time.as_secs_f64(), self.total.time.as_secs_f64().max(f64::MIN_POSITIVE)),
            cost.speed().map(|speed| format!("{:.1}", speed / 1e9)).unwrap_or_default(),
            cost.speed()
                .zip(self.peak)
                .map(|(speed, peak)| percent(speed, peak))
                .unwrap_or_default(),
            cost.calls.to_string(),
            kernel.into(),
            result.into(),
            source.into(),
        ]
    }

    fn cost_json(&self, cost: Cost) -> Value {
        json!({
            "seconds": cost.time.as_secs_f64(),
            "calls": cost.calls,
            "flops": cost.flops,
            "gflops_per_second": cost.speed().map(|speed| speed / 1e9),
            "share_of_peak": cost.speed().zip(self.peak).map(|(speed, peak)| speed / peak),
        })
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading = |result, source| {
            [["time", "share", "GFLOP/s", "of peak", "calls", "kernel", result, source]
                .map(Into::into)]
        };
        let steps = self.steps.iter().map(|(Label { kernel, result, source }, cost)| {
            self.row(*cost, [kernel, result, source])
        });
        table(f, b">>>>><<<", heading("result", "source").into_iter().chain(steps))?;
        writeln!(f)?;
        let kernels = self.kernels.iter().map(|(kernel, cost)| (kernel.as_str(), *cost));
        let totals = kernels.chain([("all", self.total)]);
        let totals = totals.map(|(kernel, cost)| self.row(cost, [kernel, "", ""]));
        table(f, b">>>>><<<", heading("", "").into_iter().chain(totals))?;
        let Some(peak) = self.peak else { return Ok(()) };
        writeln!(f, "\nThe peak for these threads is {:.1} GFLOP/s.", peak / 1e9)
    }
}

impl Report for Profile {
    fn json(&self) -> Value {
        let labelled = |cost: Cost, labels: &[(&str, &str)]| {
            let mut entry = self.cost_json(cost);
            labels.iter().for_each(|&(key, text)| entry[key] = text.into());
            entry
        };
        let steps = self.steps.iter().map(|(Label { kernel, result, source }, cost)| {
            labelled(*cost, &[("kernel", kernel), ("result", result), ("source", source)])
        });
        let kernels = self.kernels.iter().map(|(name, cost)| labelled(*cost, &[("kernel", name)]));
        json!({
            "peak_gflops_per_second": self.peak.map(|peak| peak / 1e9),
            "steps": steps.collect::<Value>(),
            "kernels": kernels.collect::<Value>(),
            "total": self.cost_json(self.total),
        })
    }
}
