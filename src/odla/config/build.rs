//! The `build` section, which says how a computation is compiled.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::values::{Id, Index, Whole, one_of};
use crate::backend::cpu::{CONV_KERNELS, MAX_THREADS};
use crate::backend::{Hint, Hints, KernelHint};
use crate::distinct::by_key;
use crate::error::Result;
use crate::formats::file::claims;

/// What the build options ask of the outputs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// The ids that replace the declared outputs, if there are any.
    pub outputs: Vec<String>,
    /// Whether every other value with an id follows them.
    pub debug: bool,
}

/// The build options.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Build {
    pub fusing: bool,
    pub optimize_data: bool,
    debug: bool,
    outputs: Vec<Id>,
    pub tuning: TuningKeys,
    #[serde(deserialize_with = "path")]
    pub graph_dumps_dir: Option<PathBuf>,
    #[serde(deserialize_with = "hints")]
    pub hints: Arc<Hints>,
}

impl Default for Build {
    fn default() -> Self {
        Self {
            fusing: true,
            optimize_data: true,
            debug: false,
            outputs: Vec::new(),
            tuning: TuningKeys::default(),
            graph_dumps_dir: None,
            hints: Arc::default(),
        }
    }
}

impl Build {
    /// What is asked of the outputs.
    pub fn selection(&self) -> Selection {
        let outputs = self.outputs.iter().map(|id| id.0.clone()).collect();
        Selection { outputs, debug: self.debug }
    }

    /// Asks the same of the outputs as `other`.
    pub fn select_as(&mut self, other: &Self) {
        (self.outputs, self.debug) = (other.outputs.clone(), other.debug);
    }

    /// Claims the cache file, if tuning uses one.
    pub fn claim_cache_file(&self) -> Result<()> {
        const ROLE: &str = "the tuning cache";
        match (self.tuning.mode, &self.tuning.cache_file) {
            (Tuning::UseCache, Some(path)) => claims::read(path, ROLE),
            (Tuning::TuneAndCache, Some(path)) => claims::write(path, ROLE),
            _ => Ok(()),
        }
    }
}

/// The `tuning` section.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct TuningKeys {
    pub mode: Tuning,
    #[serde(deserialize_with = "path")]
    pub cache_file: Option<PathBuf>,
}

/// Where the choices for each step come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tuning {
    /// The kernels' formulas.
    #[default]
    Disabled,
    /// The cache file, and else the formulas.
    UseCache,
    /// The cache file, and else timing.
    TuneAndCache,
}

impl Tuning {
    /// What a configuration calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Disabled => "disabled",
            Self::UseCache => "use_cache",
            Self::TuneAndCache => "tune_and_cache",
        }
    }
}

/// Unlike in the rest of a configuration, an unknown key is an error: a hint is to be followed.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HintKeys {
    #[serde(deserialize_with = "kernel")]
    kernel: Option<KernelHint>,
    core: Option<Whole<0, { MAX_THREADS as i64 - 1 }>>,
    stage: Option<Index>,
    after: Vec<Id>,
}

fn hints<'de, D: Deserializer<'de>>(value: D) -> Result<Arc<Hints>, D::Error> {
    let hint = |(id, HintKeys { kernel, core, stage, after }): (String, _)| {
        let after = after.into_iter().map(|id| id.0.into()).collect();
        (
            id.into(),
            Hint { kernel, core: core.map(Whole::get), stage: stage.map(Whole::get), after },
        )
    };
    Ok(Hints(by_key(BTreeMap::deserialize(value)?.into_iter().map(hint))).into())
}

fn kernel<'de, D: Deserializer<'de>>(value: D) -> Result<Option<KernelHint>, D::Error> {
    let names = [&CONV_KERNELS[..], &["reference"]].concat();
    Ok(Some(match one_of(&Value::deserialize(value)?, &names).map_err(de::Error::custom)? {
        "reference" => KernelHint::Reference,
        name => KernelHint::Conv(name),
    }))
}

/// An empty path takes back an earlier one.
fn path<'de, D: Deserializer<'de>>(value: D) -> Result<Option<PathBuf>, D::Error> {
    String::deserialize(value).map(|path| (!path.is_empty()).then(|| path.into()))
}
