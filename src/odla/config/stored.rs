//! What a stored executable keeps of a configuration, and what may change once it is loaded.

use serde_json::{Value, json};

use super::{Config, Tuning, parse};
use crate::backend::Winners;
use crate::error::{Result, ensure, invalid};
use crate::odla::model::Model;
use crate::odla::tuning::machine_key;
use crate::passes::FusedInto;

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
const STORED_KEYS: &[&str] = &["debug", "threads", "embed_extensions", "build", "memory"];
const STORED_SECTIONS: [(&str, &[&str]); 2] = [
    ("build", &["fusing", "optimize_data", "debug", "outputs", "hints"]),
    ("memory", &["strategy", "budget_bytes", "priorities", "shared_arena"]),
];

/// How a configuration was written, and what was stored with it.
#[derive(Clone, Debug, Default, Eq)]
pub(in crate::odla) struct Record {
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
    #[cfg_attr(not(test), expect(dead_code, reason = "for loaded executables"))]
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
    pub(in crate::odla) fn over(&self, base: &Self) -> Result<Self> {
        let mut layers = base.record.layers.clone();
        layers.iter_mut().for_each(|layer| keep(layer, EXECUTOR_KEYS));
        layers.extend(self.record.layers.iter().cloned());
        self.read(layers, None)
    }

    /// Reads what [`Model::stored_config`] wrote.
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

impl Model {
    /// The configuration that it was compiled with, what was fused into what, and its winners.
    pub fn stored_config(&self) -> String {
        let fused_into: Value =
            self.provenance.fused_into.iter().map(|(id, heir)| (&**id, &**heir)).collect();
        let mut stored = json!({"layers": self.settings.config.record.layers, "heirs": fused_into});
        if let Some(tuner) = &self.program.options().tuner {
            stored["machine"] = machine_key().into();
            stored["winners"] = json!(*tuner.winners());
        }
        stored.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_executors_keys_are_set_after_compiling() -> Result<()> {
        let compiled = Config::default().with(br#"{"threads": 2, "ipu_num": 3}"#)?;
        let keys = br#"{"Execution_Mode": "parallel", "ipu_num": 4, "memory": null}"#;
        assert_eq!(compiled.with_executor_keys(keys)?, compiled.with(keys)?);
        let error = compiled.with_executor_keys(br#"{"threads": 1}"#).unwrap_err();
        assert!(error.to_string().starts_with("\"threads\" cannot be set"));
        Ok(())
    }

    #[test]
    fn only_extensions_that_are_new_are_refused() -> Result<()> {
        let loaded = Config::default().with(br#"{"extensions": ["a.so"]}"#)?;
        loaded.with(br#"{"threads": 1}"#)?.refuse_extensions(&loaded)?;
        assert!(loaded.with(br#"{"extensions": ["b.so"]}"#)?.refuse_extensions(&loaded).is_err());
        Ok(())
    }

    #[test]
    fn a_stored_configuration_names_no_file() -> Result<()> {
        let stored = br#"{"layers": [
            {"Extensions": ["a.so"], "save_model": true, "load_onnx": true, "threads": 2},
            {"BUILD": {"fusing": false, "Graph_Dumps_Dir": "d", "tuning": {"mode": "use_cache"}}},
            {"build": {"debug": true}, "memory": {"strategy": "swap", "swap_dir": "d"}}]}"#;
        let left = br#"{"threads": 2, "build": {"fusing": false, "debug": true},
            "memory": {"strategy": "swap"}}"#;
        let (config, _) = Config::from_stored(stored)?;
        assert_eq!(Config { origin: None, ..config }, Config::default().with(left)?);
        Ok(())
    }
}
