//! The options that load native code: extension libraries and TVM modules.

#![expect(unsafe_code, reason = "runs the code that the user names")]

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::{Computation, Executable, Result, files};

/// The code that a model needs.
#[derive(clap::Args)]
pub struct CodeArgs {
    /// Load the custom operators of an extension library.
    #[arg(long, value_name = "FILE.so")]
    extension: Vec<PathBuf>,
    /// Take the model as a TVM graph, whose functions this library has.
    #[arg(long, value_name = "FILE.so")]
    tvm_library: Option<PathBuf>,
    /// The weights of that graph. Without them, they are inputs.
    #[arg(long, value_name = "FILE.params", requires = "tvm_library")]
    tvm_params: Option<PathBuf>,
    /// Let a stored executable load the libraries that it holds or names, and run their code.
    #[arg(long)]
    trust: bool,
}

impl CodeArgs {
    /// Loads the code, and then the model.
    pub fn load(&self, model: &Path) -> Result<Computation> {
        self.load_extensions()?;
        let Some(library) = &self.tvm_library else { return Computation::load(model) };
        // SAFETY: with `--tvm-library`, the user vouches for the library and its graph.
        unsafe { Computation::load_tvm(model, library, self.tvm_params.as_deref()) }
    }

    /// The same for a stored executable.
    pub fn load_stored(&self, model: &Path, device: Option<&str>) -> Result<Executable> {
        self.load_extensions()?;
        match (self.trust, device) {
            // SAFETY: with `--trust`, the user vouches for the file.
            (true, None) => unsafe { Executable::load_trusted(model) },
            // SAFETY: as above.
            (true, Some(device)) => unsafe { Executable::load_trusted_on(model, device) },
            (false, None) => Executable::load(model),
            (false, Some(device)) => Executable::load_on(model, device),
        }
    }

    fn load_extensions(&self) -> Result<()> {
        // SAFETY: with `--extension`, the user vouches for the library.
        self.extension.iter().try_for_each(|path| unsafe { Computation::load_extension(path) })
    }
}

/// Protects the files of all the code that is loaded. Only the system knows them all: some are
/// searched for by name, and some are needed by others.
pub fn claim_libraries() -> Result<()> {
    // A line has the addresses, the permissions, three numbers and the path.
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let mut paths = maps.split(|&byte| byte == b'\n').filter_map(|line| {
        let (fields, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
        fields.contains(&b'x').then(|| OsStr::from_bytes(path))
    });
    paths.try_for_each(|path| files::claim_input(path, "the library"))
}
