//! The `build` section, which says how a computation is compiled.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use super::hints;
use super::keys::{Key, count, expected, flag, one_of, section, text};
use crate::backend::Hints;
use crate::error::Result;
use crate::formats::file::claims;
use crate::odla::draft::Selection;

pub(super) const KEYS: &[Key] = &[
    ("fusing", |c, v| flag(v).map(|on| c.build.fusing = on)),
    ("optimize_data", |c, v| flag(v).map(|on| c.build.optimize_data = on)),
    ("debug", |c, v| flag(v).map(|on| c.build.selection.debug = on)),
    ("outputs", |c, v| ids(v).map(|ids| c.build.selection.outputs = ids)),
    ("tuning", |c, v| section(c, v, TUNING_KEYS)),
    ("graph_dumps_dir", |c, v| path(v).map(|path| c.build.graph_dumps_dir = path)),
    ("hints", |c, v| hints::read(v).map(|hints| c.build.hints = hints.into())),
];

const TUNING_KEYS: &[Key] = &[
    ("mode", |c, v| one_of(v, &TUNING_MODES).map(|mode| c.build.tuning = mode)),
    ("cache_file", |c, v| path(v).map(|path| c.build.cache_file = path)),
];

/// In the order of the variants.
const TUNING_MODES: [(&str, Tuning); 3] = [
    ("disabled", Tuning::Disabled),
    ("use_cache", Tuning::UseCache),
    ("tune_and_cache", Tuning::TuneAndCache),
];

/// Where the choices for each step come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::odla) enum Tuning {
    /// The kernels' formulas.
    Disabled,
    /// The cache file, and else the formulas.
    UseCache,
    /// The cache file, and else timing.
    TuneAndCache,
}

impl Tuning {
    /// What a configuration calls it.
    pub fn name(self) -> &'static str {
        TUNING_MODES[self as usize].0
    }
}

/// The build options.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::odla) struct Build {
    pub fusing: bool,
    pub optimize_data: bool,
    pub selection: Selection,
    pub tuning: Tuning,
    pub cache_file: Option<PathBuf>,
    pub graph_dumps_dir: Option<PathBuf>,
    pub hints: Arc<Hints>,
}

impl Default for Build {
    fn default() -> Self {
        Self {
            fusing: true,
            optimize_data: true,
            selection: Selection::default(),
            tuning: Tuning::Disabled,
            cache_file: None,
            graph_dumps_dir: None,
            hints: Arc::default(),
        }
    }
}

impl Build {
    /// Claims the cache file, if tuning uses one.
    pub fn claim_cache_file(&self) -> Result<()> {
        const ROLE: &str = "the tuning cache";
        match (self.tuning, &self.cache_file) {
            (Tuning::UseCache, Some(path)) => claims::read(path, ROLE),
            (Tuning::TuneAndCache, Some(path)) => claims::write(path, ROLE),
            _ => Ok(()),
        }
    }
}

/// An empty path takes back an earlier one.
fn path(value: &Value) -> Result<Option<PathBuf>> {
    text(value).map(|path| (!path.is_empty()).then(|| path.into()))
}

/// A list of ids, in which an integer stands for its digits.
pub(super) fn ids<T: From<String>>(value: &Value) -> Result<Vec<T>> {
    let id = |id: &Value| match id {
        Value::String(name) => Ok(name.clone().into()),
        Value::Number(_) => count(id, 0..=u16::MAX.into()).map(|number| number.to_string().into()),
        _ => Err(expected("an id", id)),
    };
    value.as_array().ok_or_else(|| expected("a list of ids", value))?.iter().map(id).collect()
}
