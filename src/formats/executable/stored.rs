//! How Rust types are written as JSON, and read back.
//!
//! [`record!`] and [`variants!`] write fields and variants under their Rust names, and those names
//! are part of the format for good. After a rename, keep the old name with `new as "old"`. A new
//! field needs a default for older files: `field = default`.

use std::collections::BTreeMap;
use std::sync::Arc;

pub use serde_json::Value as Json;
use smallvec::{Array, SmallVec};

use super::{Restorer, Saver};
use crate::error::{Error, Result, ensure, invalid};
use crate::tensor::try_collect;

/// What can be part of a stored executable.
pub trait Stored {
    /// Describes it. Tensors are left with the saver.
    fn save(&self, to: &mut Saver) -> Result<Json>;

    /// What `json` describes, which may be anything at all.
    fn restore(json: &Json, from: &mut Restorer) -> Result<Self>
    where
        Self: Sized;
}

/// The error for JSON of another kind.
pub fn expected(what: &str, found: &Json) -> Error {
    match found {
        Json::Array(items) => invalid!("expected {what}, found a list of {}", items.len()),
        Json::Object(_) => invalid!("expected {what}, found an object"),
        _ => invalid!("expected {what}, found {found}"),
    }
}

impl Saver {
    /// An object with these fields.
    pub fn record(&mut self, fields: &[(&str, &dyn Stored)]) -> Result<Json> {
        fields.iter().map(|&(name, field)| Ok((name, field.save(self)?))).collect()
    }

    /// One of several kinds of thing: its name, or an object with its fields under that name.
    pub fn variant(name: &str, fields: Json) -> Json {
        match fields.as_object().is_some_and(|fields| fields.is_empty()) {
            true => name.into(),
            false => [(name, fields)].into_iter().collect(),
        }
    }
}

impl Restorer<'_> {
    /// Refuses a field that is not among `names`, since to ignore it might change a result.
    pub fn expect_fields(json: &Json, names: &[&str]) -> Result<()> {
        ensure!(json.is_object() || json.is_null(), "{}", expected("an object", json));
        let mut found = json.as_object().into_iter().flat_map(|fields| fields.keys());
        match found.find(|name| !names.contains(&name.as_str())) {
            Some(name) => Err(invalid!("the field {name:?} is not known to this release")),
            None => Ok(()),
        }
    }

    /// A field of an object, if it has it.
    pub fn optional<T: Stored>(&mut self, json: &Json, name: &str) -> Result<Option<T>> {
        let field = json.get(name).map(|field| T::restore(field, self)).transpose();
        field.map_err(|error| error.within(name))
    }

    /// A field of an object.
    pub fn field<T: Stored>(&mut self, json: &Json, name: &str) -> Result<T> {
        self.optional(json, name)?.ok_or_else(|| invalid!("the field {name:?} is missing"))
    }

    /// The name and the fields that [`Saver::variant`] was given.
    pub fn variant(json: &Json) -> Result<(&str, &Json)> {
        let only = json.as_object().filter(|all| all.len() == 1).and_then(|all| all.iter().next());
        match (json.as_str(), only) {
            (Some(name), _) => Ok((name, &Json::Null)),
            (_, Some((name, fields))) => Ok((name, fields)),
            _ => Err(expected("a name, or an object with one field", json)),
        }
    }
}

/// The stored name of a field or a variant.
macro_rules! name {
    ($rust:ident) => {
        stringify!($rust)
    };
    ($rust:ident $stored:literal) => {
        $stored
    };
}

/// Reads a field that may have a default.
macro_rules! field {
    ($from:ident, $json:ident, $name:expr) => {
        $from.field($json, $name)?
    };
    ($from:ident, $json:ident, $name:expr, $default:expr) => {
        $from.optional($json, $name)?.unwrap_or($default)
    };
}

/// Implements [`Stored`] for structs, all of whose fields must be listed.
macro_rules! record {
    ($($ty:ident { $($field:ident $(as $name:literal)? $(= $default:expr)?),* $(,)? })+) => {
        const _: () = {
            use $crate::error::Result;
            use $crate::formats::executable::{Json, Restorer, Saver, Stored, field, name};
            $(impl Stored for $ty {
                fn save(&self, to: &mut Saver) -> Result<Json> {
                    let Self { $($field),* } = self;
                    to.record(&[$((name!($field $($name)?), $field)),*])
                }

                fn restore(json: &Json, _from: &mut Restorer) -> Result<Self> {
                    Restorer::expect_fields(json, &[$(name!($field $($name)?)),*])?;
                    Ok(Self {
                        $($field: field!(_from, json, name!($field $($name)?) $(, $default)?)),*
                    })
                }
            })+
        };
    };
}

/// Implements [`Stored`] for enums. The one field of a tuple variant is given a name: `Int(value)`.
macro_rules! variants {
    ($($ty:ident { $(
        $variant:ident $(as $name:literal)? $(($only:ident))?
        $({ $($field:ident $(= $default:expr)?),* })?
    ),+ $(,)? })+) => {
        const _: () = {
            use $crate::error::{Result, invalid};
            #[allow(unused_imports, reason = "only variants with fields need `field`")]
            use $crate::formats::executable::{Json, Restorer, Saver, Stored, field, name};
            $(impl Stored for $ty {
                fn save(&self, to: &mut Saver) -> Result<Json> {
                    let (name, fields) = match self {
                        $(Self::$variant { $(0: $only)? $($($field),*)? } => (
                            name!($variant $($name)?),
                            to.record(&[
                                $((name!($only), $only))? $($((name!($field), $field)),*)?
                            ]),
                        ),)+
                    };
                    Ok(Saver::variant(name, fields?))
                }

                fn restore(json: &Json, _from: &mut Restorer) -> Result<Self> {
                    let (name, json) = Restorer::variant(json)?;
                    match name {
                        $(name!($variant $($name)?) => {
                            let names = [$(name!($only))? $($(name!($field)),*)?];
                            Restorer::expect_fields(json, &names)?;
                            $(let $only = field!(_from, json, name!($only));)?
                            $($(let $field = field!(_from, json, name!($field) $(, $default)?);)*)?
                            Ok(Self::$variant $(($only))? $({ $($field),* })?)
                        })+
                        _ => Err(invalid!("{name:?} is not known to this release")),
                    }
                }
            })+
        };
    };
}

pub(crate) use {field, name, record, variants};

/// Implements [`Stored`] for types that are one JSON value.
macro_rules! scalars {
    ($($($ty:ty),+ as $what:literal: $save:expr, $restore:expr;)+) => {
        $($(impl Stored for $ty {
            fn save(&self, _: &mut Saver) -> Result<Json> {
                let save: fn(&Self) -> Json = $save;
                Ok(save(self))
            }

            fn restore(json: &Json, _: &mut Restorer) -> Result<Self> {
                let restore: fn(&Json) -> Option<Self> = $restore;
                restore(json).ok_or_else(|| expected($what, json))
            }
        })+)+
    };
}

scalars! {
    bool as "true or false": |&flag| flag.into(), Json::as_bool;
    u8, u16, u32, usize as "a count": |&n| n.into(), |json| json.as_u64()?.try_into().ok();
    i32 as "an integer of 32 bits": |&n| n.into(), |json| json.as_i64()?.try_into().ok();
    i64 as "an integer": |&n| n.into(), Json::as_i64;
    // JSON has no infinities and no NaN.
    f32, f64 as "a number in a string": |x| format!("{x:?}").into(),
        |json| json.as_str()?.parse().ok();
    String, Arc<str> as "a string": |text| text[..].into(), |json| Some(json.as_str()?.into());
}

impl Stored for Json {
    fn save(&self, _: &mut Saver) -> Result<Json> {
        Ok(self.clone())
    }

    fn restore(json: &Json, _: &mut Restorer) -> Result<Self> {
        Ok(json.clone())
    }
}

impl<T: Stored> Stored for Option<T> {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        self.as_ref().map_or(Ok(Json::Null), |some| some.save(to))
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        (!json.is_null()).then(|| T::restore(json, from)).transpose()
    }
}

impl<T: Stored> Stored for Arc<T> {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        T::save(self, to)
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        T::restore(json, from).map(Self::new)
    }
}

fn save_list<T: Stored>(items: &[T], to: &mut Saver) -> Result<Json> {
    items.iter().map(|item| item.save(to)).collect()
}

impl<T: Stored> Stored for Vec<T> {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        save_list(self, to)
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        let items = json.as_array().ok_or_else(|| expected("a list", json))?;
        try_collect(items.iter().map(|item| T::restore(item, from)))
    }
}

impl<A: Array<Item: Stored>> Stored for SmallVec<A> {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        save_list(self, to)
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        Vec::restore(json, from).map(Self::from_vec)
    }
}

impl<T: Stored> Stored for [T; 2] {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        save_list(self, to)
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        <(T, T)>::restore(json, from).map(Self::from)
    }
}

impl<A: Stored, B: Stored> Stored for (A, B) {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        Ok(vec![self.0.save(to)?, self.1.save(to)?].into())
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        match json.as_array().map(Vec::as_slice) {
            Some([a, b]) => Ok((A::restore(a, from)?, B::restore(b, from)?)),
            _ => Err(expected("a pair", json)),
        }
    }
}

impl<T: Stored> Stored for BTreeMap<Arc<str>, T> {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        self.iter().map(|(key, value)| Ok((&**key, value.save(to)?))).collect()
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        let entries = json.as_object().ok_or_else(|| expected("an object", json))?;
        entries.iter().map(|(key, value)| Ok((key[..].into(), T::restore(value, from)?))).collect()
    }
}
