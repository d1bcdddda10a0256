//! The product of a mixture of experts, in which each row has weights of its own choice.

use serde::{Deserialize, Serialize};

use super::{BlockFormat, tabulate};
use crate::error::{Result, ensure, invalid};
use crate::graph::{Dim, Fact, Primitive, ValueType, operands};
use crate::tensor::Tensor;
use crate::tensor::shape::resolve_index;

/// `(x, weights.., choices)`: for integer choices of [tokens, c], the product of x, which is
/// [tokens, c or 1, k], and the transposition of the chosen one among weights of [experts, n, k].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExpertMatMul {
    /// That of the weights, if they are block-quantised, and so are several operands.
    pub format: Option<BlockFormat>,
    /// As for [`BlockMatMul`](super::BlockMatMul).
    pub may_round: bool,
}

impl Primitive for ExpertMatMul {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x, weights @ .., choices] = inputs else { return Err(invalid!("expected operands")) };
        x.expect_float()?;
        x.expect_rank(3, "the rows")?;
        choices.expect_integer()?;
        choices.expect_rank(2, "the choices")?;
        let weights = match self.format {
            Some(format) => format.decoded(weights, 3)?,
            None => {
                operands(weights).and_then(|[own]| own.expect_like(x).map(|()| own.ty.clone()))?
            }
        };
        weights.expect_rank(3, "the weights of the experts")?;
        x.dims[2].unify(weights.dims[2], "the inner sizes of a matrix product")?;
        let (rows, count) = (x.dims[1], choices.dims[1]);
        ensure!(rows.may_equal(count) || rows == Dim::ONE, "{rows} rows for {count} choices");
        let tokens = x.dims[0].unify(choices.dims[0], "the tokens and their choices")?;
        Ok(vec![ValueType::new(x.dtype, [tokens, count, weights.dims[1]])])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let (x, choices) = (inputs[0], inputs[inputs.len() - 1]);
        let decode = |format: BlockFormat| format.decode(&inputs[1..inputs.len() - 1]);
        let weights = self.format.map_or_else(|| Ok(inputs[1].clone()), decode)?;
        tabulate(results, |index| {
            let expert = resolve_index(choices.at(&index[..2]).to_i64(), weights.shape()[0])?;
            let term = |k| {
                x.at(&[index[0], index[1], k]).float() * weights.at(&[expert, index[2], k]).float()
            };
            Ok((0..x.shape()[2]).map(term).sum::<f64>().into())
        })
    }
}
