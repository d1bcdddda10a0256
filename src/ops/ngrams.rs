//! Counts n-grams, for TF-IDF.

use std::fmt;

use bytemuck::cast_slice_mut;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Builder;
use super::vocabulary::Vocabulary;
use crate::error::{Result, ensure};
use crate::graph::onnx::{Attribute, OnnxWriter};
use crate::graph::primitive::Binary;
use crate::graph::stored::Stored;
use crate::graph::{Fact, Opaque, Primitive, Value, ValueType, operands};
use crate::tensor::{DType, Scalar, Tensor, try_collect, try_with_capacity};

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

/// `(tokens)`: how often each n-gram occurs in each row.
pub struct CountNgrams {
    /// What the other fields are made from.
    pub ngrams: Ngrams,
    /// The number that stands for each token of the pool.
    words: Vocabulary,
    /// A trie of the n-grams that are counted: the step from a node by a token. The root is node 0.
    steps: FxHashMap<(usize, i64), Step>,
    /// If all are single tokens, the column of each word and what it adds there, without a branch.
    table: Option<Vec<(usize, f32)>>,
    width: usize,
    max_skip: usize,
    of_strings: bool,
}

#[derive(Clone, Copy)]
struct Step {
    node: usize,
    /// That of the n-gram which ends here.
    column: Option<usize>,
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
        let (words, mut steps, mut has_phrases) =
            (Vocabulary::new(pool)?, FxHashMap::default(), false);
        let tokens = numbers(pool, &words)?;
        for (gram, &column) in grams.into_iter().zip(columns) {
            let (mut node, length) = (0, gram.len());
            for at in gram.clone().filter(|_| lengths.contains(&(length as i64))) {
                let fresh = Step { node: steps.len() + 1, column: None };
                let step = steps.entry((node, tokens[at])).or_insert(fresh);
                step.column = (at + 1 == gram.end).then_some(column as usize).or(step.column);
                (node, has_phrases) = (step.node, length > 1);
            }
        }
        let single = |word| {
            let column = steps.get(&(0, word)).and_then(|step: &Step| step.column);
            Ok(column.map_or((0, 0.0), |column| (column, 1.0)))
        };
        Ok(Self {
            ngrams: ngrams.clone(),
            table: (!has_phrases)
                .then(|| try_collect((0..=size as i64).map(single)))
                .transpose()?,
            words,
            steps,
            width: columns.iter().max().map_or(0, |&last| last as usize + 1),
            max_skip: *max_skip as usize,
            of_strings: pool.dtype() == DType::Str,
        })
    }

    /// Counts the n-grams of one row.
    fn count(&self, tokens: &[i64], counts: &mut [f32]) {
        if let Some(table) = &self.table {
            let entries = tokens.iter().map(|&token| table[token as usize]);
            return entries.for_each(|(column, count)| counts[column] += count);
        }
        let mut note =
            |step: &Step| step.column.into_iter().for_each(|column| counts[column] += 1.0);
        for (first, &token) in tokens.iter().enumerate() {
            let Some(start) = self.steps.get(&(0, token)) else { continue };
            // A single token is the same for every skip, and counts once.
            note(start);
            let rest = &tokens[first + 1..];
            for skip in 0..rest.len().min(self.max_skip + 1) {
                let mut node = start.node;
                for &token in rest[skip..].iter().step_by(skip + 1) {
                    let Some(step) = self.steps.get(&(node, token)) else { break };
                    note(step);
                    node = step.node;
                }
            }
        }
    }
}

/// The word of each token.
fn numbers(tokens: &Tensor, words: &Vocabulary) -> Result<Vec<i64>> {
    let mut found = try_with_capacity(tokens.len())?;
    found.resize(tokens.len(), 0);
    words.find(tokens, &mut found);
    Ok(found)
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
        let length = inputs[0].shape().last().copied().unwrap_or(1);
        let tokens = numbers(inputs[0], &self.words)?;
        let counts = Tensor::build(DType::F32, &results[0].shape()?, |bytes| {
            if !bytes.is_empty() && length > 0 {
                let rows = tokens.chunks(length).zip(cast_slice_mut(bytes).chunks_mut(self.width));
                rows.for_each(|(tokens, counts)| self.count(tokens, counts));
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

    fn export(&self, w: &mut dyn OnnxWriter, x: &[String], _: &[&Fact]) -> Result<Vec<String>> {
        let Ngrams { lengths: [least, most], max_skip, pool, starts, columns } = &self.ngrams;
        let texts = pool.strings().to_vec()?;
        let listed = match self.of_strings {
            true => ("pool_strings", Attribute::Texts(&texts)),
            false => ("pool_int64s", Attribute::Ints(pool.scalars().map(Scalar::to_i64).collect())),
        };
        let attributes = [
            listed,
            ("mode", Attribute::Text("TF")),
            ("min_gram_length", Attribute::Int(*least)),
            ("max_gram_length", Attribute::Int(*most)),
            ("max_skip_count", Attribute::Int(*max_skip)),
            ("ngram_counts", Attribute::Ints(starts.clone())),
            ("ngram_indexes", Attribute::Ints(columns.clone())),
        ];
        let tokens = if self.of_strings { x[0].clone() } else { w.cast(&x[0], DType::I64) };
        Ok(w.node("TfIdfVectorizer", &[tokens], &attributes, 1))
    }
}

impl fmt::Debug for CountNgrams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CountNgrams")
    }
}
