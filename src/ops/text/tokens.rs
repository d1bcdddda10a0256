//! Cuts strings into tokens, as the text pipelines of scikit-learn do.

use serde::{Deserialize, Serialize};

use super::pattern::Search;
use crate::error::Result;
use crate::graph::onnx::{Attribute, MICROSOFT_DOMAIN, OnnxWriter};
use crate::graph::stored::Stored;
use crate::graph::{Dim, Fact, Opaque, Primitive, Sizing, ValueType, operands};
use crate::tensor::shape::element_count;
use crate::tensor::{DType, Strings, Tensor, try_with_capacity};

/// ASCII's start and end of text.
const MARKS: [&str; 2] = ["\x02", "\x03"];

/// Gives the tokens of each string along a new last axis, which is empty if no string has any.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tokenizer {
    /// What a token is.
    pub rule: Tokens,
    /// The fewest characters of a token that a pattern gives. It is at least 1.
    pub shortest: usize,
    /// Whether the tokens of a string come between [`MARKS`].
    pub is_marked: bool,
    /// What fills up the axis.
    pub padding: String,
}

/// The ways to cut a string.
#[derive(Debug, Serialize, Deserialize)]
pub enum Tokens {
    /// Into its characters.
    Characters,
    /// Into the matches of a pattern.
    Matches(Search),
    /// At the matches of each pattern in turn. An empty match takes a character away.
    Between(Vec<Search>),
}

impl Tokenizer {
    fn is_token(&self, text: &str) -> bool {
        text.chars().nth(self.shortest.saturating_sub(1)).is_some()
    }

    /// Adds those of `text` to `tokens`.
    fn cut<'a>(&self, text: &'a str, tokens: &mut Vec<&'a str>) -> Result<()> {
        let (first, mut from) = (tokens.len(), 0);
        tokens.try_reserve(text.len() + 1)?;
        match &self.rule {
            Tokens::Characters => tokens.extend(text.split_inclusive(|_| true)),
            Tokens::Matches(pattern) => {
                // A token mostly starts a byte after the last, where one search finds it, and not three.
                let near = |from| (from..from + 2).find_map(|start| pattern.at(text, start));
                while let Some(found) = near(from).or_else(|| pattern.find(text, from)) {
                    let token = Some(&text[found.clone()]).filter(|own| self.is_token(own));
                    from = if token.is_some() { found.end } else { after(text, found.start) };
                    tokens.extend(token);
                }
            }
            Tokens::Between(separators) => {
                tokens.push(text);
                for separator in separators {
                    for part in tokens.split_off(first) {
                        tokens.extend(split(part, separator).filter(|own| self.is_token(own)));
                    }
                }
            }
        }
        Ok(())
    }
}

/// Where the character after the one at `at` starts, or else past the end.
fn after(text: &str, at: usize) -> usize {
    at + text[at..].chars().next().map_or(1, char::len_utf8)
}

fn split<'a>(text: &'a str, separator: &Search) -> impl Iterator<Item = &'a str> {
    let mut from = 0;
    std::iter::from_fn(move || {
        let gap = separator.find(text, from).unwrap_or(text.len()..text.len());
        let part = text.get(from..gap.start)?;
        from = if gap.is_empty() { after(text, gap.start) } else { gap.end };
        Some(part)
    })
}

impl Primitive for Tokenizer {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x] = operands(inputs)?;
        x.expect(|dtype| dtype == DType::Str, "strings")?;
        Ok(vec![ValueType::new(DType::Str, [&x.dims[..], &[Dim::UNKNOWN]].concat())])
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        let (mut tokens, mut ranges) = (Vec::new(), try_with_capacity(inputs[0].len())?);
        for text in inputs[0].strings().iter() {
            let first = tokens.len();
            self.cut(text, &mut tokens)?;
            ranges.push(first..tokens.len());
        }
        let most = ranges.iter().map(ExactSizeIterator::len).max().unwrap_or(0);
        let marks = usize::from(self.is_marked && most > 0);
        let shape = [inputs[0].shape(), &[most + 2 * marks]].concat();
        let mut all = Strings::with_capacity(element_count(&shape)?)?;
        for range in ranges {
            let padding = std::iter::repeat_n(&*self.padding, most - range.len());
            let marked = [&MARKS[..marks], &tokens[range], &MARKS[2 - marks..]];
            marked
                .into_iter()
                .flatten()
                .copied()
                .chain(padding)
                .try_for_each(|own| all.push([own]))?;
        }
        Ok(vec![Tensor::with_strings(&shape, all)?])
    }

    fn sizing(&self) -> Sizing {
        Sizing::Data
    }
}

impl Stored for Tokenizer {
    const TAG: &str = "tokenizer";
}

impl Opaque for Tokenizer {
    fn name(&self) -> &'static str {
        "Tokenizer"
    }

    fn export(&self, w: &mut dyn OnnxWriter, x: &[String], _: &[&Fact]) -> Result<Vec<String>> {
        let separators: Vec<String>;
        let rule = match &self.rule {
            Tokens::Characters => ("tokenexp", Attribute::Text(".")),
            Tokens::Matches(pattern) => ("tokenexp", Attribute::Text(pattern.as_str())),
            Tokens::Between(all) => {
                separators = all.iter().map(|own| own.as_str().into()).collect();
                ("separators", Attribute::Texts(&separators))
            }
        };
        let attributes = [
            rule,
            ("mincharnum", self.shortest.into()),
            ("mark", self.is_marked.into()),
            ("pad_value", Attribute::Text(&self.padding)),
        ];
        let tokens = w.node("Tokenizer", x, &attributes, 1);
        w.move_to(MICROSOFT_DOMAIN);
        Ok(tokens)
    }
}
