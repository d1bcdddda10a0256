//! The form that a configuration has inside a stored executable.

use serde_json::{Value, json};

use super::keys::expected;
use super::{Config, Tuning};
use crate::backend::Winners;
use crate::error::{Result, invalid};
use crate::odla::model::Model;
use crate::odla::tuning::machine_key;
use crate::passes::FusedInto;

/// The keys that odla_popart takes from the file at its cache path.
const EXECUTOR_KEYS: [&str; 6] = [
    "execution_mode",
    "batches_per_step",
    "batch_per_step",
    "ipu_num",
    "pipeline",
    "queue_capacity",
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

/// Configurations that have the same effect are equal, however they were written.
impl PartialEq for Record {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Config {
    /// All the keys that were given.
    pub fn to_json(&self) -> Value {
        self.record.layers.clone().into()
    }

    /// Whether compiling has effects besides the model, which a cached one would not have.
    pub fn observes_compilation(&self) -> bool {
        let build = &self.build;
        self.save_model || build.graph_dumps_dir.is_some() || build.tuning == Tuning::TuneAndCache
    }

    /// This configuration, with the executor's keys of `base` where it has none of its own.
    pub(in crate::odla) fn over(&self, base: &Self) -> Result<Self> {
        let is_taken = |key: &str| EXECUTOR_KEYS.iter().any(|name| name.eq_ignore_ascii_case(key));
        let taken = base.record.layers.iter().filter_map(Value::as_object).map(|layer| {
            layer.clone().into_iter().filter(|(key, _)| is_taken(key)).collect::<Value>()
        });
        let start = Self { origin: self.origin.clone(), ..Self::default() };
        taken.chain(self.record.layers.iter().cloned()).try_fold(start, Self::with_layer)
    }

    /// Reads what [`Model::stored_config`] wrote. A file from elsewhere must not make us read or
    /// write other files, so the keys that name some have no effect.
    pub fn from_stored(json: &[u8]) -> Result<(Self, FusedInto)> {
        let stored: Value = serde_json::from_slice(json)
            .map_err(|cause| invalid!("the stored configuration is not JSON: {cause}"))?;
        let layers = stored["layers"].as_array().ok_or_else(|| expected("layers", &stored))?;
        let start = Self { origin: "the stored configuration".into(), ..Self::default() };
        let mut config = layers.iter().cloned().try_fold(start, Self::with_layer)?;
        config.extensions.clear();
        (config.save_model, config.load_onnx) = (false, false);
        config.memory.swap_dir = None;
        (config.build.tuning, config.build.graph_dumps_dir) = (Tuning::Disabled, None);
        if stored["machine"].as_str().is_some_and(|machine| machine == machine_key()) {
            config.record.winners = Some(texts(&stored["winners"]).collect());
        }
        Ok((config, texts(&stored["heirs"]).collect()))
    }
}

/// The entries of an object that are text. A model runs without them, so others are passed over.
fn texts<'a, T: From<&'a str>>(object: &'a Value) -> impl Iterator<Item = (T, T)> {
    let entries = object.as_object().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.as_str().into(), value.as_str()?.into())))
}

impl Model {
    /// The configuration that it was compiled with, what was fused into what, and its winners, as text.
    pub fn stored_config(&self) -> String {
        let config = &self.settings.config;
        let fused_into: Value =
            self.provenance.fused_into.iter().map(|(id, heir)| (&**id, &**heir)).collect();
        let mut stored = json!({"layers": config.to_json(), "heirs": fused_into});
        if let Some(tuner) = &self.program.options().tuner {
            stored["machine"] = machine_key().into();
            stored["winners"] = json!(*tuner.winners());
        }
        stored.to_string()
    }
}
