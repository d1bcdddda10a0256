//! Lowers the primitives that combine the elements along some axes.

use super::lazy::Producer;
use super::steps::{widest, with_operations};
use super::{Lazy, Lowering, Size};
use crate::backend::cuda::code::{Code, Expr, Template, float, innermost_run};
use crate::error::Result;
use crate::graph::Node;
use crate::graph::primitive::{
    ArgReduce, Binary, Cumulative, Normalize, Reduction, Softmax, Transpose,
};
use crate::tensor::{DType, Shape};

const MAX_LANES: usize = 1024;
/// A row that would leave the GPU idle is reduced in slices of this many columns.
const SLICE: usize = 1 << 14;

/// A value, seen with some axes last.
struct Rows {
    expr: Expr,
    rows: Size,
    columns: Size,
    /// The transposition that put them last, and the shape that it gave.
    by: Transpose,
    shape: Shape,
    /// Whether neighbours in memory are in different rows.
    is_across: bool,
}

/// How threads share the rows.
#[derive(Clone, Copy)]
struct Lanes {
    count: usize,
    /// The columns that each takes at once.
    width: usize,
    /// Whether each takes one pack at most.
    cover_row: bool,
}

impl Rows {
    fn lanes(&self) -> Lanes {
        let width = if self.is_across { 1 } else { self.columns.width(widest(&self.expr)) };
        let packs = self.columns.typical().div_ceil(width);
        let count = match packs {
            // The more rows there are, the fewer lanes each needs to fill the GPU.
            _ if self.is_across => {
                (packs / 2).min((1 << 17) / self.rows.typical()).next_power_of_two().min(32)
            }
            ..=32 => packs.next_power_of_two(),
            33..=MAX_LANES => packs.next_multiple_of(32),
            _ => MAX_LANES,
        };
        Lanes { count, width, cover_row: !self.columns.is_open() && count >= packs }
    }
}

impl Lowering<'_> {
    fn rows(&mut self, x: Lazy, axes: &[usize]) -> Result<Rows> {
        let (rank, kept) = (x.rank(), x.rank() - axes.len());
        let others = (0..rank).filter(|axis| !axes.contains(axis));
        let by = Transpose { order: others.chain(axes.iter().copied()).collect() };
        let x = self.transposed(x, &by)?;
        let (rows, columns, shape) = (x.size(0..kept), x.size(kept..rank), x.shape.clone());
        let expr = self.absorb(x)?;
        let largest = expr.views().max_by_key(|view| view.extent().len());
        let is_across =
            rows.count > 1 && largest.is_some_and(|view| innermost_run(view).1.abs() > 1);
        Ok(Rows { expr, rows, columns, by, shape, is_across })
    }

    /// The kernel for `rows`, each of which is cut into so many `slices`.
    fn rows_kernel(&self, name: &str, rows: &Rows, lanes: Lanes, slices: usize) -> Code {
        let lines = if rows.is_across { 256 / lanes.count } else { (128 / lanes.count).max(1) };
        let mut code = with_operations(self.code(Template::Rows, name), &rows.expr);
        code.define_all(&[
            ("LANES", lanes.count),
            ("ACROSS", rows.is_across.into()),
            ("KEPT", lanes.cover_row.into()),
        ]);
        code.size("ROWS", rows.rows.count, rows.rows.is_open()).size(
            "COLUMNS",
            rows.columns.count,
            rows.columns.is_open(),
        );
        code.stage("Source", &rows.expr, [rows.columns.count, lanes.width], None);
        code.launch((rows.rows.count * slices).div_ceil(lines), lines * lanes.count, 0);
        code
    }

    /// The result has the shape of `x` without the axes.
    pub(super) fn reduce(&mut self, x: Lazy, kind: Reduction, axes: &[usize]) -> Result<Lazy> {
        let (dtype, count) =
            (x.expr.dtype, axes.iter().map(|&axis| x.shape[axis]).product::<usize>());
        if kind == Reduction::Mean {
            // The sum of narrow integers must not wrap.
            let wide = if dtype.is_integer() && dtype != DType::U64 { DType::I64 } else { dtype };
            let sum = self.reduce(x.map(|x| x.cast(wide)), Reduction::Sum, axes)?;
            return Ok(
                sum.map(|sum| sum.binary(Binary::Div, Expr::number(count, wide)).cast(dtype))
            );
        }
        let (identity, combine) = kind.fold(dtype);
        let kept: Shape =
            (0..x.rank()).filter(|axis| !axes.contains(axis)).map(|axis| x.shape[axis]).collect();
        if count == 0 {
            return Ok(self.lazy(Expr::number(identity, dtype), &kept));
        }
        let rows = self.rows(x, axes)?;
        let is_idle =
            rows.rows.count < self.cuda.gpu.card.processors * if rows.is_across { 8 } else { 1 };
        let slices = if is_idle && count >= 4 * SLICE { count.div_ceil(SLICE) } else { 1 };
        let mut code = self.rows_kernel(
            &format!("reduce {kind:?}").to_lowercase(),
            &rows,
            rows.lanes(),
            slices,
        );
        code.define("REDUCE", <&str>::from(combine)).number("IDENTITY", identity, dtype);
        match slices {
            1 => code.define("SLICES", 1).define("SLICE", "COLUMNS"),
            _ => code.sizes(&[("SLICES", slices)]).define("SLICE", SLICE),
        };
        let totals = self.produced(Producer { code, columns: [1, 1] }, (dtype, false), &kept);
        if slices == 1 {
            return Ok(totals);
        }
        let slices = Size { count: slices, ..rows.columns };
        let totals = self.reduce(totals.reshaped(&[rows.rows, slices]), kind, &[1])?;
        Ok(Lazy { shape: kept, ..totals })
    }

    pub(super) fn arg_reduce(&mut self, node: &Node, op: ArgReduce) -> Result<Lazy> {
        let rows = self.take(node.inputs[0]).and_then(|x| self.rows(x, &[op.axis]))?;
        let mut code =
            self.rows_kernel(if op.greatest { "argmax" } else { "argmin" }, &rows, rows.lanes(), 1);
        code.define("ARG_REDUCE", "").define("GREATEST", op.greatest).define("LAST", op.last);
        Ok(self.produced(
            Producer { code, columns: [1, 1] },
            (DType::I64, false),
            &self.result_shape(node)?,
        ))
    }

    pub(super) fn cumulative(&mut self, node: &Node, op: Cumulative) -> Result<Lazy> {
        let x = self.take(node.inputs[0])?;
        let (dtype, shape) = (x.expr.dtype, x.shape.clone());
        let reverse = |lowering: &mut Self, x: Lazy| match op.reverse {
            true => lowering.rearranged(x, &shape, |view| view.slice(op.axis, [-1, i64::MIN, -1])),
            false => Ok(x),
        };
        // A long running total in float32 would drift.
        let wide = if dtype.is_float() { DType::F64 } else { dtype };
        let rows = reverse(self, x.map(|x| x.cast(wide))).and_then(|x| self.rows(x, &[op.axis]))?;
        let count = (rows.columns.typical() / 16).next_power_of_two().min(if rows.is_across {
            8
        } else {
            256
        });
        let mut code =
            self.rows_kernel("cumulative", &rows, Lanes { count, width: 1, cover_row: false }, 1);
        let (identity, combine) = op.kind.fold(wide);
        code.define("SCAN", <&str>::from(combine))
            .define("EXCLUSIVE", op.exclusive)
            .number("IDENTITY", identity, wide);
        let totals = self.produced(
            Producer { code, columns: [rows.columns.count, 1] },
            (wide, false),
            &rows.shape,
        );
        let totals =
            self.written_in_order(totals.map(|own| own.cast(dtype)), &rows.by.inverse())?;
        reverse(self, totals)
    }

    /// Rows of −∞ give zeros if the first flag is set, and rows with NaN or +∞ if the second is.
    pub(super) fn softmax(
        &mut self,
        x: Lazy,
        op: Softmax,
        [masked, nan]: [bool; 2],
    ) -> Result<Lazy> {
        self.rescale(x, &[op.axis], if op.log { "log softmax" } else { "softmax" }, |code| {
            code.define("SOFTMAX", "")
                .define("LOG", op.log)
                .define("ZERO_MASKED_ROWS", masked)
                .define("ZERO_NAN_ROWS", nan);
        })
    }

    pub(super) fn normalize(&mut self, node: &Node, op: Normalize) -> Result<Lazy> {
        let x = self.take(node.inputs[0])?;
        let axes: Shape = (op.first_axis..x.rank()).collect();
        self.rescale(x, &axes, if op.centred { "layer norm" } else { "rms norm" }, |code| {
            code.define("NORMALIZE", "")
                .define("CENTRED", op.centred)
                .define("EPSILON", float(op.epsilon));
        })
    }

    fn rescale(
        &mut self,
        x: Lazy,
        axes: &[usize],
        name: &str,
        define: impl FnOnce(&mut Code),
    ) -> Result<Lazy> {
        let (open, rows) = (x.open, self.rows(x, axes)?);
        let lanes = rows.lanes();
        let mut code = self.rows_kernel(name, &rows, lanes, 1);
        define(&mut code);
        let producer = Producer { code, columns: [rows.columns.count, lanes.width] };
        let result = self.produced(producer, (rows.expr.dtype, rows.expr.is_narrow()), &rows.shape);
        Ok(Lazy { open, ..self.written_in_order(result, &rows.by.inverse())? })
    }
}
