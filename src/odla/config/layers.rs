//! Reads a stack of JSON objects as one, for serde's derive.
//!
//! A struct is a section, which takes each key from the last layer that has it. Anything else is
//! replaced whole. Keys and variants may be in any letter case, and `null` is the same as no key.

use std::collections::{BTreeMap, btree_map};
use std::iter::Peekable;

use serde::de::{DeserializeSeed, Deserializer, Error as _, IntoDeserializer, MapAccess, Visitor};
use serde_json::{Error, Result, Value};

use super::values::{expected, one_of};
use crate::distinct::by_key;
use crate::error::nearest;

/// The values that the layers have in one place.
pub(super) struct Layers<'a> {
    /// What warnings call the configuration.
    pub origin: &'a str,
    /// Those that have been read before, and are not warned of again.
    pub old: Vec<&'a Value>,
    pub new: Option<&'a Value>,
}

impl<'a> Layers<'a> {
    fn last(&self) -> &'a Value {
        self.new.or(self.old.last().copied()).unwrap_or(&Value::Null)
    }

    /// The last value, if `cast` finds it to be `what` is expected.
    fn last_as<T>(&self, what: &str, cast: fn(&'a Value) -> Option<T>) -> Result<T> {
        cast(self.last()).ok_or_else(|| expected(what, self.last()))
    }

    fn inner(&self, new: Option<&'a Value>) -> Self {
        Self { origin: self.origin, old: Vec::new(), new }
    }
}

/// The entries of an object that are not `null`, with keys spelled as they are in `names`.
fn entries<'a>(object: &'a Value, names: &[&'a str]) -> Result<BTreeMap<&'a str, &'a Value>> {
    let object = object.as_object().ok_or_else(|| expected("a JSON object", object))?;
    let mut found = BTreeMap::new();
    for (key, value) in object.iter().filter(|(_, value)| !value.is_null()) {
        let name = names.iter().copied().find(|name| name.eq_ignore_ascii_case(key));
        if let Some((other, earlier)) = found.insert(name.unwrap_or(key), (key, value))
            && earlier != value
        {
            return Err(Error::custom(format!("{other:?} is {earlier}, but {key:?} is {value}")));
        }
    }
    Ok(by_key(found.into_iter().map(|(name, (_, value))| (name, value))))
}

impl<'a> Deserializer<'a> for Layers<'a> {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let mut keys = BTreeMap::new();
        for layer in &self.old {
            for (key, value) in entries(layer, fields)? {
                keys.entry(key).or_insert_with(|| self.inner(None)).old.push(value);
            }
        }
        let new = self.new.map(|layer| entries(layer, fields)).transpose()?.unwrap_or_default();
        for (&key, &value) in &new {
            keys.entry(key).or_insert_with(|| self.inner(None)).new = Some(value);
        }
        let section = visitor.visit_map(Keys(keys.into_iter().peekable()))?;
        for key in new.keys().filter(|key| !fields.contains(key)) {
            let (origin, nearest) = (self.origin, nearest(key, fields.iter().copied()));
            log::warn!("{origin}: the unknown key {key:?} is ignored; the nearest is {nearest:?}");
        }
        Ok(section)
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let entries = entries(self.last(), &[])?.into_iter();
        let keys = by_key(entries.map(|(key, new)| (key, self.inner(Some(new)))));
        visitor.visit_map(Keys(keys.into_iter().peekable()))
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.last_as("a list", Value::as_array)?;
        self.deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_enum(one_of(self.last(), variants)?.into_deserializer())
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_bool(self.last_as("true or false", Value::as_bool)?)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.last().deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct identifier ignored_any
    }
}

/// The keys of an object. An error in a value is given the name of its key.
struct Keys<'a>(Peekable<btree_map::IntoIter<&'a str, Layers<'a>>>);

impl<'a> MapAccess<'a> for Keys<'a> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.0.peek().map(|&(key, _)| seed.deserialize(key.into_deserializer())).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value> {
        let (key, value) = self.0.next().expect("a value is asked for after its key");
        seed.deserialize(value).map_err(|error| Error::custom(format!("{key:?}: {error}")))
    }
}
