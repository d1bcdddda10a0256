//! The `hints` of the build options.

use crate::backend::cpu::{CONV_KERNELS, MAX_THREADS};
use serde_json::Value;

use super::build::ids;
use super::keys::{count, expected, one_of};
use crate::backend::{Hint, Hints, KernelHint};
use crate::error::{Result, invalid};

/// An object with a hint for each id.
pub(super) fn read(value: &Value) -> Result<Hints> {
    let entries = value.as_object().ok_or_else(|| expected("a hint for each id", value))?;
    let entry = |(id, value): (&String, &Value)| {
        Ok((id.as_str().into(), hint(value).map_err(|error| Hints::blame(id, error))?))
    };
    entries
        .iter()
        .filter(|(_, value)| !value.is_null())
        .map(entry)
        .collect::<Result<_>>()
        .map(Hints)
}

/// Unlike in the rest of a configuration, an unknown key is an error: a hint is to be followed.
fn hint(value: &Value) -> Result<Hint> {
    let mut kernels = CONV_KERNELS.map(|name| (name, KernelHint::Conv(name))).to_vec();
    kernels.push(("reference", KernelHint::Reference));
    let mut hint = Hint::default();
    let fields = value.as_object().ok_or_else(|| expected("a JSON object", value))?;
    for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
        let set = match key.to_ascii_lowercase().as_str() {
            "kernel" => one_of(value, &kernels).map(|kernel| hint.kernel = Some(kernel)),
            "core" => count(value, 0..=MAX_THREADS - 1).map(|core| hint.core = Some(core)),
            "stage" => count(value, 0..=i32::MAX as usize).map(|stage| hint.stage = Some(stage)),
            "after" => ids(value).map(|after| hint.after = after),
            _ => Err(invalid!("expected the key \"kernel\", \"core\", \"stage\" or \"after\"")),
        };
        set.map_err(|error| error.within(format_args!("{key:?}")))?;
    }
    Ok(hint)
}
