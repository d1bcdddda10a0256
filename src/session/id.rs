//! The ids that callers give their values.

use std::borrow::Cow;
use std::ffi::{CStr, CString};
use std::fmt;

/// The name of a value. One that borrows its text can be looked up among those that own theirs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Id<'a> {
    /// No name, which finds no value.
    None,
    Number(u16),
    Text(Cow<'a, CStr>),
}

impl Id<'_> {
    /// The id of a name from a model file.
    pub fn of(name: &str) -> Id<'static> {
        Id::Text(c_string(name).into())
    }

    /// Like [`Id::of`], where an empty name is none.
    pub fn of_any(name: &str) -> Id<'static> {
        if name.is_empty() { Id::None } else { Self::of(name) }
    }

    /// A copy that owns its text.
    pub fn owned(&self) -> Id<'static> {
        match self {
            Self::None => Id::None,
            Self::Number(number) => Id::Number(*number),
            Self::Text(text) => Id::Text(CString::from(&**text).into()),
        }
    }

    /// A copy that borrows its text.
    pub fn borrowed(&self) -> Id<'_> {
        match self {
            Self::Text(text) => Id::Text(Cow::Borrowed(text)),
            other => other.clone(),
        }
    }

    /// The id as the name of a node or port of a graph.
    pub fn name(&self) -> Cow<'_, str> {
        match self {
            Self::None => "".into(),
            Self::Number(number) => number.to_string().into(),
            Self::Text(text) => text.to_string_lossy(),
        }
    }

    /// The id with underscores for its punctuation, if it has any.
    pub fn as_identifier(&self) -> Option<Id<'static>> {
        let name = self.name();
        let plain = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        (plain != name).then(|| Id::of(&plain))
    }
}

impl fmt::Display for Id<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("(no id)"),
            Self::Number(number) => write!(f, "#{number}"),
            Self::Text(_) => write!(f, "{:?}", self.name()),
        }
    }
}

/// `text` as a C string, as far as its first zero byte.
pub fn c_string(text: impl fmt::Display) -> CString {
    let mut text = text.to_string();
    text.truncate(text.find('\0').unwrap_or(text.len()));
    CString::new(text).unwrap_or_default()
}
