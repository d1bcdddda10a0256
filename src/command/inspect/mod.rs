//! `odla inspect`.

use std::collections::HashMap;
use std::fmt;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use crate::{Context, files};
use anyhow::Result;
use serde_json::Value;

use crate::command::inputs::SampleArgs;
use crate::command::model::ModelArgs;
use crate::command::profile::{Label, Profile, RepeatArgs};
use crate::command::report::{Report, printable, render, size, table, time, with_status};

const EXAMPLES: &str = "\
Examples:
  odla inspect model.onnx                      List the steps that it compiles to
  odla inspect model.onnx --html model.html    Write a page with the graph, the times and the arena
  odla inspect model.odla -s 1x128 --json      Print the compilation info for these shapes";

/// Show what the compiler made of a model, and time each step.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Write one page that needs no other file, in place of the list.
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    #[command(flatten)]
    sample: SampleArgs,
    #[command(flatten)]
    repeat: RepeatArgs,
    #[command(flatten)]
    model: ModelArgs,
}

/// Does the work, and returns what to print.
pub fn inspect(Args { html, sample, repeat, model: args }: &Args, as_json: bool) -> Result<String> {
    let model = args.load()?;
    let inputs = sample.inputs(model.inputs(), &args.inputs)?;
    let mut context = model.context(&inputs)?;
    with_status("planning", || context.run())?;
    let profile = with_status("profiling", || repeat.profile(&mut context))?;
    let info = Inspection::new(&context, &profile, &args.file_name())?;
    let Some(page) = html else { return Ok(render(&info, as_json)) };
    files::write(page, |file| file.write_all(info.page().as_bytes()))?;
    let written = format!("wrote {}\n", printable(&page.to_string_lossy()));
    Ok(if as_json { render(&info, true) } else { written })
}

/// The page of `--html` for a model with this name, from so many runs with what is bound.
pub fn page(context: &mut Context, name: &str, runs: NonZeroUsize) -> Result<String> {
    context.run()?;
    let profile = RepeatArgs::times(runs).profile(context)?;
    Ok(Inspection::new(context, &profile, name)?.page())
}

/// The compilation info, with the time of each step.
struct Inspection(Value);

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Inspection {
    fn new(context: &Context, profile: &Profile, name: &str) -> Result<Self> {
        let mut info = Self(serde_json::from_str(&context.executable().info()?)?);
        info.add_times(profile);
        info.0["model"] = name.into();
        Ok(info)
    }

    /// Steps that a profile cannot tell apart have equal shares of their line in it.
    fn add_times(&mut self, profile: &Profile) {
        let label = |step: &Value| {
            let [source, kernel, result] = ["name", "kernel", "result"].map(|key| text(&step[key]));
            Label { kernel, result, source }
        };
        let mut counts = HashMap::<Label, f64>::new();
        for step in items(&self.0["steps"]) {
            *counts.entry(label(step)).or_default() += 1.0;
        }
        let lines: HashMap<_, _> = profile.steps().collect();
        for step in self.0["steps"].as_array_mut().into_iter().flatten() {
            let label = label(step);
            let (line, count) = (lines.get(&label), counts[&label]);
            step["seconds"] = line.map(|(time, _)| time.as_secs_f64() / count).into();
            step["calls"] = line.map(|&(_, calls)| (calls as f64 / count).ceil() as u64).into();
        }
    }

    /// The page's script reads the info as JSON and sets names only as text. Without a `<`, no name
    /// can end the element that holds the info.
    fn page(&self) -> String {
        format!(
            include_str!("page.html"),
            style = include_str!("page.css"),
            info = self.0.to_string().replace('<', "\\u003c"),
            script = [
                include_str!("model.js"),
                include_str!("names.js"),
                include_str!("charts.js"),
                include_str!("graph.js"),
                include_str!("page.js"),
            ]
            .join("\n"),
        )
    }
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(info) = self;
        let row = |(index, step): (usize, &Value)| {
            let blocks = step["blocks"].as_object().into_iter().flatten();
            let blocks: String = blocks.map(|(name, size)| format!(" {name}={size}")).collect();
            let fused = Some(items(&step["fused"]).len()).filter(|&count| count > 0);
            [
                index.to_string(),
                step["seconds"].as_f64().map(Duration::from_secs_f64).map(time).unwrap_or_default(),
                step["stage"].to_string(),
                text(&step["kernel"]) + &blocks,
                text(&step["result"]),
                text(&step["name"]) + &fused.map(|n| format!(" and {n} more")).unwrap_or_default(),
            ]
        };
        let heading = ["step", "time", "stage", "kernel", "result", "nodes"].map(Into::into);
        let steps = items(&info["steps"]).iter().enumerate().map(row);
        table(f, b">>><<<", [heading].into_iter().chain(steps))?;
        writeln!(f)?;
        let bytes = |key: &str| size(info[key].as_u64().unwrap_or(0));
        let figures = [
            ("kernels", text(&info["isa"])),
            ("threads", info["threads"].to_string()),
            ("arena", bytes("arena_bytes")),
            ("weights", bytes("weight_bytes")),
        ];
        let metadata = info["metadata"].as_object().into_iter().flatten();
        let metadata =
            metadata.map(|(key, value)| [key.escape_debug().to_string(), value.to_string()]);
        table(f, b"<<", figures.map(|(label, figure)| [label.into(), figure]))?;
        table(f, b"<<", metadata)
    }
}

impl Report for Inspection {
    fn json(&self) -> Value {
        self.0.clone()
    }
}
