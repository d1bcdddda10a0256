//! Lowers products with block-quantised weights, which stay codes in the GPU's memory.

use super::lazy::Producer;
use super::{Lazy, Lowering};
use crate::backend::cuda::code::{Field, Template, float, stored_type};
use crate::error::Result;
use crate::graph::Node;
use crate::graph::primitive::BlockFormat;
use crate::tensor::DType;

/// With more rows, decoding the weights for the tensor cores takes less time than they save.
const FEW_ROWS: usize = 8;
/// From so many columns on, there are warps enough for each to share its row among several.
const MANY_COLUMNS: usize = 4096;

impl Lowering<'_> {
    pub(super) fn block_matmul(&mut self, node: &Node, format: BlockFormat) -> Result<Lazy> {
        let (BlockFormat { bits, depth, block, codebook }, shape) =
            (format, self.result_shape(node)?);
        let (x, columns) = (self.take(node.inputs[0])?, shape[shape.len() - 1]);
        let (rows, row_bytes) = (x.len() / depth, self.graph[node.inputs[1]].shape()?[1]);
        let mut code = self.code(Template::Blockwise, format!("matmul {bits}-bit"));
        for (name, &operand) in
            ["CODES", "SCALES", "ZERO_POINTS"].into_iter().zip(&node.inputs[1..])
        {
            let own = self.take(operand)?;
            let view = own
                .as_view()
                .filter(|view| view.is_dense() && view.offset == 0 && view.dtype == own.expr.dtype);
            let view = view.map_or_else(|| self.copy(own.clone(), own.expr.dtype), Ok)?;
            code.argument(name, &format!("const {}*", stored_type(view.dtype)), Field::read(&view));
        }
        let sizes = [
            ("BITS", bits),
            ("DEPTH", depth),
            ("BLOCK", block.min(depth)),
            ("ROW_BYTES", row_bytes),
        ];
        code.define_all(&sizes).size("COLUMNS", columns, false);
        if let Some(codebook) = codebook {
            code.define("CODEBOOK", codebook.numbers().map(float).join(", "));
        }
        let has_words = [depth, block.min(depth), row_bytes * (8 / bits)]
            .iter()
            .all(|len| len % (32 / bits) == 0);
        // The caller's codes may start at any byte.
        if rows > FEW_ROWS || !has_words || !self.graph[node.inputs[1]].is_constant() {
            code.define("DECODE", "").launch_threads(columns * depth).summary.name =
                "decode".into();
            let weights = self.produced(
                Producer { code, columns: [depth, 1] },
                (DType::F32, false),
                &[columns, depth],
            );
            let weights = self.stored_as(weights.clone(), self.storage(&weights, true))?;
            let product = self.matmul(x, weights, None, &shape[..shape.len() - 2])?;
            return self.multiply(product, &shape, false);
        }
        let (x, at_once) = (
            self.stored(x).and_then(|x| self.absorb(x))?,
            if columns < MANY_COLUMNS { 1 } else { 4 },
        );
        code.define("AT_ONCE", at_once).sizes(&[("ROWS", rows)]).stage("X", &x, [depth, 4], None);
        code.launch_threads(32 * rows * columns.div_ceil(at_once)).summary.flops =
            2 * rows * columns * depth;
        Ok(self.produced(Producer { code, columns: [columns, 1] }, (DType::F32, true), &shape))
    }
}
