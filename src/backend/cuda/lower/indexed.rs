//! Lowers gathers and scatters.

use super::{Lazy, Lowering};
use crate::backend::cuda::code::{Expr, Field, Kind, Template, stored_type};
use crate::error::Result;
use crate::graph::primitive::{
    Binary, Gather, GatherElements, GatherNd, ScatterElements, Transpose,
};
use crate::graph::{Node, Op};
use crate::plan::{Strides, View};
use crate::tensor::{DType, Shape};

/// About as many threads as keep a GPU busy, and the most that go through one row of updates.
const SCATTER_THREADS: usize = 1 << 15;
const MAX_OWNERS: usize = 1024;
/// A row gets an owner for every so many updates.
const UPDATES_OF_OWNER: usize = 16;

/// The positions in the buffer of `x` of the elements of `start`, each moved on by some indices
/// along their axes of `x`.
pub fn place(node: &Node, x: &View, start: View, indices: Vec<(Expr, usize)>) -> Expr {
    let advance = |place, (index, axis): (Expr, usize)| {
        Expr::new(
            Kind::Advance { size: x.shape[axis], stride: x.strides[axis] },
            DType::I32,
            [place, index],
        )
        .of_node(node)
    };
    indices.into_iter().fold(Expr::new(Kind::Position(start), DType::I32, []), advance)
}

impl Lowering<'_> {
    pub(super) fn gather(&mut self, node: &Node) -> Result<Lazy> {
        let (x, shape) = (self.take(node.inputs[0])?, self.result_shape(node)?);
        let (dtype, x) = (x.expr.dtype, self.view(x)?);
        let place = self.places(node, &x, &shape)?;
        Ok(self.lazy(Expr::new(Kind::LoadAt(x), dtype, [place]), &shape))
    }

    /// Where in `x` a gather reads each element of this shape, or a scatter writes it.
    fn places(&mut self, node: &Node, x: &View, shape: &[usize]) -> Result<Expr> {
        let (indices, mut strides) =
            (self.take(node.inputs[1])?, Strides::from_elem(0, shape.len()));
        // For each index, the axis of x. The indices' own axes are followed by so many more.
        let (lists, after) = match node.op {
            Op::GatherElements(GatherElements { axis })
            | Op::ScatterElements(ScatterElements { axis, .. }) => {
                strides.clone_from(&x.strides);
                strides[axis] = 0;
                (vec![(indices, axis)], 0)
            }
            Op::Gather(Gather { axis }) => {
                strides[..axis].copy_from_slice(&x.strides[..axis]);
                (vec![(indices, axis)], x.shape.len() - axis - 1)
            }
            ref op => {
                let batch =
                    if let Op::GatherNd(GatherNd { batch_rank }) = op { *batch_rank } else { 0 };
                let (dtype, last, all) =
                    (indices.expr.dtype, indices.rank() - 1, self.view(indices)?);
                strides[..batch].copy_from_slice(&x.strides[..batch]);
                let list = |at| {
                    let list = Lazy::of(&all.narrow(last, at, 1), dtype);
                    (Lazy { shape: all.shape[..last].into(), ..list }, batch + at)
                };
                ((0..all.shape[last]).map(list).collect(), x.shape.len() - batch - all.shape[last])
            }
        };
        strides[shape.len() - after..].copy_from_slice(&x.strides[x.shape.len() - after..]);
        let mut indices = Vec::new();
        for (mut list, axis) in lists {
            list.shape.extend(std::iter::repeat_n(1, after));
            indices.push((self.broadcast(list, shape).and_then(|list| self.absorb(list))?, axis));
        }
        Ok(place(node, x, View { shape: shape.into(), strides, ..*x }, indices))
    }

    /// A copy of the data, and then a kernel that changes it.
    pub(super) fn scatter(&mut self, node: &Node, combine: Option<Binary>) -> Result<Lazy> {
        let (x, updates) = (self.take(node.inputs[0])?, self.take(node.inputs[2])?);
        if updates.len() == 0 {
            return Ok(x);
        }
        let (dtype, rank) = (x.expr.dtype, updates.rank());
        let result = self.builder.allocate(dtype, &x.shape);
        let places = Lazy::new(self.places(node, &result, &updates.shape)?, &updates.shape);
        // Updates can only meet along these axes, which become the columns.
        let meeting = match node.op {
            Op::ScatterElements(ScatterElements { axis, .. }) => axis..axis + 1,
            _ => 0..self.graph[node.inputs[1]].rank() - 1,
        };
        let order: Shape =
            (0..rank).filter(|axis| !meeting.contains(axis)).chain(meeting.clone()).collect();
        let columns = updates.size(meeting).count;
        let (rows, by) = (updates.len() / columns, Transpose { order });
        let owners = (SCATTER_THREADS / rows).min(columns / UPDATES_OF_OWNER).clamp(1, MAX_OWNERS);
        let mut code = self.code(Template::Scatter, "");
        for (name, lazy) in [("Place", places), ("Update", updates)] {
            let expr = self.transposed(lazy, &by).and_then(|lazy| self.absorb(lazy))?;
            code.stage(name, &expr, [columns, 1], None);
        }
        let combined = combine.map_or("update".into(), |op| {
            code.binary(op, [("old", dtype), ("update", dtype)], &None)
        });
        code.sizes(&[("ROWS", rows), ("COLUMNS", columns), ("OWNERS", owners)])
            .define("COMBINED", combined);
        code.argument("RESULT", &format!("{}*", stored_type(dtype)), Field::written(&result));
        code.launch_threads(rows * owners);
        let mut copy = self.absorb(x).map(|x| self.map(&x, &result, None))?;
        copy.summary.name = "scatter".into();
        self.step(vec![copy, code]).map(|()| Lazy::of(&result, dtype))
    }
}
