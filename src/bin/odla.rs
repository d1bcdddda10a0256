//! The `odla` command.

use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    odla_rs::command::main(env::args_os()).into()
}
