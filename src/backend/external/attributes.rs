//! The attributes that a custom kernel declares, and the values that a node gives them.

use std::ffi::{CString, c_char};
use std::ptr;
use std::str::FromStr;

use crate::error::{Result, ensure, invalid};

/// The declared type of an attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum AttributeKind {
    Int,
    Float,
    String,
    Ints,
    Floats,
}

const KINDS: [(&str, AttributeKind); 5] = [
    ("int", AttributeKind::Int),
    ("float", AttributeKind::Float),
    ("string", AttributeKind::String),
    ("ints", AttributeKind::Ints),
    ("floats", AttributeKind::Floats),
];

/// The value of an attribute.
#[derive(Clone, Debug, PartialEq)]
pub enum Attribute {
    /// One integer, or a list.
    Ints(Vec<i64>),
    /// One float, or a list.
    Floats(Vec<f64>),
    /// A string.
    Text(CString),
}

/// `odlax_attribute`.
#[repr(C)]
pub(super) struct RawAttribute {
    count: usize,
    ints: *const i64,
    floats: *const f64,
    string: *const c_char,
}

impl Attribute {
    /// A string, which must not hold a NUL.
    pub fn text(text: impl Into<Vec<u8>>) -> Result<Self> {
        CString::new(text).map(Self::Text).map_err(|_| invalid!("expected text, found a NUL in it"))
    }

    fn is_of(&self, kind: AttributeKind) -> bool {
        match (self, kind) {
            (Self::Ints(list), AttributeKind::Int) => list.len() == 1,
            (Self::Floats(list), AttributeKind::Float) => list.len() == 1,
            (Self::Ints(_), AttributeKind::Ints)
            | (Self::Floats(_), AttributeKind::Floats)
            | (Self::Text(_), AttributeKind::String) => true,
            _ => false,
        }
    }

    /// What a kernel sees of it, which is valid for as long as this is.
    pub(super) fn raw(&self) -> RawAttribute {
        let none =
            RawAttribute { count: 0, ints: ptr::null(), floats: ptr::null(), string: ptr::null() };
        match self {
            Self::Ints(list) => RawAttribute { count: list.len(), ints: list.as_ptr(), ..none },
            Self::Floats(list) => RawAttribute { count: list.len(), floats: list.as_ptr(), ..none },
            Self::Text(s) => RawAttribute { count: s.count_bytes(), string: s.as_ptr(), ..none },
        }
    }
}

/// One attribute of a kernel.
#[derive(Debug)]
pub struct Declaration {
    /// What ONNX nodes call it.
    pub name: String,
    /// Its type.
    pub kind: AttributeKind,
    default: Option<Attribute>,
}

impl Declaration {
    /// Reads declarations of the form `name:type` or `name:type=default`, between spaces.
    pub(super) fn parse_all(text: &str) -> Result<Vec<Self>> {
        let mut all = Vec::<Self>::new();
        for word in text.split_whitespace() {
            let place = format_args!("the attribute {word:?}");
            let new = Self::parse(word).map_err(|error| error.within(place))?;
            ensure!(all.iter().all(|old| old.name != new.name), "{place} is declared twice");
            all.push(new);
        }
        Ok(all)
    }

    fn parse(word: &str) -> Result<Self> {
        let (head, default) = word.split_once('=').map_or((word, None), |(h, d)| (h, Some(d)));
        let (name, kind) = head.split_once(':').unwrap_or((head, ""));
        let known = KINDS.iter().find(|(known, _)| *known == kind && !name.is_empty());
        let &(_, kind) = known.ok_or_else(|| {
            invalid!("expected a name, a colon and one of {:?}", KINDS.map(|(name, _)| name))
        })?;
        let declaration = Self { name: name.into(), kind, default: None };
        let Some(default) = default else { return Ok(declaration) };
        let default = match kind {
            AttributeKind::Int | AttributeKind::Ints => Attribute::Ints(numbers(default)?),
            AttributeKind::Float | AttributeKind::Floats => Attribute::Floats(numbers(default)?),
            AttributeKind::String => Attribute::text(default)?,
        };
        Ok(Self { default: Some(declaration.check(&default)?), ..declaration })
    }

    fn check(&self, value: &Attribute) -> Result<Attribute> {
        let Self { name, kind, .. } = self;
        ensure!(
            value.is_of(*kind),
            "expected {kind:?} for the attribute {name:?}, found {value:?}"
        );
        Ok(value.clone())
    }

    /// The value of each of `declared`, from those that are `given` by name or from its default.
    pub(super) fn assign(declared: &[Self], given: &[(&str, Attribute)]) -> Result<Vec<Attribute>> {
        let names: Vec<&str> = declared.iter().map(|declaration| &*declaration.name).collect();
        for (name, _) in given {
            ensure!(names.contains(name), "expected the attributes {names:?}, found {name:?}");
        }
        let value = |declaration: &Self| {
            let Self { name, default, .. } = declaration;
            let value = given.iter().find(|given| given.0 == name).map(|given| &given.1);
            let value = value.or(default.as_ref());
            declaration.check(value.ok_or_else(|| invalid!("the attribute {name:?} is missing"))?)
        };
        declared.iter().map(value).collect()
    }
}

fn numbers<T: FromStr>(list: &str) -> Result<Vec<T>> {
    let number =
        |text: &str| text.parse().map_err(|_| invalid!("expected a number, found {text:?}"));
    list.split_terminator(',').map(number).collect()
}
