//! Lowers convolutions whose weights are not constant, and the other heavy nodes of gradients.

use odla_kernels::{Convolution, Filter, FilterGradient, LooseConvolution};

use super::conv::pooling;
use super::product::Product;
use super::{Lowered, Lowering};
use crate::backend::cpu::kernels::{LooseConv, MaxPoolGradient};
use crate::error::Result;
use crate::graph::primitive::{Pool, Transpose};
use crate::graph::{Node, Value};
use crate::plan::View;
use crate::tensor::DType;

impl Lowering<'_> {
    /// A convolution whose weights are not packed.
    pub(super) fn loose_conv(
        &mut self,
        node: &Node,
        filter: Filter,
        images: Convolution,
    ) -> Result<Lowered> {
        let (x, shape) = (node.inputs[0], self.result_shape(node)?);
        let weights = self.view(node.inputs[1])?;
        // Weights that are an image, and larger than the result, are the gradient of an image.
        let area = |[height, width]: [usize; 2]| height * width;
        let is_image =
            !weights.is_dense() && area(filter.kernel) > area(images.output_size(&filter));
        if is_image && filter.groups == 1 {
            return self.filter_gradient(node, &filter, &images).map(Lowered::View);
        }
        let (isa, offset) = (self.builder.isa, weights.offset - weights.extent().start);
        let along = &weights.strides;
        let down = if along.len() == 4 { along[2] } else { 0 };
        let strides = [along[0], along[1], down, along[along.len() - 1]];
        let conv = LooseConvolution { isa, filter, images, offset, strides };
        let operands = vec![self.dense(x)?, weights];
        Ok(Lowered::Product(Product::new(shape, operands, move |epilogue| {
            LooseConv(conv, epilogue)
        })))
    }

    /// Undoes the exchanges by which `ops::gradient` made this a convolution.
    fn filter_gradient(
        &mut self,
        node: &Node,
        outer: &Filter,
        images: &Convolution,
    ) -> Result<View> {
        let (shape, isa) = (self.result_shape(node)?, self.builder.isa);
        let last = shape.len() - 1;
        let mut swap = Transpose { order: (0..=last).collect() };
        swap.order.swap(0, last);
        let to_back = Transpose::moving(last + 1, 0, last);
        let operands =
            [self.dense_as(node.inputs[0], &swap)?, self.dense_as(node.inputs[1], &to_back)?];
        let filter = Filter {
            in_channels: images.batch,
            kernel: images.output_size(outer),
            strides: outer.dilations,
            dilations: outer.strides,
            ..*outer
        };
        let images = Convolution { batch: outer.in_channels, ..*images };
        let kernel = FilterGradient { isa, filter, images, output: outer.kernel };
        let stored: Vec<usize> = to_back.inverse().permute(&shape);
        Ok(self.builder.compute(kernel, &operands, DType::F32, &stored).transpose(&to_back))
    }

    /// A dense view of a transposition of `value`.
    fn dense_as(&mut self, value: Value, by: &Transpose) -> Result<View> {
        let view = self.view(value)?.transpose(by);
        Ok(self.builder.dense(view))
    }

    /// The gradient of a max pool, if there is a kernel for its windows.
    pub(super) fn max_pool_gradient(&mut self, node: &Node, pool: &Pool) -> Result<Option<View>> {
        let shape = self.result_shape(node)?;
        let Some(pooling) = pooling(pool, &shape)? else { return Ok(None) };
        let operands = [self.dense(node.inputs[0])?, self.dense(node.inputs[1])?];
        let kernel = MaxPoolGradient(self.builder.isa, pooling);
        Ok(Some(self.builder.compute(kernel, &operands, DType::F32, &shape)))
    }
}
