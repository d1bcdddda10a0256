//! Convolutions of one or two spatial dimensions.

use std::sync::Arc;

use odla_kernels::{
    Algorithm, Blocks, Buffer, Convolution, Exec, Expansion, Filter, Form, Isa, PackedFilter,
    Parts, PlanarConvolution, Precision, Team, Values,
};

use super::matmul::suffix;
use super::{Epilogue, OnIsa, floats, floats_mut};
use crate::backend::cpu::Kernel;
use crate::error::Result;
use crate::graph::Packed;
use crate::tensor::{DType, Shape, Tensor};

/// Fewer weights than this gain less from 16 bits than from joining a depthwise step.
const NARROWED_FROM: usize = 1 << 16;
/// The least depth and outputs of a group with which a unit for bfloat16 repays converting values:
/// one that is twice as fast as floats, and one that is faster still.
const UNIT_FROM: [[usize; 2]; 2] = [[64, 24], [16, 12]];

/// The constant weights of a convolution.
#[derive(Debug)]
pub struct PackedConv {
    filter: PackedFilter,
    shape: Shape,
}

impl PackedConv {
    /// Packs `weights` for an algorithm that suits `filter`.
    pub fn new(
        isa: Isa,
        team: &Team,
        weights: &Tensor,
        filter: &Filter,
        algorithm: Algorithm,
        precision: Precision,
    ) -> Result<Self> {
        let sizes = [weights.len() / filter.out_channels, filter.out_channels / filter.groups];
        let least = UNIT_FROM[usize::from(isa.gain(precision) > 2)];
        let suits_unit = sizes[0] >= least[0] && sizes[1] >= least[1] && isa.gain(precision) > 1;
        let mut filter = PackedFilter::pack(isa, team, floats(weights.bytes()), filter, algorithm)?;
        if suits_unit || weights.len() >= NARROWED_FROM {
            filter.narrow(precision)?;
        }
        Ok(Self { filter, shape: weights.shape().into() })
    }

    /// The weights of this shape that were stored as `parts`, if those fit.
    pub fn restore(
        isa: Isa,
        shape: Shape,
        filter: &Filter,
        parts: &mut Parts<Buffer<u8>>,
    ) -> Option<Self> {
        Some(Self { filter: PackedFilter::restore(isa, filter, parts)?, shape })
    }

    /// Whether the step of a convolution with the weights `next` can compute this one as well.
    pub fn can_expand(&self, next: &Self) -> bool {
        self.filter.precision() == Precision::F32
            && self.filter().can_expand(next.filter())
            && [self.algorithm(), next.algorithm()] == [Algorithm::Direct, Algorithm::Depthwise]
    }

    /// Whether its convolution can have an input of this form. If that is narrow, it can have a
    /// residual and a result of any.
    pub fn takes(&self, form: Form) -> bool {
        self.filter.takes(form)
    }

    /// The algorithm that it was packed for.
    pub fn algorithm(&self) -> Algorithm {
        self.filter.algorithm()
    }

    /// The sizes that it was packed with.
    pub fn filter(&self) -> &Filter {
        self.filter.filter()
    }
}

impl Packed for PackedConv {
    fn parts(&self) -> Option<Parts<&[u8]>> {
        let mut parts = Parts::default();
        self.filter.save(&mut parts);
        Some(parts)
    }

    fn unpack(&self) -> Result<Tensor> {
        Tensor::build(DType::F32, &self.shape, |bytes| {
            self.filter.unpack(floats_mut(bytes));
            Ok(())
        })
    }
}

/// Convolves its first operand.
#[derive(Clone, Debug)]
pub struct Conv {
    /// The images and their padding.
    pub images: Convolution,
    /// Their form.
    pub input: Form,
    /// The weights.
    pub weights: Arc<PackedConv>,
    /// What follows the product.
    pub epilogue: Epilogue,
}

impl Kernel for Conv {
    fn name(&self) -> String {
        let (algorithm, arithmetic) = (self.weights.algorithm(), self.weights.filter.arithmetic());
        self.epilogue.name(&format!("conv {}{}", algorithm.name(), suffix(arithmetic)))
    }

    fn blocks(&self) -> Blocks {
        self.images.blocks
    }

    fn flops(&self) -> usize {
        let filter = self.weights.filter();
        flops(&self.images, filter, self.images.output_size(filter))
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.images.scratch_len(&self.weights.filter, threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let Self { images, epilogue, .. } = self;
        let (x, out) = (Values { form: self.input, bytes: inputs[0] }, epilogue.target(outputs));
        images.run(exec, x, &self.weights.filter, epilogue.bind(inputs), out);
        Ok(())
    }
}

pub(super) fn flops(images: &Convolution, filter: &Filter, [height, width]: [usize; 2]) -> usize {
    2 * images.batch * height * width * filter.weights_len()
}

/// A convolution of its first operand, then a depthwise one.
#[derive(Debug)]
pub struct ExpandedConv {
    /// The first convolution. Its bias is the second operand.
    pub expansion: Conv,
    /// The images and the padding of the depthwise convolution.
    pub images: Convolution,
    /// The depthwise weights.
    pub weights: Arc<PackedConv>,
    /// What follows the depthwise convolution.
    pub epilogue: Epilogue,
}

impl ExpandedConv {
    fn expansion<'a>(&'a self, bias: Option<&'a [f32]>) -> Expansion<'a> {
        let Conv { images, ref weights, epilogue, .. } = self.expansion;
        Expansion { filter: &weights.filter, images, bias, activation: epilogue.activation }
    }
}

impl Kernel for ExpandedConv {
    fn name(&self) -> String {
        self.epilogue.name(&format!("{}+depthwise", self.expansion.epilogue.name("conv direct")))
    }

    fn blocks(&self) -> Blocks {
        self.images.blocks
    }

    fn flops(&self) -> usize {
        let (images, filter) = (&self.images, self.weights.filter());
        self.expansion.flops() + flops(images, filter, images.output_size(filter))
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.images.expanded_scratch_len(self.expansion(None), &self.weights.filter, threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let expansion = self.expansion(self.expansion.epilogue.bias.then(|| floats(inputs[1])));
        let (x, epilogue, out) =
            (floats(inputs[0]), self.epilogue.bind(inputs), self.epilogue.target(outputs));
        self.images.run_expanded(exec, x, expansion, &self.weights.filter, epilogue, out);
        Ok(())
    }
}

/// Reads the image and the weights.
impl Kernel for OnIsa<PlanarConvolution> {
    fn name(&self) -> String {
        "conv planar".into()
    }

    fn flops(&self) -> usize {
        let (filter, images) = self.1.sizes();
        flops(images, filter, images.output_size(filter))
    }

    fn scratch_len(&self, threads: usize) -> usize {
        self.1.scratch_len(threads)
    }

    fn run(&self, exec: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.1.run(self.0, exec, floats(inputs[0]), floats(inputs[1]), floats_mut(outputs[0]));
        Ok(())
    }
}
