//! The operators that scikit-learn's converter writes for text.

use super::super::{Call, Operator, one};
use crate::error::{Result, ensure};
use crate::graph::Value;
use crate::ops::{Builder, MurmurHash, Search, Tokenizer, Tokens};

pub const OPERATORS: &[Operator] = &[one("MurmurHash3", hash), one("Tokenizer", tokenize)];

fn hash(b: &mut Builder, n: &Call) -> Result<Value> {
    let (seed, positive) = (n.or::<i64>("seed", 0)?, n.or::<i64>("positive", 1)?);
    b.apply(MurmurHash { seed: seed as u32, is_signed: positive != 1 }, &[n.input(0)?])
}

fn tokenize(b: &mut Builder, n: &Call) -> Result<Value> {
    let rule = match (n.or::<&[String]>("separators", &[])?, n.or("tokenexp", "")?) {
        ([], ".") => Tokens::Characters,
        ([only], _) if only.is_empty() => Tokens::Characters,
        ([], pattern) => {
            ensure!(!pattern.is_empty(), "expected separators or a tokenexp");
            Tokens::Matches(Search::new(pattern)?)
        }
        (all, _) => Tokens::Between(all.iter().map(|own| Search::new(own)).collect::<Result<_>>()?),
    };
    let shortest = n.required("mincharnum")?;
    ensure!(
        shortest == 1 || shortest > 1 && !matches!(rule, Tokens::Characters),
        "expected a mincharnum of 1, or of more with a pattern, found {shortest}"
    );
    let padding = n.required::<&str>("pad_value")?.into();
    b.apply(Tokenizer { rule, shortest, is_marked: n.flag("mark")?, padding }, &[n.input(0)?])
}
