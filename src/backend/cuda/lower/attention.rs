//! Lowers attention.

use super::lazy::Producer;
use super::{Lazy, Lowering, Size};
use crate::backend::cuda::arithmetic::Arithmetic;
use crate::backend::cuda::code::{Expr, Kind, Template, float};
use crate::error::Result;
use crate::graph::Node;
use crate::graph::primitive::{Attention, Binary, Softmax};
use crate::plan::View;
use crate::tensor::{DType, Scalar};

/// Deeper heads would not fit in registers.
const MAX_DEPTH: usize = 128;

/// How attention.cu divides its work: the warps for queries and for keys, and the keys of each.
#[derive(Clone, Copy)]
struct Warps {
    queries: usize,
    keys: usize,
    span: usize,
}

impl Warps {
    /// The tiles of keys that are in shared memory at once.
    fn buffers(self, keys: Size) -> usize {
        if keys.is_open() || keys.count > self.keys * self.span { 2 } else { 1 }
    }

    fn shared(self, keys: Size, [depth, value_depth]: [usize; 2], arithmetic: Arithmetic) -> usize {
        let row = (depth.max(value_depth) * arithmetic.stored().size()).next_multiple_of(64) + 16;
        let rows = 16 * self.queries + self.buffers(keys) * 2 * self.keys * self.span;
        (rows * row).max(16 * self.queries * self.keys * (value_depth.next_multiple_of(8) + 8) * 4)
    }
}

impl Lowering<'_> {
    pub(super) fn attention(&mut self, node: &Node, op: Attention) -> Result<Lazy> {
        let (q, k, v) =
            (self.take(node.inputs[0])?, self.take(node.inputs[1])?, self.take(node.inputs[2])?);
        let zero = || Lazy::new(Expr::number(Scalar::ZERO, DType::F32), &[]);
        let mask = node.inputs.get(3).map_or(Ok(zero()), |&mask| self.operand(mask))?;
        let from_end = |own: &Lazy, back: usize| own.size(own.rank() - back..own.rank() - back + 1);
        let (shape, keys, depths) =
            (self.result_shape(node)?, from_end(&v, 2), [from_end(&q, 1), from_end(&v, 1)]);
        if keys.count == 0 {
            return Ok(self.lazy(zero().expr, &shape));
        }
        if depths.iter().any(|depth| !(1..=MAX_DEPTH).contains(&depth.count)) {
            return self.attention_in_pieces(op, [q, k, v, mask], &shape);
        }
        let (heads, queries) = (
            self.result_size(node, |rank| 0..rank - 2)?,
            self.result_size(node, |rank| rank - 2..rank - 1)?,
        );
        let (batch, arithmetic) =
            (&shape[..shape.len() - 2], Arithmetic::of_values(self.options.precision));
        let mut code = self.code(Template::Attention, format!("attention {}", arithmetic.label()));
        for (name, operand, rows) in [("QUERY", q, queries), ("KEY", k, keys), ("VALUE", v, keys)] {
            let own = self.aligned_rows(operand, arithmetic.stored(), arithmetic.chunk())?;
            let all =
                own.broadcast(&[batch, &[rows.count, own.shape[own.shape.len() - 1]]].concat());
            let starts =
                View { shape: batch.into(), strides: all.strides[..batch.len()].into(), ..all };
            code.elements(name, &starts, &own)
                .sizes(&[(&format!("{name}_STEP"), all.strides[batch.len()] as usize)]);
        }
        let has_one_row =
            mask.rank() < 2 || (from_end(&mask, 2).count == 1 && !from_end(&mask, 2).is_open());
        let mask = self
            .broadcast(mask, &[batch, &[queries.count, keys.count]].concat())
            .and_then(|own| self.absorb(own))?;
        code.stage("Mask", &mask, [keys.count, 1], None).define("SAME_MASK_ROWS", has_one_row);

        let padded = depths.map(|depth| depth.count.next_multiple_of(arithmetic.chunk()));
        let warps = self.attention_warps([heads, queries, keys], padded, arithmetic);
        code.define("ARITHMETIC", arithmetic).define("SCALE", float(op.scale));
        code.size("QUERIES", queries.count, queries.is_open()).size(
            "KEYS",
            keys.count,
            keys.is_open(),
        );
        code.define_all(&[
            ("DEPTH", padded[0]),
            ("VALUE_DEPTH", padded[1]),
            ("COLUMNS", depths[1].count),
            ("WQ", warps.queries),
            ("WK", warps.keys),
            ("SPAN", warps.span),
            ("BUFFERS", warps.buffers(keys)),
            ("ZERO_MASKED_ROWS", op.zero_masked_rows.into()),
            ("ZERO_NAN_ROWS", op.zero_nan_rows.into()),
        ]);
        let blocks = heads.count * queries.count.div_ceil(16 * warps.queries);
        code.launch(
            blocks,
            32 * warps.queries * warps.keys,
            warps.shared(keys, padded, arithmetic),
        );
        code.summary.flops =
            2 * heads.count * queries.count * keys.count * (depths[0].count + depths[1].count);
        let columns = [depths[1].count, Size::fixed(depths[1].count).width(arithmetic.chunk())];
        Ok(self.produced(
            Producer { code, columns },
            (DType::F32, arithmetic.stored() != DType::F32),
            &shape,
        ))
    }

    /// Few queries share their keys among warps, so that more of the GPU works.
    fn attention_warps(
        &self,
        [heads, queries, keys]: [Size; 3],
        depths: [usize; 2],
        arithmetic: Arithmetic,
    ) -> Warps {
        let card = self.cuda.gpu.card;
        let is_small = heads.count * queries.typical().div_ceil(64) < card.processors;
        // Split operands and deep heads leave registers for fewer scores.
        let span = if arithmetic.stored() == DType::F32 || depths[1] > 64 { 32 } else { 64 };
        let layouts = if is_small {
            [[1, 4, 32], [1, 2, 32], [1, 1, 32]]
        } else {
            [[4, 1, span], [2, 1, 32], [1, 1, 32]]
        };
        let layouts = layouts.map(|[queries, keys, span]| Warps { queries, keys, span });
        let fits = |own: &Warps| own.shared(keys, depths, arithmetic) <= card.block_shared_memory;
        layouts.into_iter().find(fits).unwrap_or(layouts[2])
    }

    /// Two products with a softmax between them.
    fn attention_in_pieces(
        &mut self,
        op: Attention,
        [q, k, v, mask]: [Lazy; 4],
        shape: &[usize],
    ) -> Result<Lazy> {
        let (batch, keys) = (&shape[..shape.len() - 2], v.shape[v.rank() - 2]);
        let own = super::matmul::paired_shape(batch, &q, &k);
        super::check_size(&[&shape[..shape.len() - 1], &[keys]].concat())?;
        let dots = match q.len() {
            0 => self.lazy(Expr::number(Scalar::ZERO, DType::F32), &own),
            _ => {
                let q = self.broadcast(q.clone(), &[batch, &q.shape[q.rank() - 2..]].concat())?;
                self.matmul(q, k, None, batch)
                    .and_then(|product| self.multiply(product, &own, false))?
            }
        };
        let dots = dots.map(|dots| dots.binary(Binary::Mul, Expr::number(op.scale, DType::F32)));
        let add = |terms| Expr::new(Kind::Binary(Binary::Add), DType::F32, terms);
        let scores =
            self.combine(vec![dots, mask], &[&shape[..shape.len() - 1], &[keys]].concat(), add)?;
        // A mask may be beyond the range of 16 bits.
        let scores = self.stored_as(scores, DType::F32)?;
        let (softmax, flags) = (
            Softmax { axis: shape.len() - 1, log: false },
            [op.zero_masked_rows, op.zero_nan_rows],
        );
        let (weights, v) = (self.softmax(scores, softmax, flags)?, self.with_rows_as_columns(v)?);
        self.matmul(weights, v, None, batch)
            .and_then(|product| self.multiply(product, shape, false))
    }
}
