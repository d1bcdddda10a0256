//! The `odla` command: runs, times, compiles and inspects models from the shell. It uses only the Rust
//! API, and is in the library so that the Python package can be the command too.

mod arrays;
mod bench;
mod code;
mod compile;
mod inputs;
mod inspect;
mod model;
mod npy;
mod options;
mod profile;
mod report;
mod run;
mod usage;

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::{Error, ErrorKind, files};
use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};

pub use inspect::page;
pub use report::start_logging;
use usage::UsageError;

const EXAMPLES: &str = "\
Examples:
  odla run model.onnx                          Say what the model takes and gives
  odla run model.onnx inputs.npz -o out.npz    Run it, and save the outputs
  odla bench model.onnx --profile              Time it, step by step
  odla compile model.onnx -o model.odla        Compile it once, so that it starts at once
  odla inspect model.onnx --html model.html    See what the compiler made of it

Exit status:
  0  success
  1  a file or an input is wrong, or the run failed
  2  the command line is wrong
  3  the model needs an operator or an element type that is not supported
  4  there is not enough memory";

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  source <(odla completions bash)                                 In this shell
  odla completions fish > ~/.config/fish/completions/odla.fish    For good";

/// Runs, times, compiles and inspects ONNX models.
#[derive(Parser)]
#[command(name = "odla", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print JSON instead of text.
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Bench(bench::Args),
    Compile(compile::Args),
    Inspect(inspect::Args),
    /// Print a script that completes this command in a shell.
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions {
        /// The shell.
        shell: clap_complete::Shell,
    },
}

/// Carries out a command line, and gives the exit status. Help and a wrong line end the process.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let cli =
        Cli::try_parse_from(arguments).unwrap_or_else(|error| usage::suggest_run(error).exit());
    report::start_logging();
    let Err(error) = files::keep_apart(|| cli.run()) else { return 0 };
    // If standard error is closed too, the status is all that is left.
    let _ = writeln!(io::stderr(), "error: {}", report::printable(&format!("{error:#}")));
    exit_status(&error)
}

fn exit_status(error: &anyhow::Error) -> u8 {
    match (error.downcast_ref().map(Error::kind), error.downcast_ref().map(io::Error::kind)) {
        (Some(ErrorKind::UnsupportedOp | ErrorKind::UnsupportedType), _) => 3,
        (Some(ErrorKind::OutOfMemory), _) | (_, Some(io::ErrorKind::OutOfMemory)) => 4,
        _ if error.is::<UsageError>() => 2,
        _ => 1,
    }
}

impl Cli {
    fn run(&self) -> Result<()> {
        let output = self.output();
        output.map_or(Ok(()), files::claim_output)?;
        let report = self.execute()?;
        // The report would become part of the file.
        if output.is_some_and(is_standard_output) { Ok(()) } else { print(&report) }
    }

    /// The file that the command is to write.
    fn output(&self) -> Option<&Path> {
        match &self.command {
            Command::Run(args) => args.output.as_ref().map(arrays::Destination::path),
            Command::Compile(args) => Some(&args.output),
            Command::Inspect(args) => args.html.as_deref(),
            Command::Bench(_) | Command::Completions { .. } => None,
        }
    }

    /// Does the work, and returns what goes to standard output.
    fn execute(&self) -> Result<String> {
        Ok(match &self.command {
            Command::Run(args) => run::run(args, self.json)?,
            Command::Bench(args) => report::render(&bench::measure(args)?, self.json),
            Command::Compile(args) => report::render(&compile::compile(args)?, self.json),
            Command::Inspect(args) => inspect::inspect(args, self.json)?,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(*shell, &mut Self::command(), "odla", &mut script);
                String::from_utf8(script)?
            }
        })
    }
}

fn is_standard_output(path: &Path) -> bool {
    let inode = |path: &Path| fs::metadata(path).map(|found| (found.dev(), found.ino())).ok();
    inode(path).is_some_and(|own| inode("/dev/stdout".as_ref()) == Some(own))
}

fn print(output: &str) -> Result<()> {
    match io::stdout().write_all(output.as_bytes()).and_then(|()| io::stdout().flush()) {
        // A reader such as `head` has seen all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}
