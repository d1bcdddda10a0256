//! One version of a model in the repository, and its executable for each device.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use odla_rs::{Computation, Executable};
use serde_json::Value;

use crate::config::{Config, Ports};
use crate::error::{Error, Result};
use crate::sys;

/// The files that are looked for, unless `default_model_filename` names one.
const FILES: [&str; 2] = ["model.odla", "model.onnx"];

enum Source {
    Onnx(Computation),
    Stored(Executable),
}

impl Source {
    fn load(path: &Path) -> Result<Self> {
        Ok(match Executable::is_stored(path) {
            true => Self::Stored(Executable::load_on(path, "cpu")?),
            false => Self::Onnx(Computation::load(path)?),
        })
    }

    fn ports(&self) -> Ports<'_> {
        match self {
            Self::Onnx(own) => {
                Ports { inputs: own.inputs(), defaults: own.defaults(), outputs: own.outputs() }
            }
            Self::Stored(own) => {
                Ports { inputs: own.inputs(), defaults: &[], outputs: own.outputs() }
            }
        }
    }
}

#[derive(Default)]
struct Compiled {
    /// What was loaded to complete the configuration, until the first instance takes it.
    source: Option<Source>,
    by_device: HashMap<Option<String>, Executable>,
}

pub struct Model {
    path: PathBuf,
    pub config: Config,
    compiled: Mutex<Compiled>,
}

impl Model {
    /// Loads the model in a version's `folder`. Given a default batch size, it completes its `json`, for
    /// which `submit` gives what the server makes of it.
    pub fn load(
        folder: &Path,
        mut json: Value,
        default_batch: Option<usize>,
        submit: impl FnOnce(&Value) -> Result<Value>,
    ) -> Result<Self> {
        let mut config = Config::of(&json)?;
        let named = Some(&config.default_model_filename).filter(|name| !name.is_empty());
        let found = FILES.iter().map(|name| folder.join(name)).find(|path| path.exists());
        let missing = || {
            Error::new(
                sys::ERROR_NOT_FOUND,
                format_args!("{} has none of {FILES:?}", folder.display()),
            )
        };
        // The server itself names the first of them for a model whose name ends with the backend's.
        let named = named.filter(|name| *name != FILES[0]).map(|name| folder.join(name));
        let path = named.or(found).ok_or_else(missing)?;
        let source = Source::load(&path)?;
        if let Some(default_batch) = default_batch {
            config.complete(&mut json, source.ports(), default_batch)?;
            config = Config::of(&submit(&json)?)?;
        }
        config.check(source.ports())?;
        Ok(Self {
            path,
            config,
            compiled: Compiled { source: Some(source), ..Compiled::default() }.into(),
        })
    }

    /// The executable that all instances on a device share. Without one, the configuration chooses.
    pub fn executable(&self, device: Option<String>) -> Result<Executable> {
        let mut compiled = self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = compiled.by_device.get(&device) {
            return Ok(known.clone());
        }
        let mut keys = self.config.library_keys()?;
        keys.extend(device.clone().map(|own| ("device".into(), own.into())));
        let executable =
            match compiled.source.take().map_or_else(|| Source::load(&self.path), Ok)? {
                Source::Onnx(mut computation) => {
                    computation.configure(&Value::from(keys).to_string())?;
                    computation.compile()?
                }
                Source::Stored(on_cpu) => {
                    let own = match keys.remove("device").as_ref().and_then(Value::as_str) {
                        None | Some("cpu") => on_cpu,
                        Some(device) => Executable::load_on(&self.path, device)?,
                    };
                    own.configured(&Value::from(keys).to_string())?
                }
            };
        Ok(compiled.by_device.entry(device).or_insert(executable).clone())
    }
}
