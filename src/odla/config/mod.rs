//! The configuration of a computation: JSON, with the keys of Graphcore's odla_popart and a few of
//! our own. docs/configuration.md describes it.

mod build;
mod extensions;
mod hints;
mod keys;
mod memory;
mod models;
mod policy;
mod stage_map;
mod stored;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fs};

pub(super) use build::Tuning;
pub(super) use extensions::load_configured_extensions;
pub(crate) use policy::{Items, Policy};
use serde_json::Value;
use stage_map::StageMap;

use crate::error::{Result, error, invalid};
use crate::formats::file::claims;

/// Who runs a computation's requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    /// The caller.
    Sequence,
    /// One thread, which merges those that are waiting.
    Parallel,
    /// A thread for each stage.
    Pipeline,
    /// The same, and a caller who has set a callback does not wait.
    PipelineAsync,
}

impl Mode {
    fn is_pipeline(self) -> bool {
        matches!(self, Self::Pipeline | Self::PipelineAsync)
    }
}

/// The keys that have an effect. A number that is not given is left to an item or a default.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Config {
    /// What messages call it: the path of its file, if it has one.
    origin: String,
    mode: Mode,
    batches_per_step: Option<usize>,
    /// The other spelling. odla_popart ignores it, so callers have not sized their buffers by it.
    batch_per_step: Option<usize>,
    ipu_num: Option<usize>,
    pipeline: StageMap,
    queue_capacity: usize,
    debug: bool,
    load_onnx: bool,
    load_onnx_path: Option<PathBuf>,
    save_model: bool,
    save_model_path: PathBuf,
    pub(super) singleton: bool,
    threads: Option<usize>,
    extensions: Vec<PathBuf>,
    pub(super) embed_extensions: bool,
    pub(super) build: build::Build,
    memory: memory::Memory,
    pub(super) record: stored::Record,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            origin: "the configuration".into(),
            mode: Mode::Sequence,
            batches_per_step: None,
            batch_per_step: None,
            ipu_num: None,
            pipeline: StageMap::default(),
            queue_capacity: 1 << 20,
            debug: false,
            load_onnx: false,
            load_onnx_path: None,
            save_model: false,
            save_model_path: "odla_popart_saved.onnx".into(),
            singleton: true,
            threads: None,
            extensions: Vec::new(),
            embed_extensions: false,
            build: build::Build::default(),
            memory: memory::Memory::default(),
            record: stored::Record::default(),
        }
    }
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
        Self { origin, ..Self::default() }.with(&json)?.load_extensions(&Self::default())
    }

    /// This configuration, with the keys that `json` has in place of its own.
    pub fn with(&self, json: &[u8]) -> Result<Self> {
        let (text, ..) = encoding_rs::UTF_8.decode(json);
        let layer = serde_json::from_str(&text);
        self.clone().with_layer(layer.map_err(|cause| invalid!("this is not JSON: {cause}"))?)
    }

    fn with_layer(mut self, layer: Value) -> Result<Self> {
        keys::section(&mut self, &layer, keys::KEYS)?;
        self.record.layers.push(layer);
        Ok(self)
    }
}
