//! A model's `config.pbtxt`, which the server gives as JSON: reading it, completing it and checking it.

use std::collections::BTreeMap;
use std::time::Duration;

use odla_rs::{Port, Size};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::datatype;
use crate::error::{Result, invalid};

/// The sequences that an instance keeps at once, unless the configuration says otherwise.
const SEQUENCES: usize = 64;
/// The server's own second is too short for a person who thinks between two requests.
const IDLE_MICROSECONDS: u64 = 60_000_000;

/// What the backend reads of a configuration.
#[derive(Deserialize)]
pub struct Config {
    #[serde(default)]
    pub default_model_filename: String,
    pub max_batch_size: usize,
    #[serde(default)]
    input: Vec<Tensor>,
    #[serde(default)]
    output: Vec<Tensor>,
    #[serde(default)]
    parameters: BTreeMap<String, Parameter>,
    sequence_batching: Option<SequenceBatching>,
}

#[derive(Deserialize)]
struct Tensor {
    name: String,
    data_type: String,
    dims: Vec<i64>,
    reshape: Option<Reshape>,
}

#[derive(Deserialize)]
struct Reshape {
    shape: Vec<i64>,
}

#[derive(Deserialize)]
struct Parameter {
    string_value: String,
}

#[derive(Deserialize)]
struct SequenceBatching {
    max_sequence_idle_microseconds: u64,
    oldest: Option<Oldest>,
}

#[derive(Deserialize)]
struct Oldest {
    max_candidate_sequences: usize,
}

/// The ports of a model.
#[derive(Clone, Copy)]
pub struct Ports<'a> {
    pub inputs: &'a [Port],
    pub defaults: &'a [Port],
    pub outputs: &'a [Port],
}

impl Config {
    pub fn of(json: &Value) -> Result<Self> {
        let config =
            Self::deserialize(json).map_err(|cause| invalid!("the configuration: {cause}"))?;
        for key in
            config.parameters.keys().filter(|key| !["config", "keep_state"].contains(&key.as_str()))
        {
            log::warn!(
                "the parameter {key:?} is ignored: the backend has \"config\" and \"keep_state\""
            );
        }
        Ok(config)
    }

    /// The library's own configuration.
    pub fn library_keys(&self) -> Result<serde_json::Map<String, Value>> {
        self.parameter("config")
    }

    /// The input for which each output is kept.
    pub fn state(&self) -> Result<BTreeMap<String, String>> {
        self.parameter("keep_state")
    }

    fn parameter<T: for<'a> Deserialize<'a>>(&self, key: &str) -> Result<T> {
        let text = self.parameters.get(key).map_or("{}", |own| &own.string_value);
        serde_json::from_str(text)
            .map_err(|cause| invalid!("the parameter {key:?} must be a JSON object: {cause}"))
    }

    /// How many sequences the server gives an instance at once, and how long it waits for each.
    pub fn sequence_limits(&self) -> Option<(usize, Duration)> {
        let SequenceBatching { max_sequence_idle_microseconds: idle, oldest } =
            self.sequence_batching.as_ref()?;
        let most = oldest.as_ref().map_or(self.max_batch_size, |own| own.max_candidate_sequences);
        Some((most.max(1), Duration::from_micros(*idle)))
    }

    /// Adds to its `json` what the model tells. One with no ports at all gets batches of `default_batch`
    /// rows, if each of the model's has an open first size.
    pub fn complete(&self, json: &mut Value, ports: Ports, default_batch: usize) -> Result<()> {
        let state = self.state()?;
        let outputs: Vec<_> =
            ports.outputs.iter().filter(|own| !state.contains_key(own.name())).collect();
        let has_rows = |port: &Port| dims(port).is_some_and(|dims| dims.first() == Some(&-1));
        let is_bare = self.input.is_empty() && self.output.is_empty() && self.max_batch_size == 0;
        let batches =
            is_bare && state.is_empty() && ports.inputs.iter().chain(ports.outputs).all(has_rows);
        let max_batch_size = if batches { default_batch } else { self.max_batch_size };
        json["max_batch_size"] = max_batch_size.into();
        let inputs = ports
            .inputs
            .iter()
            .filter(|port| !self.input.iter().any(|own| own.name == port.name()));
        for port in inputs {
            let mut entry = entry(port, max_batch_size > 0)?;
            entry["optional"] = state.values().any(|input| input == port.name()).into();
            push(&mut json["input"], entry);
        }
        for port in outputs.into_iter().filter(|_| self.output.is_empty()) {
            push(&mut json["output"], entry(port, max_batch_size > 0)?);
        }
        match json.get("sequence_batching").or(json.get("dynamic_batching")) {
            None if !state.is_empty() => {
                let oldest = json!({"max_candidate_sequences": SEQUENCES});
                json["sequence_batching"] =
                    json!({"oldest": oldest, "max_sequence_idle_microseconds": IDLE_MICROSECONDS});
            }
            None if max_batch_size > 1 => json["dynamic_batching"] = json!({}),
            _ => {}
        }
        Ok(())
    }

    /// Refuses a configuration that does not fit the model.
    pub fn check(&self, ports: Ports) -> Result<()> {
        let state = self.state()?;
        if !state.is_empty() && self.sequence_batching.is_none() {
            return Err(invalid!("the parameter \"keep_state\" needs sequence_batching"));
        }
        if let Some(own) = self.output.iter().find(|own| state.contains_key(&own.name)) {
            return Err(invalid!(
                "the output {:?} is kept as state, and cannot be listed too",
                own.name
            ));
        }
        let inputs = [ports.inputs, ports.defaults].concat();
        self.input.iter().try_for_each(|own| own.check("input", &inputs, self.max_batch_size))?;
        self.output
            .iter()
            .try_for_each(|own| own.check("output", ports.outputs, self.max_batch_size))
    }
}

impl Tensor {
    fn check(&self, side: &str, ports: &[Port], max_batch_size: usize) -> Result<()> {
        let Self { name, data_type, dims, reshape } = self;
        let port = ports.iter().find(|port| port.name() == name);
        let port =
            port.ok_or_else(|| invalid!("no {side} is named {name:?}: the model has {ports:?}"))?;
        let rest = reshape.as_ref().map_or(dims, |own| &own.shape).iter().copied();
        let sizes: Vec<_> = (max_batch_size > 0).then_some(-1).into_iter().chain(rest).collect();
        let fits = |shape: Vec<Option<usize>>| {
            let agree = |(&size, own): (&i64, &Option<usize>)| {
                size < 0 || own.is_none_or(|own| own as i64 == size)
            };
            let takes_batches = max_batch_size < 2 || shape.first() == Some(&None);
            let is_scalar = shape.is_empty() && sizes == [1];
            is_scalar
                || takes_batches
                    && shape.len() == sizes.len()
                    && sizes.iter().zip(&shape).all(agree)
        };
        if datatype::describe(port.ty().element_type())?.1 == data_type
            && port.ty().shape().is_none_or(fits)
        {
            return Ok(());
        }
        Err(invalid!(
            "the {side} {port} is configured as {data_type} {sizes:?}, with a max_batch_size of {max_batch_size}"
        ))
    }
}

/// The shape of a port with -1 for each open size, if its rank is known or declared.
fn dims(port: &Port) -> Option<Vec<i64>> {
    let declared = || {
        Some(
            port.declared_shape()?
                .iter()
                .map(|size| if let Size::Fixed(own) = size { Some(*own) } else { None })
                .collect(),
        )
    };
    let sizes: Vec<_> = port.ty().shape().or_else(declared)?;
    Some(sizes.iter().map(|size| size.map_or(-1, |own| own as i64)).collect())
}

fn entry(port: &Port, is_batched: bool) -> Result<Value> {
    let dims = dims(port)
        .ok_or_else(|| invalid!("the rank of {port} is open: list it in the configuration"))?;
    let data_type = datatype::describe(port.ty().element_type())?.1;
    let mut entry = json!({"name": port.name(), "data_type": data_type});
    match dims.get(usize::from(is_batched)..).unwrap_or_default() {
        // The server has no scalars, so one is a vector of one element.
        [] if !is_batched => entry["dims"] = json!([1]),
        [] => (entry["dims"], entry["reshape"]) = (json!([1]), json!({"shape": []})),
        dims => entry["dims"] = dims.into(),
    }
    Ok(entry)
}

fn push(list: &mut Value, entry: Value) {
    match list.as_array_mut() {
        Some(list) => list.push(entry),
        None => *list = json!([entry]),
    }
}
