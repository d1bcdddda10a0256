//! What the subcommands share: loading a model and compiling it.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use odla_rs::{Computation, Context, Executable, Port, Tensor, cpu};

use crate::code::CodeArgs;
use crate::report::with_status;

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
    #[command(flatten)]
    code: CodeArgs,
}

fn thread_count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=cpu::MAX_THREADS as u64)
}

/// What a model's file holds.
pub enum Model {
    Source(Computation),
    Stored(Executable),
}

impl Model {
    pub fn inputs(&self) -> &[Port] {
        match self {
            Self::Source(computation) => computation.inputs(),
            Self::Stored(executable) => executable.inputs(),
        }
    }

    pub fn outputs(&self) -> &[Port] {
        match self {
            Self::Source(computation) => computation.outputs(),
            Self::Stored(executable) => executable.outputs(),
        }
    }
}

impl ModelArgs {
    /// Reads the model's file.
    pub fn load(&self) -> Result<Model> {
        self.threads.map_or(Ok(()), cpu::set_threads)?;
        Ok(with_status("loading", || match Executable::is_stored(&self.model) {
            true => self.code.load_stored(&self.model).map(Model::Stored),
            false => self.code.load(&self.model).map(Model::Source),
        })?)
    }

    /// Compiles the model unless it was stored, and binds its inputs.
    pub fn compile(&self, model: Model, inputs: &[(String, Tensor)]) -> Result<Context> {
        let executable = match model {
            Model::Source(computation) => with_status("compiling", || computation.compile())?,
            Model::Stored(executable) => executable,
        };
        let mut context = executable.context();
        inputs.iter().try_for_each(|(name, tensor)| context.bind(name, tensor))?;
        Ok(context)
    }
}
