//! The build options, as flags.

use std::fs;

use crate::{Computation, files};
use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use serde_json::{Value, json};

use super::report::set_progress;
use super::usage::UsageError;

const DISABLED: &str = "disabled";
const USE_CACHE: &str = "use_cache";
/// The mode of tuning in which candidates are timed.
pub const TUNE_AND_CACHE: &str = "tune_and_cache";

/// How to compile. Each flag replaces its key in the file that `ODLA_CONFIG` names.
#[derive(clap::Args, Default, PartialEq, Eq)]
#[command(next_help_heading = "Build options")]
pub struct BuildArgs {
    /// How exact products have to be [default: exact].
    #[arg(long, value_parser = PossibleValuesParser::new(["exact", "high", "bf16", "fp16"]))]
    precision: Option<String>,
    /// Give each node steps of its own.
    #[arg(long)]
    no_fusing: bool,
    /// Neither choose layouts nor pack weights ahead.
    #[arg(long)]
    no_optimize_data: bool,
    /// Make every named value an output.
    #[arg(long)]
    debug: bool,
    /// Compute this value in place of the model's outputs. May be repeated.
    #[arg(long, value_name = "NAME")]
    outputs: Vec<String>,
    /// Whether to time the ways to compute each step, or to use the winners of an earlier timing.
    #[arg(long, value_name = "MODE")]
    #[arg(value_parser = PossibleValuesParser::new([DISABLED, USE_CACHE, TUNE_AND_CACHE]))]
    tuning: Option<String>,
    /// The file that keeps the winners of tuning. Without --tuning, they are used.
    #[arg(long, value_name = "FILE")]
    cache_file: Option<String>,
    /// Write a Graphviz file and a listing into this folder after each pass.
    #[arg(long, value_name = "DIR")]
    graph_dumps_dir: Option<String>,
    /// Hints for single nodes, such as '{"conv1": {"kernel": "direct"}}', or a file of them.
    #[arg(long, value_name = "JSON|FILE")]
    hints: Option<String>,
}

impl BuildArgs {
    /// Sets the options that were given, and has tuning move the progress bar.
    pub fn apply(&self, computation: &mut Computation) -> Result<()> {
        let implies_use = self.cache_file.is_some() && computation.tuning_mode() == DISABLED;
        let mode = self.tuning.as_deref().or(implies_use.then_some(USE_CACHE));
        let build = json!({
            "fusing": self.no_fusing.then_some(false),
            "optimize_data": self.no_optimize_data.then_some(false),
            "debug": self.debug.then_some(true),
            "outputs": self.trims().then_some(&self.outputs),
            "tuning": {"mode": mode, "cache_file": self.cache_file},
            "graph_dumps_dir": self.graph_dumps_dir,
            "hints": self.hints.as_deref().map(read_hints).transpose().context("--hints")?,
        });
        if *self != Self::default() {
            computation
                .configure(&json!({"precision": self.precision, "build": build}).to_string())?;
        }
        if mode.is_some() {
            check_tuning(computation)?;
        }
        Ok(computation
            .on_tuning(|_, done, total| set_progress((done + 1) as f64 / total as f64))?)
    }

    /// Whether some of the model's inputs may not be needed.
    pub fn trims(&self) -> bool {
        !self.outputs.is_empty()
    }
}

/// Refuses a mode that lacks its file, in the words of the flags.
fn check_tuning(computation: &Computation) -> Result<()> {
    let mode = computation.tuning_mode();
    match computation.tuning_cache_file() {
        None => ensure!(
            mode == DISABLED,
            UsageError(format!("--tuning {mode} needs --cache-file FILE"))
        ),
        Some(path) => ensure!(
            mode != USE_CACHE || path.try_exists().unwrap_or(true),
            "{}: the file does not exist: --tuning {TUNE_AND_CACHE} makes it",
            path.display()
        ),
    }
    Ok(())
}

fn read_hints(argument: &str) -> Result<Value> {
    if argument.trim_start().starts_with('{') {
        return serde_json::from_str(argument).context("this is not JSON");
    }
    files::claim_input(argument, "the hints")?;
    let bytes = fs::read(argument).with_context(|| format!("{argument} cannot be read"))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    serde_json::from_str(&text).with_context(|| format!("{argument} is not JSON"))
}
