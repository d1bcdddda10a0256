//! Layers on values of any kind but images.

use odla_rs::error::Result;
use odla_rs::graph::primitive::*;
use odla_rs::graph::{Dim, Value};
use odla_rs::ops::Quantization;
use odla_rs::tensor::{DType, Shape, Tensor};

use super::{Generator, WIDTHS};

impl Generator {
    pub(super) fn dense(&mut self, x: Value) -> Result<Value> {
        let (k, n, transposed) = (self.size(x, -1), self.dice.pick(&WIDTHS), self.dice.flip());
        let weights = self.weights(&if transposed { [n, k] } else { [k, n] }, 0.4)?;
        let (bias, factors) =
            (self.weights(&[n], 1.0)?, [(); 2].map(|()| self.dice.pick(&[1.0, 0.5])));
        self.b.gemm([(x, false), (weights, transposed)], self.dice.flip().then_some(bias), factors)
    }

    /// Two projections of one value, which are only reshaped.
    pub(super) fn heads(&mut self, x: Value) -> Result<Value> {
        let (first, second) = (self.dense(x)?, self.dense(x)?);
        let heads = [self.b.unsqueeze(first, &[-2])?, self.b.unsqueeze(second, &[-2])?];
        self.b.concat(&heads, -1)
    }

    pub(super) fn unary(&mut self, x: Value) -> Result<Value> {
        let (clamp, leaky) =
            (Unary::Clamp { low: -0.5, high: 0.7 }, Unary::LeakyRelu { alpha: 0.1 });
        let rare =
            [Unary::Abs, Unary::Neg, Unary::Erf, Unary::Sin, Unary::Softplus, Unary::HardSwish];
        let common = [Unary::RELU, Unary::Sigmoid, Unary::Tanh, Unary::Silu, clamp, leaky];
        self.b.apply(self.dice.pick(&[rare, common, common].concat()), &[x])
    }

    /// An earlier value, or weights in some shape that broadcasts to `x`.
    fn partner(&mut self, x: Value) -> Result<Value> {
        let alike: Vec<_> =
            self.values.iter().copied().filter(|&y| self.b[y].ty == self.b[x].ty).collect();
        if !alike.is_empty() && self.dice.flip() {
            return Ok(self.dice.pick(&alike));
        }
        let dims = self.b.dims(x)?;
        let kept = &dims[self.dice.below(dims.len() + 1)..];
        let shape: Shape =
            kept.iter().map(|dim| dim.known().filter(|_| self.dice.flip()).unwrap_or(1)).collect();
        self.weights(&shape, 1.0)
    }

    pub(super) fn binary(&mut self, x: Value) -> Result<Value> {
        use Binary::{Add, Max, Min, Mul, PRelu, Sub};
        let (op, y) =
            (self.dice.pick(&[Add, Add, Add, Sub, Mul, Mul, Max, Min, PRelu]), self.partner(x)?);
        self.b.apply(op, &if self.dice.flip() { [x, y] } else { [y, x] })
    }

    pub(super) fn gelu(&mut self, x: Value) -> Result<Value> {
        let root = self.dice.pick(&[std::f32::consts::SQRT_2, 1.4]);
        let scaled = self.b.with_scalar(Binary::Div, x, root)?;
        let gate = self.b.apply(Unary::Erf, &[scaled])?;
        self.values.push(gate);
        let gate = self.b.with_scalar(Binary::Add, gate, 1.0)?;
        let product = self.b.mul(x, gate)?;
        self.b.scale(product, self.dice.pick(&[0.5, 0.5, 0.6]))
    }

    /// The logarithm of what may be zero, but for a denormal that is added or is its least value.
    pub(super) fn guarded_log(&mut self, x: Value) -> Result<Value> {
        let guarded = if self.dice.flip() {
            self.b.with_scalar(Binary::Max, x, 1e-38_f32)?
        } else {
            let positive = self.b.apply(Unary::RELU, &[x])?;
            self.b.with_scalar(Binary::Add, positive, 1e-38_f32)?
        };
        let log = self.b.apply(Unary::Log, &[guarded])?;
        self.b.scale(log, 0.02)
    }

    /// Quantising, and dequantising again.
    pub(super) fn round_trip(&mut self, x: Value) -> Result<Value> {
        let (dtype, zero) = self.dice.pick(&[(DType::U8, 100), (DType::I8, 0), (DType::I8, -7)]);
        let zero_point = self.dice.flip().then_some(self.b.scalar(dtype, zero)?);
        let how =
            Quantization { scale: self.b.scalar_like(x, 0.013)?, zero_point, axis: 0, block: 0 };
        let bytes = self.b.quantize(&how, x, dtype)?;
        self.b.dequantize(&how, bytes, DType::F32)
    }

    pub(super) fn norm(&mut self, x: Value) -> Result<Value> {
        let axes = self.dice.pick(&[&[-1][..], &[-1], &[-2, -1], &[1]]);
        let mean = self.b.reduce(Reduction::Mean, x, axes, true)?;
        let centred = if self.dice.flip() { self.b.sub(x, mean)? } else { x };
        let square = self.b.with_scalar(Binary::Pow, centred, 2.0)?;
        let variance = self.b.reduce(Reduction::Mean, square, axes, true)?;
        let variance = self.b.with_scalar(Binary::Add, variance, 0.1)?;
        let deviation = self.b.apply(Unary::Sqrt, &[variance])?;
        let (normal, columns) = (self.b.div(centred, deviation)?, self.size(x, -1));
        let (scale, offset) = (self.partner(normal)?, self.weights(&[columns], 1.0)?);
        self.b.affine(normal, self.dice.flip().then_some(scale), Some(offset))
    }

    pub(super) fn attention(&mut self, x: Value) -> Result<Value> {
        let heads =
            if self.dice.flip() && self.b[x].rank() > 2 { self.b.move_axis(x, -2, 1)? } else { x };
        // Quantised values stay finite beside a score that is not.
        let (k, v) = (self.unary(heads)?, self.round_trip(heads)?);
        let v = if self.dice.flip() { self.dense(heads)? } else { v };
        let k = self.b.move_axis(k, -1, -2)?;
        let scores = self.b.matmul(heads, k)?;
        let mut scores = self.b.scale(scores, self.dice.pick(&[1.0, 0.25]))?;
        if self.dice.flip() {
            let mask = self.partner(scores)?;
            scores = self.b.add(scores, mask)?;
        }
        let mut weights = self.b.softmax(scores, self.dice.pick(&[-1, -1, -1, -2]), false)?;
        if self.dice.flip() {
            let (is_nan, zero) =
                (self.b.apply(Unary::IsNan, &[weights])?, self.b.scalar_like(x, 0)?);
            weights = self.b.select(is_nan, zero, weights)?;
        }
        self.b.matmul(weights, v)
    }

    pub(super) fn reduce(&mut self, x: Value) -> Result<Value> {
        use Reduction::{Max, Mean, Min, Product, Sum};
        if self.dice.flip() {
            let softmax = Softmax { axis: self.axis(x), log: self.dice.flip() };
            return self.b.apply(softmax, &[x]);
        }
        let axes: Vec<i64> = (0..self.b[x].rank() as i64).filter(|_| self.dice.flip()).collect();
        self.b.reduce(self.dice.pick(&[Sum, Mean, Max, Min, Product]), x, &axes, self.dice.flip())
    }

    pub(super) fn view(&mut self, x: Value) -> Result<Value> {
        let (axis, other) = (self.axis(x) as i64, self.axis(x) as i64);
        match self.dice.below(3) {
            0 => self.b.move_axis(x, axis, other),
            1 => {
                let bounds = [[1, 99, 1], [0, -1, 2], [-1, -99, -1], [3, 0, -2], [2, 2, 1]];
                self.b.slice(x, axis, self.dice.pick(&bounds))
            }
            _ => {
                let dims = [&[Dim::int(2)], &self.b[x].dims[..]].concat();
                self.b.broadcast(x, &dims)
            }
        }
    }

    /// Merges two axes, or splits one.
    pub(super) fn reshape(&mut self, x: Value) -> Result<Value> {
        let (axis, mut dims) = (self.axis(x), self.b.dims(x)?);
        if axis > 0 && self.dice.flip() {
            dims[axis - 1] = dims[axis - 1] * dims[axis];
            dims.remove(axis);
        } else {
            let sizes = self.sizes(x)[axis];
            let factors: Vec<_> =
                (1..=3).filter(|n| sizes.iter().all(|size| size % n == 0)).collect();
            dims[axis] = Dim::int(-1);
            dims.insert(axis + self.dice.below(2), self.dice.pick(&factors).into());
        }
        self.b.reshape(x, &dims)
    }

    pub(super) fn concat(&mut self, x: Value) -> Result<Value> {
        let (axis, other, third) = (self.axis(x), self.unary(x)?, self.earlier());
        let (own, theirs) = (self.sizes(x), self.sizes(third));
        let fits = own.len() == theirs.len()
            && (0..own.len()).all(|at| at == axis || own[at] == theirs[at]);
        self.b.concat(&[other, x, third][..2 + usize::from(fits)], axis as i64)
    }

    pub(super) fn pad(&mut self, x: Value) -> Result<Value> {
        let least = self.least(x);
        let amount = |&size: &usize| self.dice.pick(&[0, 0, 0, 0, 1, 2, -i64::from(size >= 2)]);
        let amounts: Vec<i64> = least.iter().chain(&least).map(amount).collect();
        let (amounts, fill) =
            (self.b.ints(&amounts)?, self.b.scalar_like(x, self.dice.pick(&[0.0, 0.5]))?);
        let pad =
            self.dice.pick(&[Pad::Constant, Pad::Constant, Pad::Edge, Pad::Reflect, Pad::Wrap]);
        self.b.apply(pad, &[x, amounts, fill])
    }

    pub(super) fn gather(&mut self, x: Value) -> Result<Value> {
        let (axis, rank, least) = (self.axis(x), self.dice.below(3), self.least(x));
        let (mut shape, by_tuples) = (self.list(rank, &[1, 2, 3]), self.dice.below(3) == 0);
        let batch = self.steady(x, 0).filter(|_| by_tuples && least.len() > 1 && self.dice.flip());
        let batch_rank = usize::from(batch.is_some());
        if by_tuples {
            shape.insert_many(0, batch);
            shape.push(1 + self.dice.below(least.len() - batch_rank));
        }
        let second = i32::from(if by_tuples { !least.contains(&1) } else { least[axis] > 1 });
        let indices =
            Tensor::from_fn(DType::I32, &shape, |_| Ok(self.dice.pick(&[0, second, -1]).into()))?;
        let indices = self.b.constant(indices);
        match by_tuples {
            true => self.b.apply(GatherNd { batch_rank }, &[x, indices]),
            false => self.b.gather(x, indices, axis as i64),
        }
    }

    /// Compares inputs only, since a rounded operand could fall on either side.
    pub(super) fn select(&mut self, x: Value) -> Result<Value> {
        let shape: Shape = self.b[x].dims.iter().map(|dim| dim.known().unwrap_or(1)).collect();
        let (signs, zero) = (self.weights(&shape, 1.0)?, self.b.scalar_like(x, 0.0)?);
        let (condition, other) = (self.b.apply(Binary::Less, &[signs, zero])?, self.partner(x)?);
        let ones = self.b.cast(condition, DType::F32)?;
        let other = self.b.add(other, ones)?;
        self.b.select(condition, x, other)
    }

    pub(super) fn branch(&mut self, x: Value) -> Result<Value> {
        let (sign, zero) = (self.weights(&[], 1.0)?, self.b.scalar_like(x, 0.0)?);
        let (condition, mark) = (self.b.apply(Binary::Less, &[sign, zero])?, self.b.mark());
        let (taken, other) = (self.unary(x)?, self.b.mul(x, sign)?);
        Ok(self.b.branch(mark, condition, [&[taken], &[other]])?[0])
    }

    pub(super) fn recurrent(&mut self, x: Value) -> Result<Value> {
        let gru = Cell::Gru { linear_before_reset: self.dice.flip() };
        let (cell, hidden) = (
            self.dice.pick(&[Cell::Plain, gru, Cell::Lstm { coupled: false }]),
            self.dice.pick(&WIDTHS),
        );
        let (rows, batch) = (cell.gates() * hidden, self.size(x, 1));
        let shapes = [
            &[rows, self.size(x, 2)][..],
            &[rows, hidden],
            &[2 * rows],
            &[batch, hidden],
            &[batch, hidden],
        ];
        let mut operands = vec![x];
        for shape in shapes {
            operands.push(self.weights(shape, 0.4)?);
        }
        operands.push(self.b.constant(Tensor::zeros(DType::F32, &[3 * hidden])?));
        let activations = cell.activations().to_vec();
        let layer = Recurrent { cell, reverse: self.dice.flip(), activations, clip: f32::INFINITY };
        operands.truncate(layer.fixed_operands());
        Ok(self.dice.pick(&self.b.apply_many(layer, &operands)?))
    }
}
