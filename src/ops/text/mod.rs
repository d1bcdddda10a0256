//! Operators on strings.

mod pattern;
mod tokens;

pub use pattern::{Pattern, Search};
pub use tokens::{Tokenizer, Tokens};

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::Builder;
use crate::error::{Result, ensure};
use crate::graph::onnx::{Attribute, OnnxWriter};
use crate::graph::stored::Stored;
use crate::graph::{
    Dim, Fact, Opaque, Primitive, Sizing, Value, ValueType, Values, broadcast, operands,
};
use crate::tensor::shape::{element_count, for_each_index, offset};
use crate::tensor::{DType, Strings, Tensor, try_with_capacity};

/// An operation on tensors of strings.
#[derive(Debug, Serialize, Deserialize, IntoStaticStr)]
#[serde(deny_unknown_fields)]
pub enum Text {
    /// Joins each pair of strings from two operands, which broadcast.
    Join,
    /// Whether each string matches. See [`Text::full_match`].
    Match {
        /// It is anchored at both ends.
        regex: Pattern,
    },
    /// The parts of each string, along a new last axis that empty ones fill up, and their numbers.
    Split {
        /// What lies between parts. If it is empty, any run of white space does.
        delimiter: String,
        /// The most parts. The last one holds the rest.
        limit: usize,
    },
    /// Drops some strings of a vector or a row, and changes the case of the others. If none is
    /// left, the result is one empty string.
    Normalize {
        /// The strings to drop.
        stop_words: Vec<String>,
        /// Whether they must match in case too.
        case_sensitive: bool,
        /// The case of the strings that are left.
        case: Case,
    },
}

/// A change of letter case.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Case {
    /// None.
    Keep,
    /// To lower case.
    Lower,
    /// To upper case.
    Upper,
}

impl Case {
    /// Adds `text` in this case.
    fn push(self, text: &str, strings: &mut Strings) -> Result<()> {
        let change = match self {
            Self::Keep => return strings.push([text]),
            Self::Lower if !text.is_ascii() => return strings.push([&text.to_lowercase()]),
            Self::Upper if !text.is_ascii() => return strings.push([&text.to_uppercase()]),
            Self::Lower => str::make_ascii_lowercase,
            Self::Upper => str::make_ascii_uppercase,
        };
        strings.push([text])?;
        strings.last_mut().into_iter().for_each(change);
        Ok(())
    }
}

impl Text {
    /// Tests whether the whole of each string matches `pattern`, which is in the syntax of RE2.
    pub fn full_match(pattern: &str) -> Result<Self> {
        Ok(Self::Match { regex: Pattern::anchored(pattern)? })
    }
}

impl Builder {
    /// Applies an operation on strings.
    pub fn text(&mut self, operation: Text, operands: &[Value]) -> Result<Values> {
        self.apply_many(operation, operands)
    }
}

impl Primitive for Text {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        inputs.iter().try_for_each(|x| x.expect(|dtype| dtype == DType::Str, "strings"))?;
        let strings = |dims: &[&[Dim]]| ValueType::new(DType::Str, dims.concat());
        if let Self::Join = self {
            let [a, b] = operands(inputs)?;
            return Ok(vec![strings(&[&broadcast(&a.dims, &b.dims)?])]);
        }
        let [x] = operands(inputs)?;
        Ok(match self {
            Self::Join | Self::Match { .. } => vec![x.with_dtype(DType::Bool)],
            Self::Split { .. } => {
                vec![strings(&[&x.dims, &[Dim::UNKNOWN]]), x.with_dtype(DType::I64)]
            }
            Self::Normalize { .. } => {
                let row = x.rank() == 1 || (x.rank() == 2 && x.dims[0].may_equal(Dim::ONE));
                ensure!(row, "expected a vector or one row of strings, found {}", x.ty);
                vec![x.with_dim(x.rank() - 1, Dim::UNKNOWN)]
            }
        })
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let x = inputs[0];
        match self {
            Self::Join => Ok(vec![join(inputs, &results[0].shape()?)?]),
            Self::Match { regex } => {
                let matches = Tensor::build(DType::Bool, x.shape(), |truths| {
                    let pairs = truths.iter_mut().zip(x.strings().iter());
                    pairs.for_each(|(truth, text)| *truth = regex.is_match(text).into());
                    Ok(())
                });
                Ok(vec![matches?])
            }
            Self::Split { delimiter, limit } => split(x, delimiter, *limit),
            Self::Normalize { stop_words, case_sensitive, case } => {
                let fold = if *case_sensitive { str::to_owned } else { str::to_lowercase };
                let stop_words: HashSet<_> = stop_words.iter().map(|word| fold(word)).collect();
                let is_kept =
                    |text: &&str| stop_words.is_empty() || !stop_words.contains(&fold(text));
                let mut kept = Strings::with_capacity(x.len())?;
                x.strings()
                    .iter()
                    .filter(is_kept)
                    .try_for_each(|text| case.push(text, &mut kept))?;
                if kept.is_empty() {
                    kept.push([])?;
                }
                Ok(vec![Tensor::with_strings(&[1, kept.len()][2 - x.shape().len()..], kept)?])
            }
        }
    }

    fn sizing(&self) -> Sizing {
        match self {
            Self::Join | Self::Match { .. } => Sizing::Shapes,
            Self::Split { .. } | Self::Normalize { .. } => Sizing::Data,
        }
    }
}

impl Stored for Text {
    const TAG: &str = "text";
}

impl Opaque for Text {
    fn name(&self) -> &'static str {
        self.into()
    }

    fn export(&self, w: &mut dyn OnnxWriter, x: &[String], _: &[&Fact]) -> Result<Vec<String>> {
        Ok(match self {
            Self::Join => w.node("StringConcat", x, &[], 1),
            Self::Match { regex } => {
                w.node("RegexFullMatch", x, &[("pattern", Attribute::Text(regex.as_str()))], 1)
            }
            Self::Split { delimiter, limit } => {
                let mut attributes = vec![("delimiter", Attribute::Text(delimiter))];
                if *limit != usize::MAX {
                    attributes.push(("maxsplit", limit.saturating_sub(1).into()));
                }
                w.node("StringSplit", x, &attributes, 2)
            }
            Self::Normalize { stop_words, case_sensitive, case } => {
                let action = match case {
                    Case::Keep => "NONE",
                    Case::Lower => "LOWER",
                    Case::Upper => "UPPER",
                };
                let mut attributes = vec![
                    ("case_change_action", Attribute::Text(action)),
                    ("is_case_sensitive", (*case_sensitive).into()),
                ];
                if !stop_words.is_empty() {
                    attributes.push(("stopwords", Attribute::Texts(stop_words)));
                }
                w.node("StringNormalizer", x, &attributes, 1)
            }
        })
    }
}

fn join(inputs: &[&Tensor], shape: &[usize]) -> Result<Tensor> {
    let mut joined = Strings::with_capacity(element_count(shape)?)?;
    for_each_index(shape, |index| {
        joined.push([inputs[0], inputs[1]].map(|x| &x.strings()[offset(x.shape(), index)]))
    })?;
    Tensor::with_strings(shape, joined)
}

fn split(x: &Tensor, delimiter: &str, limit: usize) -> Result<Vec<Tensor>> {
    let (mut parts, mut counts) = (Vec::new(), try_with_capacity(x.len())?);
    let mut letters = delimiter.chars();
    // The search for one letter needs no tables to be made for each string.
    let letter = letters.next().filter(|_| letters.next().is_none());
    for text in x.strings().iter() {
        let before = parts.len();
        let push = |part| parts.try_reserve(1).map(|()| parts.push(part));
        match (delimiter, letter) {
            ("", _) => words(text, limit).try_for_each(push),
            (_, Some(letter)) => text.splitn(limit, [letter]).try_for_each(push),
            _ => text.splitn(limit, delimiter).try_for_each(push),
        }?;
        counts.push((parts.len() - before) as i64);
    }
    let width = counts.iter().max().map_or(0, |&most| most as usize);
    let (shape, mut parts) = ([x.shape(), &[width]].concat(), parts.into_iter());
    let mut strings = Strings::with_capacity(element_count(&shape)?)?;
    for &count in &counts {
        parts.by_ref().take(count as usize).try_for_each(|part| strings.push([part]))?;
        (count as usize..width).try_for_each(|_| strings.push([]))?;
    }
    Ok(vec![Tensor::with_strings(&shape, strings)?, Tensor::from_slice(x.shape(), &counts)?])
}

fn words(text: &str, limit: usize) -> impl Iterator<Item = &str> {
    let mut rest = text.trim_start();
    (1..=limit).map_while(move |count| {
        let split = rest.split_once(char::is_whitespace).filter(|_| count < limit);
        let (word, after) = split.unwrap_or((rest, ""));
        rest = after.trim_start();
        Some(word).filter(|word| !word.is_empty())
    })
}
