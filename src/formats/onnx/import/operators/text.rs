//! Operators on strings and tokens.

use super::{Call, Operator, many, one};
use crate::error::Result;
use crate::graph::{Value, Values};
use crate::ops::{Builder, Case, Ngrams, Text, Weighting};
use crate::tensor::Tensor;

pub const OPERATORS: &[Operator] = &[
    many("RegexFullMatch", |b, n| b.text(Text::full_match(n.or("pattern", "")?)?, &n.all()?)),
    many("StringConcat", |b, n| b.text(Text::Join, &n.all()?)),
    many("StringNormalizer", normalize),
    many("StringSplit", split),
    one("TfIdfVectorizer", tf_idf),
];

fn normalize(b: &mut Builder, n: &Call) -> Result<Values> {
    let cases = [("NONE", Case::Keep), ("LOWER", Case::Lower), ("UPPER", Case::Upper)];
    let operation = Text::Normalize {
        stop_words: n.or::<&[String]>("stopwords", &[])?.to_vec(),
        case_sensitive: n.flag("is_case_sensitive")?,
        case: n.choice("case_change_action", &cases)?,
    };
    b.text(operation, &n.all()?)
}

fn split(b: &mut Builder, n: &Call) -> Result<Values> {
    let limit = usize::try_from(n.or::<i64>("maxsplit", -1)?).map_or(usize::MAX, |cuts| cuts + 1);
    b.text(Text::Split { delimiter: n.or("delimiter", "")?.into(), limit }, &n.all()?)
}

fn tf_idf(b: &mut Builder, n: &Call) -> Result<Value> {
    let pool = match n.get::<&[String]>("pool_strings")?.filter(|pool| !pool.is_empty()) {
        Some(pool) => Tensor::from_strings(&[pool.len()], pool)?,
        None => {
            n.required("pool_int64s").and_then(|p: &[i64]| Tensor::from_slice(&[p.len()], p))?
        }
    };
    let ngrams = Ngrams {
        lengths: [n.required("min_gram_length")?, n.required("max_gram_length")?],
        max_skip: n.required("max_skip_count")?,
        pool,
        starts: n.required::<&[i64]>("ngram_counts")?.to_vec(),
        columns: n.required::<&[i64]>("ngram_indexes")?.to_vec(),
    };
    let weights = n.get::<&[f32]>("weights")?.filter(|weights| !weights.is_empty());
    let weights = weights.map(|list| Tensor::from_slice(&[list.len()], list)).transpose()?;
    let weights = weights.map(|weights| b.constant(weights));
    let modes = [("TF", Weighting::Tf), ("IDF", Weighting::Idf), ("TFIDF", Weighting::TfIdf)];
    b.tf_idf(n.input(0)?, &ngrams, n.choice("mode", &modes)?, weights)
}
