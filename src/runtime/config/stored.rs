//! The form that a configuration has inside a stored executable.

use serde_json::{Value, json};

use super::Config;
use super::keys::expected;
use crate::error::{Result, invalid};
use crate::runtime::model::Model;

/// The objects that were applied, in their order. Applying them again gives the same configuration,
/// so no key needs code to write it.
#[derive(Clone, Debug, Default, Eq)]
pub(super) struct Layers(pub Vec<Value>);

/// Configurations that have the same effect are equal, however they were written.
impl PartialEq for Layers {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[allow(dead_code)]
impl Config {
    /// All the keys that were given.
    pub fn to_json(&self) -> Value {
        self.layers.0.clone().into()
    }

    /// Whether compiling has effects besides the model, which a cached one would not have.
    pub fn observes_compilation(&self) -> bool {
        self.save_model
    }

    /// Reads what [`Model::stored_config`] wrote. A file from elsewhere must not make us read or
    /// write other files, so the keys that name some have no effect.
    pub fn from_stored(json: &[u8]) -> Result<Self> {
        let stored: Value = serde_json::from_slice(json)
            .map_err(|cause| invalid!("the stored configuration is not JSON: {cause}"))?;
        let layers = stored["layers"].as_array().ok_or_else(|| expected("layers", &stored))?;
        let start = Self { origin: "the stored configuration".into(), ..Self::default() };
        let mut config = layers.iter().cloned().try_fold(start, Self::with_layer)?;
        (config.save_model, config.load_onnx) = (false, false);
        config.memory.swap_dir = None;
        Ok(config)
    }
}

#[allow(dead_code)]
impl Model {
    /// The configuration that it was compiled with, as text.
    pub fn stored_config(&self) -> String {
        json!({"layers": self.settings.config.to_json()}).to_string()
    }
}
