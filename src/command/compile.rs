//! `odla compile`.

use std::fmt;
use std::fs::Metadata;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use super::inputs::SampleArgs;
use super::model::ModelArgs;
use super::report::{Report, size, table, time, with_status};

const EXAMPLES: &str = "\
Examples:
  odla compile model.onnx -o model.odla    Compile it once, so that it starts at once
  odla compile model.onnx -o model.odla --tuning tune_and_cache --cache-file tuning.json -s 1x128
                                           Also find the fastest kernels for this CPU and shape";

/// Compile a model, and store it as an executable.
///
/// Given inputs, shapes or tuning to do, it also runs the model once, so that the steps for those
/// shapes are checked and tuned.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where to store the executable.
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    #[command(flatten)]
    sample: SampleArgs,
    #[command(flatten)]
    model: ModelArgs,
}

/// What was stored.
pub struct Stored {
    path: PathBuf,
    /// A device or a pipe has no size.
    bytes: Option<u64>,
    timed_candidates: u64,
    time: Duration,
}

/// Loads, compiles and stores the model.
pub fn compile(Args { output, sample, model: args }: &Args) -> Result<Stored> {
    let (start, model) = (Instant::now(), args.load()?);
    let runs = model.tunes() || sample.has_shapes() || !args.inputs.is_empty();
    let inputs = if runs { sample.inputs(model.inputs(), &args.inputs)? } else { Vec::new() };
    let mut context = model.context(&inputs)?;
    if runs {
        with_status("planning", || context.run())?;
    }
    let executable = context.executable();
    let info: Value = serde_json::from_str(&executable.info()?)?;
    with_status("storing", || executable.store(output))?;
    Ok(Stored {
        path: output.clone(),
        bytes: output.metadata().ok().filter(Metadata::is_file).map(|file| file.len()),
        timed_candidates: info["timed_candidates"].as_u64().unwrap_or(0),
        time: start.elapsed(),
    })
}

impl fmt::Display for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = [
            ("stored", self.path.display().to_string()),
            ("size", self.bytes.map_or("unknown".into(), size)),
            ("tuning", format!("{} candidates timed", self.timed_candidates)),
            ("time", time(self.time)),
        ];
        table(f, b"<<", rows.map(|(label, figure)| [label.into(), figure]))
    }
}

impl Report for Stored {
    fn json(&self) -> Value {
        json!({
            "path": self.path.to_string_lossy(),
            "bytes": self.bytes,
            "timed_candidates": self.timed_candidates,
            "seconds": self.time.as_secs_f64(),
        })
    }
}
