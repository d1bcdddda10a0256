//! What a stored executable keeps of a configuration, and what may change once it is loaded.

use serde_json::{Value, json};

use super::{Config, Tuning, parse};
use crate::backend::{Tuner, Winners, cpu};
use crate::error::{Result, ensure, invalid};
use crate::passes::FusedInto;
use crate::sys::machine;

/// The keys that odla_popart takes from the file at its cache path.
const EXECUTOR_KEYS: &[&str] = &[
    "execution_mode",
    "batches_per_step",
    "batch_per_step",
    "ipu_num",
    "pipeline",
    "queue_capacity",
];

/// The others that compiling does not depend on. Only `debug` has an effect.
const POPART_KEYS: &[&str] = &["debug", "queue_type", "version", "sdk_version", "amp"];

/// The keys that count in a stored executable, beside those of the executor. A file from elsewhere
/// must not make us read or write other files, so none of these names one.
const STORED_KEYS: &[&str] =
    &["debug", "device", "precision", "threads", "embed_extensions", "build", "memory"];
const STORED_SECTIONS: [(&str, &[&str]); 2] = [
    ("build", &["fusing", "optimize_data", "debug", "outputs", "hints"]),
    ("memory", &["strategy", "budget_bytes", "priorities", "shared_arena"]),
];

/// How a configuration was written, and what was stored with it.
#[derive(Clone, Debug, Default, Eq)]
pub struct Record {
    /// The objects that were applied, in their order. Applying them again gives the same
    /// configuration, so no key needs code to write it.
    pub(super) layers: Vec<Value>,
    /// Those that a stored executable was tuned to, if that was on a machine like this one.
    pub winners: Option<Winners>,
}

/// Configurations that have the same keys are equal, however they were layered.
impl PartialEq for Record {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Config {
    /// Whether compiling has effects besides the model, which a cached one would not have.
    pub fn observes_compilation(&self) -> bool {
        let (dumps, tuning) = (&self.build.graph_dumps_dir, self.build.tuning.mode);
        self.save_model || dumps.is_some() || tuning == Tuning::TuneAndCache
    }

    /// Like [`Config::with`], for a model that has been compiled. Other keys than the executor's
    /// are refused.
    pub fn with_executor_keys(&self, text: &[u8]) -> Result<Self> {
        let (layer, allowed) = (parse(text)?, [EXECUTOR_KEYS, POPART_KEYS].concat());
        for (key, value) in layer.as_object().into_iter().flatten() {
            ensure!(
                value.is_null() || is_among(key, &allowed),
                "{key:?} cannot be set after compiling: expected a key of {allowed:?}"
            );
        }
        self.read(self.record.layers.clone(), Some(layer))
    }

    /// This configuration, with the executor's keys of `base` where it has none of its own.
    pub fn over(&self, base: &Self) -> Result<Self> {
        let mut layers = base.record.layers.clone();
        layers.iter_mut().for_each(|layer| keep(layer, EXECUTOR_KEYS));
        layers.extend(self.record.layers.iter().cloned());
        self.read(layers, None)
    }

    /// Itself, what was fused into what, and the winners of tuning, as text.
    pub fn to_stored(&self, fused_into: &FusedInto, tuner: Option<&Tuner>) -> String {
        let fused_into: Value = fused_into.iter().map(|(id, into)| (&**id, &**into)).collect();
        let mut layers = self.record.layers.clone();
        layers.iter_mut().for_each(keep_stored_keys);
        let mut stored = json!({"layers": layers, "heirs": fused_into});
        if let Some(tuner) = tuner {
            (stored["machine"], stored["winners"]) =
                (machine_key().into(), json!(*tuner.winners()));
        }
        stored.to_string()
    }

    /// Reads what [`Config::to_stored`] wrote.
    pub fn from_stored(json: &[u8]) -> Result<(Self, FusedInto)> {
        const ORIGIN: &str = "the stored configuration";
        let stored = parse(json).map_err(|error| error.within(ORIGIN))?;
        let layers = stored["layers"].as_array().cloned();
        let mut layers = layers.ok_or_else(|| invalid!("{ORIGIN} has no list of \"layers\""))?;
        layers.iter_mut().for_each(keep_stored_keys);
        let mut empty = Self { origin: Some(ORIGIN.into()), ..Self::default() };
        if stored["machine"].as_str().is_some_and(|machine| machine == machine_key()) {
            empty.record.winners = Some(texts(&stored["winners"]).collect());
        }
        Ok((empty.read(layers, None)?, texts(&stored["heirs"]).collect()))
    }
}

fn is_among(key: &str, names: &[&str]) -> bool {
    names.iter().any(|name| name.eq_ignore_ascii_case(key))
}

/// Takes out of an object the keys that are not `allowed`.
fn keep(object: &mut Value, allowed: &[&str]) {
    if let Some(object) = object.as_object_mut() {
        object.retain(|key, _| is_among(key, allowed));
    }
}

fn keep_stored_keys(layer: &mut Value) {
    keep(layer, &[EXECUTOR_KEYS, STORED_KEYS].concat());
    for (key, value) in layer.as_object_mut().into_iter().flatten() {
        if let Some((_, allowed)) = STORED_SECTIONS.iter().find(|(name, _)| is_among(key, &[name]))
        {
            keep(value, allowed);
        }
    }
}

/// The entries of an object that are text. A model runs without them, so others are passed over.
fn texts<'a, T: From<&'a str>>(object: &'a Value) -> impl Iterator<Item = (T, T)> {
    let entries = object.as_object().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.as_str().into(), value.as_str()?.into())))
}

/// What winners are kept under. Those of another CPU or release say nothing about this one.
pub fn machine_key() -> String {
    let (cpu, isa) = (machine::cpu_identity(), cpu::instruction_set());
    format!("{cpu}, {isa}, odla-rs {}", env!("CARGO_PKG_VERSION"))
}
