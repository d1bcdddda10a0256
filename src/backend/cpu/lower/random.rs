//! Lowers random numbers, so that they can be drawn again.

use super::Lowering;
use crate::backend::cpu::kernels::{Draw, NextSeed};
use crate::error::Result;
use crate::graph::Node;
use crate::graph::primitive::Random;
use crate::plan::View;
use crate::tensor::DType;

impl Lowering<'_> {
    pub(super) fn random(&mut self, node: &Node, random: &Random) -> Result<View> {
        let (Random { distribution, dtype, .. }, shape) = (random, self.result_shape(node)?);
        let (draw, dtype) = (Draw { distribution: *distribution, dtype: *dtype }, *dtype);
        let seed = self.builder.compute(NextSeed(random.clone()), [], DType::U64, &[]);
        Ok(self.builder.compute(draw, [&seed], dtype, &shape))
    }
}
