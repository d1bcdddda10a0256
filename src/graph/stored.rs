//! What a primitive needs, besides serde's derive, to be part of a stored executable.
//!
//! The names of its fields and variants are part of the format for good. Tensors and graphs can only
//! be serialised within such a file, so `formats::executable` has their implementations.

use std::num::ParseFloatError;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A primitive or a recipe that has a stored form.
pub trait Stored: Serialize + DeserializeOwned {
    /// The name that its fields are stored under.
    const TAG: &str;
}

/// As much of [`Stored`] as a trait object can have.
pub trait Store {
    /// [`Stored::TAG`].
    fn tag(&self) -> &'static str;

    /// What it serialises to.
    fn fields(&self) -> serde_json::Result<serde_json::Value>;
}

impl<T: Stored> Store for T {
    fn tag(&self) -> &'static str {
        T::TAG
    }

    fn fields(&self) -> serde_json::Result<serde_json::Value> {
        serde_json::to_value(self)
    }
}

/// Floating-point numbers, which are stored as strings since JSON has no infinities and no NaN.
pub(crate) trait Floats: Sized {
    type Text: Serialize + DeserializeOwned;

    fn text(&self) -> Self::Text;

    fn parse(text: Self::Text) -> Result<Self, ParseFloatError>;
}

macro_rules! floats {
    ($($float:ty),+) => {
        $(impl Floats for $float {
            type Text = String;

            fn text(&self) -> String {
                format!("{self:?}")
            }

            fn parse(text: String) -> Result<Self, ParseFloatError> {
                text.parse()
            }
        })+
    };
}

floats!(f32, f64);

impl<T: Floats> Floats for Option<T> {
    type Text = Option<T::Text>;

    fn text(&self) -> Self::Text {
        self.as_ref().map(T::text)
    }

    fn parse(text: Self::Text) -> Result<Self, ParseFloatError> {
        text.map(T::parse).transpose()
    }
}

impl<T: Floats> Floats for Vec<T> {
    type Text = Vec<T::Text>;

    fn text(&self) -> Self::Text {
        self.iter().map(T::text).collect()
    }

    fn parse(text: Self::Text) -> Result<Self, ParseFloatError> {
        text.into_iter().map(T::parse).collect()
    }
}

/// For `#[serde(with)]` on every field of [`Floats`].
pub(crate) mod float {
    use super::{Deserialize, Deserializer, Error, Floats, Serialize, Serializer};

    pub fn serialize<T: Floats, S: Serializer>(x: &T, to: S) -> Result<S::Ok, S::Error> {
        x.text().serialize(to)
    }

    pub fn deserialize<'de, T: Floats, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
        T::parse(Deserialize::deserialize(from)?).map_err(Error::custom)
    }
}

/// Defines a module for `#[serde(with)]` on a tuple variant, whose one field is stored under a name.
macro_rules! named_field {
    ($visibility:vis $name:ident) => {
        $visibility mod $name {
            use serde::{Deserialize, Deserializer, Serialize, Serializer};

            #[derive(Serialize, Deserialize)]
            #[serde(deny_unknown_fields)]
            struct Field<T> {
                $name: T,
            }

            pub fn serialize<T: Serialize, S: Serializer>(x: &T, to: S) -> Result<S::Ok, S::Error> {
                Field { $name: x }.serialize(to)
            }

            pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
                from: D,
            ) -> Result<T, D::Error> {
                Field::deserialize(from).map(|field| field.$name)
            }
        }
    };
}

pub(crate) use named_field;
