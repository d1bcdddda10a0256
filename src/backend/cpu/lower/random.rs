//! Lowers random numbers, so that they can be drawn again.

use std::any::Any;
use std::sync::Arc;

use super::Lowering;
use super::view::View;
use crate::backend::cpu::kernels::{Draw, NextSeed};
use crate::error::Result;
use crate::graph::{Node, Op};
use crate::ops::Random;
use crate::tensor::DType;

/// The random operator that `op` is, if it is one.
pub fn as_random(op: &Op) -> Option<Arc<Random>> {
    let Op::Other(primitive) = op else { return None };
    (primitive.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
}

impl Lowering<'_> {
    pub(super) fn random(&mut self, node: &Node, random: Arc<Random>) -> Result<View> {
        let (Random { distribution, dtype, .. }, shape) = (&*random, self.result_shape(node)?);
        let (draw, dtype) = (Draw { distribution: *distribution, dtype: *dtype }, *dtype);
        let seed = self.builder.compute(NextSeed(random), [], DType::U64, &[]);
        Ok(self.builder.compute(draw, [&seed], dtype, &shape))
    }
}
