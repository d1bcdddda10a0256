//! Finds the type of a primitive or a recipe by its tag, and describes the few that are not plain data.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, DeserializeSeed, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use super::{Record, carry, through_record};
use crate::backend::external::Custom;
use crate::backend::external::tvm::TvmCall;
use crate::error::{Result, error};
use crate::formats::onnx::Remainder;
use crate::graph::Op;
use crate::graph::primitive::{Recipe, Variable};
use crate::graph::stored::{Store, Stored};
use crate::ops::*;
use crate::tensor::Tensor;

/// Defines a function that reads whichever of some types has a tag.
macro_rules! kinds {
    ($tags:ident, $read:ident -> $result:ty = $wrap:expr; $($ty:ty),+ $(,)?) => {
        #[cfg(test)]
        const $tags: &[&str] = &[$(<$ty>::TAG),+];

        fn $read<'de, D: Deserializer<'de>>(tag: &str, fields: D) -> Result<$result, D::Error> {
            match tag {
                $(<$ty>::TAG => Ok($wrap(<$ty>::deserialize(fields)?)),)+
                _ => {
                    let unknown = error!(UnsupportedOp, "{tag:?} is not known to this release");
                    carry(Err(unknown), de::Error::custom)
                }
            }
        }
    };
}

kinds! {
    OPAQUE, opaque -> Op = Op::from;
    BitCast, CountNgrams, Coupling, Custom, DetectionOutput, Distinct, Elimination, Forest,
    Fourier, Lookup, MurmurHash, NonMaxSuppression, RoiAlign, RoiMaxPool, Text, Tokenizer, TvmCall,
    YoloBoxes,
}

kinds! {
    RECIPES, recipe -> Box<dyn Recipe> = Box::new;
    Backward, Late, Remainder,
}

/// What is stored as its tag alone, or as an object with its fields under that tag.
trait Tagged: Sized {
    fn read<'de, D: Deserializer<'de>>(tag: &str, fields: D) -> Result<Self, D::Error>;
}

impl Tagged for Op {
    fn read<'de, D: Deserializer<'de>>(tag: &str, fields: D) -> Result<Self, D::Error> {
        Self::deserialize_as(tag, fields, opaque)
    }
}

impl Tagged for Box<dyn Recipe> {
    fn read<'de, D: Deserializer<'de>>(tag: &str, fields: D) -> Result<Self, D::Error> {
        recipe(tag, fields)
    }
}

fn write<S: Serializer>(value: &dyn Store, to: S) -> Result<S::Ok, S::Error> {
    match value.fields().map_err(ser::Error::custom)? {
        serde_json::Value::Null => to.serialize_str(value.tag()),
        fields => to.collect_map([(value.tag(), fields)]),
    }
}

struct TagVisitor<T>(PhantomData<T>);

impl<'de, T: Tagged> Visitor<'de> for TagVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a name, or an object with one field")
    }

    fn visit_str<E: de::Error>(self, tag: &str) -> Result<T, E> {
        T::read(tag, ().into_deserializer())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<T, A::Error> {
        let tag = map.next_key()?.ok_or_else(|| de::Error::invalid_length(0, &self))?;
        let value = map.next_value_seed(Fields(tag, PhantomData))?;
        match map.next_key::<de::IgnoredAny>()? {
            Some(_) => Err(de::Error::invalid_length(2, &self)),
            None => Ok(value),
        }
    }
}

/// Reads what follows a tag.
struct Fields<T>(String, PhantomData<T>);

impl<'de, T: Tagged> DeserializeSeed<'de> for Fields<T> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, fields: D) -> Result<T, D::Error> {
        T::read(&self.0, fields)
    }
}

impl Serialize for Op {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        write(self.stored(), to)
    }
}

impl<'de> Deserialize<'de> for Op {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(TagVisitor(PhantomData))
    }
}

impl Serialize for dyn Recipe {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        write(self, to)
    }
}

impl<'de> Deserialize<'de> for Box<dyn Recipe> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(TagVisitor(PhantomData))
    }
}

through_record!(
    CountNgrams: Ngrams, Forest: TreeTables, Lookup: Tensor, Pattern: String, Search: String,
    Variable: VariableRecord
);

impl Record<CountNgrams> for Ngrams {
    fn of(counting: &CountNgrams) -> Result<Self> {
        Ok(counting.ngrams.clone())
    }

    fn restore(self) -> Result<CountNgrams> {
        CountNgrams::new(&self)
    }
}

impl Record<Forest> for TreeTables {
    fn of(forest: &Forest) -> Result<Self> {
        Ok(Self::clone(&forest.tables))
    }

    fn restore(self) -> Result<Forest> {
        Forest::new(self)
    }
}

impl Record<Lookup> for Tensor {
    fn of(lookup: &Lookup) -> Result<Self> {
        Ok(lookup.keys.clone())
    }

    fn restore(self) -> Result<Lookup> {
        Lookup::new(self)
    }
}

impl Record<Pattern> for String {
    fn of(pattern: &Pattern) -> Result<Self> {
        Ok(pattern.as_str().into())
    }

    fn restore(self) -> Result<Pattern> {
        Pattern::stored(&self)
    }
}

impl Record<Search> for String {
    fn of(search: &Search) -> Result<Self> {
        Ok(search.as_str().into())
    }

    fn restore(self) -> Result<Search> {
        Search::new(&self)
    }
}

/// A variable is stored with the elements that it has.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct VariableRecord {
    id: String,
    trainable: bool,
    elements: Tensor,
}

impl Record<Variable> for VariableRecord {
    fn of(variable: &Variable) -> Result<Self> {
        let (id, trainable) = (variable.id.to_string(), variable.trainable);
        Ok(Self { id, trainable, elements: variable.get() })
    }

    fn restore(self) -> Result<Variable> {
        Variable::new(&self.id, self.trainable, self.elements)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::Arc;

    use serde_json::Value as Json;

    use super::super::records::{Nested, catch};
    use super::super::{Restorer, Saver};
    use super::*;
    use crate::backend::external::Attribute;
    use crate::tensor::Buffer;

    /// Whether `new` is `old`, but for fields that were added.
    fn extends(new: &Json, old: &Json) -> bool {
        match (new, old) {
            (Json::Object(_), Json::Object(old)) => old.iter().all(|(k, v)| extends(&new[k], v)),
            (Json::Array(new), Json::Array(old)) => {
                new.len() == old.len() && new.iter().zip(old).all(|(new, old)| extends(new, old))
            }
            _ => new == old,
        }
    }

    #[test]
    fn every_primitive_keeps_the_form_that_the_fixture_has() {
        #[derive(Deserialize)]
        struct Fixture {
            primitives: Vec<Json>,
            nested: Nested,
        }
        let text = include_str!("../../../tests/fixtures/primitives.json");
        let Fixture { primitives, nested } = serde_json::from_str(text).unwrap();
        let restorer = Restorer::new(Arc::new(Buffer::<u8>::zeroed(8).unwrap()), nested, None);
        let read = |old| catch(|| Op::deserialize(old)).unwrap();
        let ops: Vec<Op> = restorer.serve(|| {
            Restorer::read_parts(usize::MAX).unwrap();
            primitives.iter().map(read).collect()
        });
        // These cannot be restored without their code, and have fixtures of their own.
        let (mut tags, mut saver) = (BTreeSet::from(["custom", "tvm_call"]), Saver::default());
        for (op, old) in ops.iter().zip(&primitives) {
            let new = saver.serve(|| catch(|| serde_json::to_value(op))).unwrap();
            assert!(extends(&new, old), "{old} has become {new}");
            tags.insert(op.stored().tag());
            if let Op::Deferred(deferred) = op {
                tags.insert(deferred.recipe.tag());
            }
            assert!(format!("{op:?}").split([' ', '(']).next() == Some(op.name()), "{op:?}");
        }
        let all = [Op::TAGS, OPAQUE, RECIPES].concat();
        let missing = all.iter().find(|tag| !tags.contains(*tag));
        assert_eq!(missing, None, "add it to tests/fixtures/primitives.json");
    }

    /// The kernels of the fixtures have only numbers for attributes.
    #[test]
    fn a_text_attribute_keeps_its_form() {
        for old in [r#"{"Text":{"value":"same"}}"#, r#"{"Text":{"value":[255,1]}}"#] {
            let attribute: Attribute = serde_json::from_str(old).unwrap();
            assert_eq!(serde_json::to_string(&attribute).unwrap(), old);
        }
    }
}
