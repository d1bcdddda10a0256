//! The keys of a configuration, and the values that each takes.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use crate::backend::cpu::MAX_THREADS;
use serde_json::Value;

use super::{Config, Mode, StageMap, build, extensions};
use crate::error::{Error, Result, ensure, invalid, nearest};

/// The items that some keys stand in for are of type `int`.
const POSITIVE: RangeInclusive<usize> = 1..=i32::MAX as usize;

const MODES: [(&str, Mode); 4] = [
    ("sequence", Mode::Sequence),
    ("parallel", Mode::Parallel),
    ("pipeline", Mode::Pipeline),
    ("pipeline_async", Mode::PipelineAsync),
];

/// odla_popart has two queues. One serves for both.
const QUEUES: [(&str, ()); 2] = [("LockFreeQueue", ()), ("ContextQueues", ())];

/// The name of a key, and the function that sets it.
pub(super) type Key = (&'static str, fn(&mut Config, &Value) -> Result<()>);

pub(super) const KEYS: &[Key] = &[
    ("execution_mode", |c, v| one_of(v, &MODES).map(|mode| c.mode = mode)),
    ("batches_per_step", |c, v| count(v, POSITIVE).map(|n| c.batches_per_step = Some(n))),
    ("batch_per_step", |c, v| count(v, POSITIVE).map(|n| c.batch_per_step = Some(n))),
    ("ipu_num", |c, v| count(v, POSITIVE).map(|n| c.ipu_num = Some(n))),
    ("pipeline", |c, v| StageMap::read(v).map(|map| c.pipeline = map)),
    ("queue_capacity", |c, v| count(v, POSITIVE).map(|n| c.queue_capacity = n)),
    ("debug", |c, v| flag(v).map(|on| c.debug = on)),
    ("load_onnx", |c, v| flag(v).map(|on| c.load_onnx = on)),
    ("load_onnx_path", |c, v| text(v).map(|path| c.load_onnx_path = Some(path.into()))),
    ("save_model", |c, v| flag(v).map(|on| c.save_model = on)),
    ("save_model_path", |c, v| text(v).map(|path| c.save_model_path = PathBuf::from(path))),
    ("singleton", |c, v| flag(v).map(|on| c.singleton = on)),
    ("threads", |c, v| count(v, 1..=MAX_THREADS).map(|n| c.threads = Some(n))),
    ("extensions", |c, v| extensions::paths(v).map(|paths| c.extensions = paths)),
    ("memory", |c, v| section(c, v, super::memory::KEYS)),
    ("embed_extensions", |c, v| flag(v).map(|on| c.embed_extensions = on)),
    ("build", |c, v| section(c, v, build::KEYS)),
    // These describe Graphcore's hardware and software.
    ("version", |_, v| text(v).map(drop)),
    ("sdk_version", |_, v| text(v).map(drop)),
    ("amp", |_, v| v.as_f64().map(drop).ok_or_else(|| expected("a number", v))),
    ("queue_type", |_, v| one_of(v, &QUEUES)),
];

/// Sets those of `keys` that the object `value` has. A value of `null` sets nothing.
pub(super) fn section(config: &mut Config, value: &Value, keys: &[Key]) -> Result<()> {
    let entries = value.as_object().ok_or_else(|| expected("a JSON object", value))?;
    let mut spellings = HashMap::new();
    for (key, value) in entries.iter().filter(|(_, value)| !value.is_null()) {
        let Some((name, set)) = keys.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)) else {
            let (origin, nearest) = (&config.origin, nearest(key, keys.iter().map(|key| key.0)));
            log::warn!("{origin}: the unknown key {key:?} is ignored; the nearest is {nearest:?}");
            continue;
        };
        if let Some((other, earlier)) = spellings.insert(name, (key, value)) {
            ensure!(earlier == value, "{other:?} is {earlier}, but {key:?} is {value}");
        }
        set(config, value).map_err(|error| error.within(format_args!("{key:?}")))?;
    }
    Ok(())
}

pub(super) fn expected(what: impl std::fmt::Display, found: &Value) -> Error {
    invalid!("expected {what}, found {found}")
}

pub(super) fn flag(value: &Value) -> Result<bool> {
    value.as_bool().ok_or_else(|| expected("true or false", value))
}

pub(super) fn text(value: &Value) -> Result<&str> {
    value.as_str().ok_or_else(|| expected("a string", value))
}

/// A whole number, however it is written.
pub(super) fn count(value: &Value, range: RangeInclusive<usize>) -> Result<usize> {
    let whole = value.as_f64().filter(|n| n.fract() == 0.0 && *n >= 0.0).map(|n| n as usize);
    whole.filter(|n| range.contains(n)).ok_or_else(|| {
        expected(format_args!("a whole number from {} to {}", range.start(), range.end()), value)
    })
}

pub(super) fn one_of<T: Copy>(value: &Value, choices: &[(&str, T)]) -> Result<T> {
    let is_named = |name: &str| value.as_str().is_some_and(|text| text.eq_ignore_ascii_case(name));
    choices.iter().find(|(name, _)| is_named(name)).map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| name).collect();
        expected(format_args!("one of {names:?}"), value)
    })
}
