//! The kinds of value that keys take, beyond those that serde knows.

use std::fmt::Display;
use std::marker::PhantomData;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Error, Result, Value};

use crate::backend::Precision;

/// The items that some keys stand in for are of type `int`.
pub(super) const INT_MAX: i64 = i32::MAX as i64;

pub(super) type Count = Whole<1, INT_MAX>;
pub(super) type Index = Whole<0, INT_MAX>;

/// A whole number within bounds, however it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Whole<const LEAST: i64, const MOST: i64>(pub i64);

impl<const LEAST: i64, const MOST: i64> Whole<LEAST, MOST> {
    pub fn get(self) -> usize {
        const { assert!(LEAST >= 0) };
        self.0 as usize
    }
}

impl<const LEAST: i64, const MOST: i64> TryFrom<Value> for Whole<LEAST, MOST> {
    type Error = Error;

    fn try_from(value: Value) -> Result<Self> {
        match value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i64) {
            Some(number) if (LEAST..=MOST).contains(&number) => Ok(Self(number)),
            _ => Err(expected(format_args!("a whole number from {LEAST} to {MOST}"), &value)),
        }
    }
}

/// The id of a value. An integer stands for its digits.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Id(pub String);

impl TryFrom<Value> for Id {
    type Error = Error;

    fn try_from(value: Value) -> Result<Self> {
        match value {
            Value::String(name) => Ok(Self(name)),
            Value::Number(_) => Ok(Self(Whole::<0, 0xFFFF>::try_from(value)?.0.to_string())),
            _ => Err(expected("an id", &value)),
        }
    }
}

/// Checks the value of a key that has no effect.
pub(super) fn unused<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    value: D,
) -> std::result::Result<PhantomData<T>, D::Error> {
    T::deserialize(value).map(|_| PhantomData)
}

/// A precision, by the name that users know.
pub(super) fn precision<'de, D: Deserializer<'de>>(
    value: D,
) -> std::result::Result<Precision, D::Error> {
    let name = one_of(&Value::deserialize(value)?, &Precision::ALL.map(Precision::name));
    let name = name.map_err(D::Error::custom)?;
    Ok(Precision::ALL.into_iter().find(|own| own.name() == name).unwrap_or_default())
}

/// The one of `names` that `value` is, in any letter case.
pub(super) fn one_of(value: &Value, names: &[&'static str]) -> Result<&'static str> {
    let is_it = |name: &&str| value.as_str().is_some_and(|text| text.eq_ignore_ascii_case(name));
    let found = names.iter().copied().find(is_it);
    found.ok_or_else(|| expected(format_args!("one of {names:?}"), value))
}

pub(super) fn expected(what: impl Display, found: &Value) -> Error {
    Error::custom(format_args!("expected {what}, found {found}"))
}
