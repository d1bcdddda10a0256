//! Counts n-grams, for TF-IDF.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Builder;
use crate::error::{Result, ensure};
use crate::graph::primitive::Binary;
use crate::graph::stored::Stored;
use crate::graph::{Fact, Opaque, Primitive, Value, ValueType, operands};
use crate::tensor::{DType, Tensor};

/// What the count of an n-gram becomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Weighting {
    /// The count.
    Tf,
    /// The weight, if the n-gram occurs at all.
    Idf,
    /// The count times the weight.
    TfIdf,
}

/// The n-grams to look for, as in ONNX's TfIdfVectorizer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ngrams {
    /// The least and the greatest length that is counted.
    pub lengths: [i64; 2],
    /// The most tokens that may lie between two neighbours in an n-gram.
    pub max_skip: i64,
    /// The tokens, integers or strings, of all 1-grams, then of all 2-grams and so on.
    pub pool: Tensor,
    /// Where in the pool the n-grams of each length start.
    pub starts: Vec<i64>,
    /// For each n-gram of the pool, its column in the result.
    pub columns: Vec<i64>,
}

impl Builder {
    /// A float32 row of weighted counts for each row of tokens. The weights have an element for each
    /// column of the result, and are 1 if absent.
    pub fn tf_idf(
        &mut self,
        tokens: Value,
        ngrams: &Ngrams,
        weighting: Weighting,
        weights: Option<Value>,
    ) -> Result<Value> {
        let mut counts = self.apply(CountNgrams::new(ngrams)?, &[tokens])?;
        if weighting == Weighting::Idf {
            counts = self.with_scalar(Binary::Min, counts, 1)?;
        }
        let Some(weights) = weights.filter(|_| weighting != Weighting::Tf) else {
            return Ok(counts);
        };
        let dims = self.dims(counts)?;
        self[weights].expect_dims(&dims[dims.len() - 1..], "the weights")?;
        let weights = self.cast(weights, DType::F32)?;
        self.mul(counts, weights)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Token {
    Number(i128),
    Text(String),
}

impl Token {
    fn at(tensor: &Tensor, position: usize) -> Self {
        match tensor.strings().get(position) {
            Some(text) => Self::Text(text.clone()),
            None => Self::Number(tensor.get(position).int()),
        }
    }
}

/// `(tokens)`: how often each n-gram occurs in each row.
pub struct CountNgrams {
    /// What the other fields are made from.
    pub ngrams: Ngrams,
    /// The column of each n-gram that is counted.
    columns: HashMap<Vec<Token>, usize>,
    width: usize,
    longest: usize,
    max_skip: usize,
    of_strings: bool,
}

impl CountNgrams {
    /// Checks the n-grams and indexes them.
    pub fn new(ngrams: &Ngrams) -> Result<Self> {
        let Ngrams { lengths: [least, most], max_skip, pool, starts, columns } = ngrams;
        let lengths = *least..=*most;
        let sane = *lengths.start() > 0 && !lengths.is_empty();
        ensure!(sane, "the lengths of n-grams must be positive and in order, found {lengths:?}");
        ensure!(*max_skip >= 0, "the skip count cannot be negative, found {max_skip}");
        ensure!(columns.iter().all(|&column| column >= 0), "an n-gram's column is negative");
        let (bounds, size) = ([&starts[..], &[pool.len() as i64]].concat(), pool.len());
        let sane = bounds[0] >= 0 && bounds.is_sorted();
        ensure!(sane, "{starts:?} are not ascending offsets into a pool of {size}");
        let mut grams = Vec::new();
        for (length, span) in (1..).zip(bounds.windows(2)) {
            let (start, end) = (span[0] as usize, span[1] as usize);
            ensure!((end - start) % length == 0, "the pool ends inside a {length}-gram");
            grams.extend((start..end).step_by(length).map(|first| first..first + length));
        }
        let (expected, found) = (grams.len(), columns.len());
        ensure!(expected <= found, "expected a column for {expected} n-grams, found {found}");
        let counted: HashMap<Vec<Token>, usize> = (grams.into_iter().zip(columns))
            .filter(|(gram, _)| lengths.contains(&(gram.len() as i64)))
            .map(|(gram, &column)| (gram.map(|at| Token::at(pool, at)).collect(), column as usize))
            .collect();
        Ok(Self {
            ngrams: ngrams.clone(),
            longest: counted.keys().map(Vec::len).max().unwrap_or(0),
            columns: counted,
            width: columns.iter().max().map_or(0, |&last| last as usize + 1),
            max_skip: *max_skip as usize,
            of_strings: pool.dtype() == DType::Str,
        })
    }

    /// Calls `found` with the column of each n-gram that starts at the first of `positions`.
    fn find(
        &self,
        tokens: &Tensor,
        positions: std::ops::Range<usize>,
        mut found: impl FnMut(usize),
    ) {
        let mut gram = Vec::new();
        for skip in 0..=self.max_skip.min(positions.len()) {
            gram.clear();
            for position in positions.clone().step_by(skip + 1).take(self.longest) {
                gram.push(Token::at(tokens, position));
                // A single token is the same for every skip, and counts once.
                if skip == 0 || gram.len() > 1 {
                    self.columns.get(&gram).copied().into_iter().for_each(&mut found);
                }
            }
        }
    }
}

impl Primitive for CountNgrams {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [tokens] = operands(inputs)?;
        match self.of_strings {
            true => tokens.expect(|dtype| dtype == DType::Str, "strings, as in the pool")?,
            false => tokens.expect_integer()?,
        }
        ensure!(tokens.rank() <= 2, "expected one row of tokens or several, found {}", tokens.ty);
        let batch = tokens.dims[..tokens.rank().saturating_sub(1)].iter().copied();
        Ok(vec![ValueType::new(DType::F32, batch.chain([self.width.into()]))])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let tokens = inputs[0];
        let length = tokens.shape().last().copied().unwrap_or(1);
        let counts = Tensor::build(DType::F32, &results[0].shape()?, |bytes| {
            for first in 0..tokens.len() {
                let row = first / length;
                self.find(tokens, first..(row + 1) * length, |column| {
                    let at = row * self.width + column;
                    DType::F32.write(bytes, at, (DType::F32.read(bytes, at).float() + 1.0).into());
                });
            }
            Ok(())
        })?;
        Ok(vec![counts])
    }
}

impl Stored for CountNgrams {
    const TAG: &str = "count_ngrams";
}

impl Opaque for CountNgrams {
    fn name(&self) -> &'static str {
        "CountNgrams"
    }
}

impl fmt::Debug for CountNgrams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CountNgrams")
    }
}
