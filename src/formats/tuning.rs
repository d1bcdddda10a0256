//! The tuning cache: a JSON file with the winners of any number of machines.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use super::file;
use crate::backend::Winners;
use crate::error::{Result, ensure, invalid};

const FORMAT: &str = "odla-rs tuning cache";
const VERSION: u64 = 1;

/// The winners, by the machine that they were timed on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TuningCache(pub BTreeMap<String, Winners>);

impl TuningCache {
    /// Reads the contents of a file. An empty one has no winners.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut json: Value = serde_json::from_str(&text)
            .map_err(|cause| invalid!("this is not a tuning cache, which is JSON: {cause}"))?;
        let (format, version) = (&json["format"], &json["version"]);
        ensure!(format == FORMAT, "expected the \"format\" {FORMAT:?}, found {format}");
        ensure!(version == VERSION, "expected the \"version\" {VERSION}, found {version}");
        let machines = serde_json::from_value(json["machines"].take());
        machines.map(Self).map_err(|cause| invalid!("\"machines\": {cause}"))
    }

    /// Reads the file at `path`.
    pub fn load(path: &Path) -> Result<Self> {
        file::parse(path, Self::parse)
    }

    /// Replaces the file at `path`. Readers see the old file or the whole new one.
    pub fn store(&self, path: &Path) -> Result<()> {
        let json = json!({"format": FORMAT, "version": VERSION, "machines": self.0});
        file::replace(path, [format!("{json:#}\n").as_bytes()])
    }
}
