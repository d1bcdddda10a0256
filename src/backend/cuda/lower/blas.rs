//! Hands large 16-bit matrix products to cuBLASLt, where that is installed.

use super::product::Product;
use super::{Lazy, Lowering};
use crate::backend::cuda::code::Field;
use crate::backend::cuda::driver::{Blas, BlasProduct};
use crate::backend::cuda::weights::Layout;
use crate::backend::cuda::work::{Argument, Callee, Summary};
use crate::error::Result;
use crate::graph::primitive::Binary;
use crate::graph::{Node, Op};
use crate::tensor::DType;

/// With fewer rows, our kernel's epilogue and its early start are worth more.
const LEAST_ROWS: usize = 256;

impl Lowering<'_> {
    /// The result of a product that the library takes. It adds a bias too, if that is all that
    /// reads the product.
    pub(super) fn with_blas(&mut self, node: &Node, product: &Product) -> Result<Option<Lazy>> {
        let Product { shapes, arithmetic, image, .. } = product;
        let (dtype, rows, columns, depth) =
            (arithmetic.stored(), shapes.rows.count, shapes.columns.count, image.shape[2]);
        let ((weights, [weight_step, _]), step) = (product.weights(), image.strides[1]);
        let is_dense = [step, weight_step as isize].iter().all(|&step| step >= depth as isize);
        let suits = dtype != DType::F32
            && shapes.groups.count == 1
            && rows >= LEAST_ROWS
            && columns % 8 + depth % 8 == 0;
        let Some(blas) = (suits && is_dense).then(|| Blas::get(self.cuda.gpu)).flatten() else {
            return Ok(None);
        };

        let adding = self
            .sole_reader(node.outputs[0])
            .filter(|own| matches!(own.op, Op::Binary(Binary::Add)));
        let bias = adding.and_then(|own| own.inputs.iter().find_map(|&x| self.graph[x].constant()));
        let mut bias_address = Argument::Word(0);
        let mut result = node.outputs[0];
        if let Some((adding, bias)) = adding.zip(bias.filter(|bias| bias.shape() == [columns])) {
            let layout = Layout { shape: [1, 1, columns], order: [0, 1, 2], channels: columns };
            let narrow = self.cuda.weights.packed(bias, layout, *arithmetic, self.options)?;
            if narrow.packing.arithmetic == *arithmetic {
                (bias_address, result) = (Argument::Constant(narrow.memory, 0), adding.outputs[0]);
                self.builder.sources.push(adding.source.clone());
            }
        }
        let target = self.builder.allocate(dtype, &self.result_shape(node)?);
        let callee = Callee::Blas(
            blas,
            BlasProduct { dtype, rows, columns, depth, steps: [step as usize, weight_step] },
        );
        let fields = vec![
            Field::written(&target),
            Field::read(image),
            weights,
            bias_address.into(),
            Argument::Scratch(0).into(),
        ];
        let name = format!("matmul {} by cuBLASLt", arithmetic.label());
        let summary = Summary { name, flops: product.flops(), ..Summary::default() };
        self.add_work(summary, Blas::WORKSPACE, vec![(callee, fields)])?;
        let lazy = Lazy::of(&target, DType::F32);
        self.set(result, lazy.clone()).map(|()| Some(lazy))
    }
}
