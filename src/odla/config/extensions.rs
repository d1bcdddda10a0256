//! The extension libraries that a configuration lists.

use std::path::PathBuf;

use serde_json::Value;

use super::Config;
use super::keys::{expected, text};
use crate::backend::external::registry;
use crate::error::Result;

pub(super) fn paths(value: &Value) -> Result<Vec<PathBuf>> {
    let list = value.as_array().ok_or_else(|| expected("a list of paths", value))?;
    list.iter().map(|path| text(path).map(PathBuf::from)).collect()
}

impl Config {
    /// Registers the kernels of the libraries, unless `earlier` lists the same ones.
    ///
    /// Reading a configuration does not do this, since one may come from a stored executable.
    pub(in crate::odla) fn load_extensions(self, earlier: &Self) -> Result<Self> {
        if self.extensions != earlier.extensions {
            let loaded = self.extensions.iter().try_for_each(|path| registry::load_extension(path));
            loaded.map_err(|error| error.within("\"extensions\""))?;
        }
        Ok(self)
    }
}

/// Loads the extensions of the environment's configuration, for a stored executable.
pub(in crate::odla) fn load_configured_extensions() -> Result<()> {
    Config::from_environment().map(drop)
}
