//! The elements of a tensor of strings, which lie end to end.

use std::ffi::c_char;
use std::ops::Index;

use crate::error::Result;

/// A list of strings in two allocations. Where the standard lists abort, it fails.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Strings {
    /// A NUL follows each, so that C can read it in place.
    text: String,
    /// Where that NUL is.
    ends: Vec<usize>,
}

impl Strings {
    /// No strings.
    pub const NONE: &Self = &Self { text: String::new(), ends: Vec::new() };

    /// An empty list with room for the places of `len` strings.
    pub fn with_capacity(len: usize) -> Result<Self> {
        Ok(Self { text: String::new(), ends: super::try_with_capacity(len)? })
    }

    /// Adds the string that these parts make together.
    #[inline(always)]
    pub fn push<const N: usize>(&mut self, parts: [&str; N]) -> Result<()> {
        let len = parts.iter().map(|part| part.len()).sum::<usize>();
        if self.text.capacity() - self.text.len() <= len || self.ends.capacity() == self.len() {
            self.text.try_reserve(len + 1).and(self.ends.try_reserve(1))?;
        }
        parts.iter().filter(|part| !part.is_empty()).for_each(|part| self.text.push_str(part));
        self.ends.push(self.text.len());
        self.text.push('\0');
        Ok(())
    }

    /// The last string, to be changed in place.
    pub fn last_mut(&mut self) -> Option<&mut str> {
        let last = self.len().checked_sub(1)?;
        let start = self.start(last);
        Some(&mut self.text[start..self.ends[last]])
    }

    /// The number of strings.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The strings in their order.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        (0..self.len()).map(|at| &self[at])
    }

    /// Copies of the strings.
    pub fn to_vec(&self) -> Result<Vec<String>> {
        super::try_collect(self.iter().map(|text| super::try_concat(&[text])))
    }

    /// One as a C string, which lasts as long as the list is not changed.
    pub fn as_ptr(&self, at: usize) -> *const c_char {
        self.text[self.start(at)..].as_ptr().cast()
    }

    #[inline]
    fn start(&self, at: usize) -> usize {
        at.checked_sub(1).map_or(0, |before| self.ends[before] + 1)
    }
}

impl Index<usize> for Strings {
    type Output = str;

    #[inline]
    fn index(&self, at: usize) -> &str {
        &self.text[self.start(at)..self.ends[at]]
    }
}
