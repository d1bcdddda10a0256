//! The JSON sections of a file, and the way from a type to the plain record that stands for it.

use std::cell::Cell;
use std::sync::Arc;

use scoped_tls::scoped_thread_local;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::error::{Error, Result, invalid};

/// The graphs and ONNX bodies that a section refers to by their numbers, still as text.
pub type Nested = Arc<[Box<RawValue>]>;

/// The lasting part.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    pub about: Box<RawValue>,
    /// The portable graph.
    pub graph: usize,
    pub nested: Nested,
}

/// What the backends made of it.
#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    pub key: String,
    pub source: Option<u64>,
    pub packed: Vec<Entry>,
    /// Their graph, unless it is the portable one.
    pub prepared: Option<(usize, Nested)>,
    /// For each of a device's kernels, the digest of its source, and its offset and length.
    #[serde(default)]
    pub binaries: Vec<(u64, usize, usize)>,
}

/// Where the packed form of a spare tensor is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    /// The offset of the spare tensor.
    pub spare: usize,
    pub choices: Vec<String>,
    /// The offset and the length of each.
    pub buffers: Vec<(usize, usize)>,
}

/// What is stored in place of a `T`, if that takes checks or more than its own fields.
pub trait Record<T>: Serialize + DeserializeOwned {
    fn of(value: &T) -> Result<Self>;

    /// What it stands for. It may hold anything at all.
    fn restore(self) -> Result<T>;
}

/// Implements serde's traits for each type through its [`Record`].
macro_rules! through_record {
    ($($ty:ty: $record:ty),+ $(,)?) => {
        $(impl serde::Serialize for $ty {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                let record = <$record as Record<Self>>::of(self);
                $crate::formats::executable::carry(record, serde::ser::Error::custom)?.serialize(to)
            }
        }

        impl<'de> serde::Deserialize<'de> for $ty {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let value = Record::<Self>::restore(<$record>::deserialize(from)?);
                $crate::formats::executable::carry(value, serde::de::Error::custom)
            }
        })+
    };
}

pub(crate) use through_record;

scoped_thread_local!(static FAILURE: Cell<Option<Error>>);

/// Takes an error of ours through serde, whose own would keep its text and lose its kind.
pub fn carry<T, E>(result: Result<T>, wrap: impl FnOnce(Error) -> E) -> Result<T, E> {
    result.inspect_err(|error| FAILURE.with(|own| own.set(Some(error.clone())))).map_err(wrap)
}

/// Calls into serde, and gives the error that was [carried](carry), if one was.
pub fn catch<T>(call: impl FnOnce() -> serde_json::Result<T>) -> Result<T> {
    let failure = Cell::new(None);
    FAILURE.set(&failure, call).map_err(|cause| {
        failure
            .take()
            .unwrap_or_else(|| invalid!("this release cannot read the description: {cause}"))
    })
}
