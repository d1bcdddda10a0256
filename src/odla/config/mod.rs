//! The configuration of a computation: JSON, with the keys of Graphcore's odla_popart and a few of
//! our own. docs/configuration.md describes it.

mod build;
mod layers;
mod memory;
mod models;
mod policy;
mod stage_map;
mod stored;
mod values;

use std::io::ErrorKind;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::{env, fs};

pub use build::{Selection, Tuning};
use layers::Layers;
pub use policy::{Items, Stages};
use serde::Deserialize;
use serde_json::{Value, json};
use stage_map::StageMap;
pub use stored::machine_key;
use values::{Count, Whole, precision, unused};

use crate::backend::cpu::MAX_THREADS;
use crate::backend::external::registry;
use crate::backend::{DeviceName, Precision};
use crate::error::{Result, ensure, error, invalid};
use crate::formats::file::claims;
use crate::serve::Mode;

/// odla_popart has two queues. One serves for both.
#[derive(Deserialize)]
enum QueueType {
    LockFreeQueue,
    ContextQueues,
}

/// The keys. What is not given is left to an item or a default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Config {
    #[serde(rename = "execution_mode")]
    mode: Mode,
    batches_per_step: Option<Count>,
    /// The other spelling. odla_popart ignores it, so callers have not sized their buffers by it.
    batch_per_step: Option<Count>,
    ipu_num: Option<Count>,
    pipeline: StageMap,
    queue_capacity: Option<Count>,
    debug: bool,
    load_onnx: bool,
    load_onnx_path: Option<PathBuf>,
    save_model: bool,
    save_model_path: Option<PathBuf>,
    singleton: Option<bool>,
    pub device: Option<DeviceName>,
    #[serde(deserialize_with = "precision")]
    pub precision: Precision,
    threads: Option<Whole<1, { MAX_THREADS as i64 }>>,
    extensions: Vec<PathBuf>,
    pub(super) embed_extensions: bool,
    pub build: build::Build,
    memory: memory::Memory,
    // These describe Graphcore's hardware and software.
    #[serde(deserialize_with = "unused")]
    version: PhantomData<String>,
    #[serde(deserialize_with = "unused")]
    sdk_version: PhantomData<String>,
    #[serde(deserialize_with = "unused")]
    amp: PhantomData<f64>,
    #[serde(deserialize_with = "unused")]
    queue_type: PhantomData<QueueType>,
    /// The path of its file, if it has one.
    #[serde(skip)]
    origin: Option<String>,
    #[serde(skip)]
    pub(super) record: stored::Record,
}

impl Config {
    /// The file that the environment names, or else the defaults.
    pub(super) fn from_environment() -> Result<Self> {
        let named = |name| Some((name, env::var_os(name).filter(|path| !path.is_empty())?));
        match ["ODLA_CONFIG", "ODLA_POPART_CONFIG"].into_iter().find_map(named) {
            Some((name, path)) => {
                let origin = format!("{} ({name})", path.display());
                Self::from_file(path.as_ref(), origin.clone()).map_err(|error| error.within(origin))
            }
            None => Ok(Self::default()),
        }
    }

    fn from_file(path: &Path, origin: String) -> Result<Self> {
        claims::read(path, "the configuration")?;
        let json = fs::read(path).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => error!(FileNotFound, "the file does not exist"),
            _ => invalid!("the file cannot be read: {cause}"),
        })?;
        let empty = Self { origin: Some(origin), ..Self::default() };
        empty.with(&json)?.load_extensions(&empty, true)
    }

    /// This configuration, with the keys that `json` has in place of its own.
    pub fn with(&self, json: &[u8]) -> Result<Self> {
        self.read(self.record.layers.clone(), Some(parse(json)?))
    }

    /// The same, on another device.
    pub fn on(&self, device: DeviceName) -> Result<Self> {
        self.read(self.record.layers.clone(), Some(json!({"device": device.to_string()})))
    }

    /// The configuration that these layers come to, from the same origin as this one.
    fn read(&self, mut old: Vec<Value>, new: Option<Value>) -> Result<Self> {
        let layers = Layers { origin: self.origin(), old: old.iter().collect(), new: new.as_ref() };
        let config = Self::deserialize(layers).map_err(|cause| invalid!("{cause}"))?;
        old.extend(new);
        let record = stored::Record { layers: old, winners: self.record.winners.clone() };
        Ok(Self { origin: self.origin.clone(), record, ..config })
    }

    /// What messages call it.
    fn origin(&self) -> &str {
        self.origin.as_deref().unwrap_or("the configuration")
    }

    /// Whether creating a computation may give the current one again.
    pub(super) fn singleton(&self) -> bool {
        self.singleton.unwrap_or(true)
    }

    /// Registers the kernels of the `extensions` that `earlier` lacks, if this one is `trusted`.
    pub(super) fn load_extensions(self, earlier: &Self, trusted: bool) -> Result<Self> {
        for path in self.extensions.iter().filter(|path| !earlier.extensions.contains(path)) {
            let advice = "call the unsafe Computation::load_extension";
            ensure!(trusted, "\"extensions\" would run foreign code: {advice}");
            registry::load_extension(path).map_err(|error| error.within("\"extensions\""))?;
        }
        Ok(self)
    }
}

fn parse(json: &[u8]) -> Result<Value> {
    let (text, ..) = encoding_rs::UTF_8.decode(json);
    serde_json::from_str(&text).map_err(|cause| invalid!("this is not JSON: {cause}"))
}
