//! What the subcommands share: loading a model and compiling it.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::{Computation, Context, Executable, Port, Tensor, cpu};
use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use serde_json::json;

use super::code::{self, CodeArgs};
use super::options::{BuildArgs, TUNE_AND_CACHE};
use super::report::with_status;

/// The model, and what to run it on.
#[derive(clap::Args)]
pub struct ModelArgs {
    /// An ONNX file, a stored executable, or the graph JSON of a TVM module.
    model: PathBuf,
    /// FILE.npz with arrays named as the inputs, NAME=FILE.npy, or FILE.npy for a model's only
    /// input.
    #[arg(value_name = "INPUT")]
    pub inputs: Vec<OsString>,
    /// The number of threads [default: ODLA_NUM_THREADS, or one for each core].
    #[arg(short, long, value_name = "N", value_parser = thread_count())]
    threads: Option<usize>,
    /// Where to run: cpu, cuda or cuda:N [default: cpu, or what a stored executable was compiled for].
    #[arg(long, value_name = "DEVICE")]
    device: Option<String>,
    #[command(flatten)]
    code: CodeArgs,
    #[command(flatten)]
    pub build: BuildArgs,
}

fn thread_count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=cpu::MAX_THREADS as u64)
}

/// What a model's file holds.
pub enum Model {
    Source(Computation),
    Compiled(Executable),
}

impl Model {
    /// What it takes.
    pub fn inputs(&self) -> &[Port] {
        match self {
            Self::Source(computation) => computation.inputs(),
            Self::Compiled(executable) => executable.inputs(),
        }
    }

    /// What it gives.
    pub fn outputs(&self) -> &[Port] {
        match self {
            Self::Source(computation) => computation.outputs(),
            Self::Compiled(executable) => executable.outputs(),
        }
    }

    /// Whether compiling and planning it times candidates.
    pub fn tunes(&self) -> bool {
        matches!(self, Self::Source(computation) if computation.tuning_mode() == TUNE_AND_CACHE)
    }

    /// Compiles it, unless it was stored.
    pub fn compile(self) -> Result<Executable> {
        match self {
            Self::Source(computation) => Ok(with_status("compiling", || computation.compile())?),
            Self::Compiled(executable) => Ok(executable),
        }
    }

    /// Compiles it, and binds its inputs.
    pub fn context(self, inputs: &[(String, Tensor)]) -> Result<Context> {
        let executable = self.compile()?;
        let mut context = executable.context();
        // `--outputs` may have left some unread.
        let is_taken = |name: &str| executable.inputs().iter().any(|port| port.name() == name);
        let mut taken = inputs.iter().filter(|(name, _)| is_taken(name));
        taken.try_for_each(|(name, tensor)| context.bind(name, tensor))?;
        Ok(context)
    }
}

impl ModelArgs {
    /// Reads the model's file.
    pub fn load(&self) -> Result<Model> {
        self.threads.map_or(Ok(()), cpu::set_threads)?;
        let mut model = with_status("loading", || match Executable::is_stored(&self.model) {
            true => self.code.load_stored(&self.model, self.device.as_deref()).map(Model::Compiled),
            false => self.code.load(&self.model).map(Model::Source),
        })?;
        code::claim_libraries()?;
        match &mut model {
            Model::Source(computation) => {
                if let Some(device) = &self.device {
                    computation.configure(&json!({"device": device}).to_string())?;
                }
                self.build.apply(computation)?;
            }
            Model::Compiled(_) => ensure!(
                self.build == BuildArgs::default(),
                "{} has been compiled, so build options cannot apply: give its source",
                self.model.display()
            ),
        }
        Ok(model)
    }

    /// The name of the model's file, without its folder.
    pub fn file_name(&self) -> String {
        self.model.file_name().unwrap_or_default().to_string_lossy().into()
    }
}
