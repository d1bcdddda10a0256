//! Random graphs, made of the layers and idioms that the passes look for, and of near misses.
//!
//! Every function is continuous and the numbers stay small, so rounding stays small too.

use odla_rs::error::Result;
use odla_rs::graph::primitive::*;
use odla_rs::graph::{Dim, Graph, Value, ValueType};
use odla_rs::ops::{Builder, Layout};
use odla_rs::tensor::{DType, Shape, Tensor};

use crate::support::Dice;

/// Channel counts around every vector width.
const WIDTHS: [usize; 8] = [1, 2, 3, 4, 8, 12, 13, 18];

type Layer = fn(&mut Generator, Value) -> Result<Value>;

const LAYERS: &[Layer] = &[
    Generator::heads,
    Generator::conv,
    Generator::conv,
    Generator::expanded_conv,
    Generator::conv_transpose,
    Generator::pool,
    Generator::batch_norm,
    Generator::dense,
    Generator::unary,
    Generator::binary,
    Generator::binary,
    Generator::gelu,
    Generator::norm,
    Generator::attention,
    Generator::reduce,
    Generator::view,
    Generator::view,
    Generator::concat,
    Generator::pad,
    Generator::gather,
    Generator::select,
    Generator::branch,
    Generator::recurrent,
];

pub struct Generator {
    dice: Dice,
    b: Builder,
    values: Vec<Value>,
    /// The inputs of two runs, whose batch sizes differ if the graph leaves them open.
    runs: [Vec<Tensor>; 2],
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let mut dice = Dice::new(seed);
        let mut shape: Shape =
            (0..dice.pick(&[2, 3, 3, 4, 4, 4, 5])).map(|_| 1 + dice.below(6)).collect();
        shape[1] = dice.pick(&WIDTHS);
        let (mut ty, open) = (ValueType::fixed(DType::F32, &shape), dice.flip());
        let first = dice.tensor(&shape, 1.0);
        if open {
            (ty.dims[0], shape[0]) = (Dim::UNKNOWN, 1 + dice.below(3));
        }
        if shape.len() > 2 && dice.below(3) == 0 {
            ty.dims[2] = Dim::UNKNOWN;
        }
        let runs = [vec![first], vec![dice.tensor(&shape, 1.0)]];
        let mut b = Builder::default();
        let values = vec![b.input("x", &ty).unwrap()];
        Self { dice, b, values, runs }
    }

    /// The graph and its inputs. A layer that does not fit its operand, in either run, is skipped.
    pub fn grow(mut self, layers: usize) -> (Graph, [Vec<Tensor>; 2]) {
        for _ in 0..layers {
            let x = if self.dice.below(4) == 0 {
                self.earlier()
            } else {
                self.values[self.values.len() - 1]
            };
            if let Ok(value) = self.dice.pick(LAYERS)(&mut self, x)
                && self.fits(value)
            {
                self.values.push(value);
            }
        }
        let outputs = [self.values[self.values.len() - 1], self.earlier(), self.earlier()];
        for value in &outputs[..1 + self.dice.below(3)] {
            self.b.output("y", *value);
        }
        (self.b.finish(), self.runs)
    }

    fn fits(&self, value: Value) -> bool {
        let inputs: Vec<_> = self.b.inputs().iter().map(|port| port.value).collect();
        let part = self.b.extract(&inputs, &[value]).unwrap();
        let tame = |y: &Tensor| y.len() < 1500 && y.scalars().all(|y| y.float().abs() < 20.0);
        self.b[value].rank() > 0
            && self.runs.iter().all(|run| part.evaluate(run).is_ok_and(|y| tame(&y[0])))
    }

    fn earlier(&mut self) -> Value {
        self.dice.pick(&self.values)
    }

    fn axis(&mut self, x: Value) -> usize {
        self.dice.below(self.b[x].rank())
    }

    /// The size of an axis, or a guess that the run will probably refuse.
    fn size(&self, x: Value, axis: i64) -> Result<usize> {
        Ok(self.b[x].dims[self.b.axis(x, axis)?].known().unwrap_or(1))
    }

    /// A constant, or now and then an input.
    fn weights(&mut self, shape: &[usize], size: f64) -> Result<Value> {
        let tensor = self.dice.tensor(shape, size);
        if self.dice.below(6) > 0 {
            return Ok(self.b.constant(tensor));
        }
        self.runs.iter_mut().for_each(|run| run.push(tensor.clone()));
        self.b.input("w", &(&tensor).into())
    }

    fn list(&mut self, len: usize, options: &[usize]) -> Shape {
        (0..len).map(|_| self.dice.pick(options)).collect()
    }

    fn window(&mut self, rank: usize) -> Window {
        let padding = match self.dice.below(4) {
            0 => Padding::Same { extra_in_front: self.dice.flip() },
            _ => Padding::Explicit {
                front: self.list(rank, &[0, 1, 1]),
                back: self.list(rank, &[0, 1, 1]),
            },
        };
        let (strides, dilations) =
            (self.list(rank, &[1, 1, 1, 2]), self.list(rank, &[1, 1, 1, 1, 2]));
        Window { strides, dilations, padding, ceil: false }
    }

    /// A layout, and the channels and spatial rank that `x` has in it.
    fn image(&mut self, x: Value) -> Result<(Layout, usize, usize)> {
        let (layout, axis) = self.dice.pick(&[
            (Layout::ChannelsFirst, 1),
            (Layout::ChannelsFirst, 1),
            (Layout::ChannelsLast, -1),
        ]);
        Ok((layout, self.size(x, axis)?, self.b[x].rank().saturating_sub(2)))
    }

    fn conv(&mut self, x: Value) -> Result<Value> {
        let (layout, channels, rank) = self.image(x)?;
        let groups = self.dice.pick(&[1, 1, 2, channels.max(1)]);
        let outputs =
            groups * if groups > 2 { 1 + self.dice.below(2) } else { self.dice.pick(&WIDTHS) };
        let shape = [&[outputs, channels / groups], &self.list(rank, &[1, 2, 3, 3])[..]].concat();
        let (weights, bias) = (self.weights(&shape, 0.3)?, self.weights(&[outputs], 1.0)?);
        let conv = Conv { window: self.window(rank), groups };
        self.b.conv(conv, layout, [x, weights], self.dice.flip().then_some(bias))
    }

    /// A small convolution, perhaps an activation, and a depthwise convolution.
    fn expanded_conv(&mut self, x: Value) -> Result<Value> {
        let ((layout, channels, rank), groups) = (self.image(x)?, self.dice.pick(&WIDTHS));
        let window = if self.dice.below(4) == 0 { self.window(rank) } else { Window::dense(rank) };
        let taps = self.list(rank, &[1, 1, 1, 2]);
        let weights = self.weights(&[&[groups, channels], &taps[..]].concat(), 0.3)?;
        let bias = self.weights(&[groups], 1.0)?;
        let conv = Conv { window, groups: 1 };
        let wide = self.b.conv(conv, layout, [x, weights], self.dice.flip().then_some(bias))?;
        let wide = if self.dice.flip() { self.unary(wide)? } else { wide };
        let shape = [&[groups, 1], &self.list(rank, &[2, 3, 3])[..]].concat();
        let weights = self.weights(&shape, 0.3)?;
        let conv = Conv { window: self.window(rank), groups };
        self.b.conv(conv, layout, [wide, weights], self.dice.flip().then_some(bias))
    }

    fn conv_transpose(&mut self, x: Value) -> Result<Value> {
        let ((layout, channels, rank), groups) = (self.image(x)?, self.dice.pick(&[1, 1, 2]));
        let shape =
            [&[channels, 1 + self.dice.below(3)], &self.list(rank, &[1, 2, 3, 4])[..]].concat();
        let weights = self.weights(&shape, 0.3)?;
        let crops =
            (0..rank).map(|_| [(); 2].map(|()| self.dice.pick(&[-1, 0, 0, 1, 2]))).collect();
        let (strides, dilations) = (self.list(rank, &[1, 2, 2, 3]), self.list(rank, &[1, 1, 1, 2]));
        self.b.conv(ConvTranspose { strides, dilations, crops, groups }, layout, [x, weights], None)
    }

    fn pool(&mut self, x: Value) -> Result<Value> {
        let (layout, _, rank) = self.image(x)?;
        let average = Pooling::Average { count_padding: self.dice.flip() };
        let (kind, taps) = (self.dice.pick(&[Pooling::Max, average]), self.list(rank, &[2, 3]));
        let window = Window { ceil: self.dice.flip(), ..self.window(rank) };
        self.b.pool(Pool { kind, taps, window }, layout, x)
    }

    fn batch_norm(&mut self, x: Value) -> Result<Value> {
        let (layout, channels, _) = self.image(x)?;
        let [mean, variance, scale, offset] = [(); 4].map(|()| self.weights(&[channels], 1.0));
        self.b.batch_norm(x, layout, [mean?, variance?, scale?, offset?], 1.5)
    }

    fn dense(&mut self, x: Value) -> Result<Value> {
        let (k, n, transposed) = (self.size(x, -1)?, self.dice.pick(&WIDTHS), self.dice.flip());
        let weights = self.weights(&if transposed { [n, k] } else { [k, n] }, 0.4)?;
        let (bias, factors) =
            (self.weights(&[n], 1.0)?, [(); 2].map(|()| self.dice.pick(&[1.0, 0.5])));
        self.b.gemm([(x, false), (weights, transposed)], self.dice.flip().then_some(bias), factors)
    }

    /// Two projections of one value, which are only reshaped.
    fn heads(&mut self, x: Value) -> Result<Value> {
        let (first, second) = (self.dense(x)?, self.dense(x)?);
        let heads = [self.b.unsqueeze(first, &[-2])?, self.b.unsqueeze(second, &[-2])?];
        self.b.concat(&heads, -1)
    }

    fn unary(&mut self, x: Value) -> Result<Value> {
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

    fn binary(&mut self, x: Value) -> Result<Value> {
        use Binary::{Add, Max, Min, Mul, PRelu, Sub};
        let (op, y) =
            (self.dice.pick(&[Add, Add, Add, Sub, Mul, Mul, Max, Min, PRelu]), self.partner(x)?);
        self.b.apply(op, &if self.dice.flip() { [x, y] } else { [y, x] })
    }

    fn gelu(&mut self, x: Value) -> Result<Value> {
        let root = self.dice.pick(&[std::f32::consts::SQRT_2, 1.4]);
        let scaled = self.b.with_scalar(Binary::Div, x, root)?;
        let gate = self.b.apply(Unary::Erf, &[scaled])?;
        self.values.push(gate);
        let gate = self.b.with_scalar(Binary::Add, gate, 1.0)?;
        let product = self.b.mul(x, gate)?;
        self.b.scale(product, self.dice.pick(&[0.5, 0.5, 0.6]))
    }

    fn norm(&mut self, x: Value) -> Result<Value> {
        let axes = self.dice.pick(&[&[-1][..], &[-1], &[-2, -1], &[1]]);
        let mean = self.b.reduce(Reduction::Mean, x, axes, true)?;
        let centred = if self.dice.flip() { self.b.sub(x, mean)? } else { x };
        let square = self.b.with_scalar(Binary::Pow, centred, 2.0)?;
        let variance = self.b.reduce(Reduction::Mean, square, axes, true)?;
        let variance = self.b.with_scalar(Binary::Add, variance, 0.1)?;
        let deviation = self.b.apply(Unary::Sqrt, &[variance])?;
        let normal = self.b.div(centred, deviation)?;
        let (scale, offset) = (self.partner(normal)?, self.weights(&[self.size(x, -1)?], 1.0)?);
        self.b.affine(normal, self.dice.flip().then_some(scale), Some(offset))
    }

    fn attention(&mut self, x: Value) -> Result<Value> {
        let heads = if self.dice.flip() { self.b.move_axis(x, -2, 1)? } else { x };
        let (k, v) = (self.unary(heads)?, self.dense(heads)?);
        let k = self.b.move_axis(k, -1, -2)?;
        let scores = self.b.matmul(heads, k)?;
        let mut scores = self.b.scale(scores, self.dice.pick(&[1.0, 0.25]))?;
        if self.dice.flip() {
            let mask = self.partner(scores)?;
            scores = self.b.add(scores, mask)?;
        }
        let weights = self.b.softmax(scores, self.dice.pick(&[-1, -1, -1, -2]), false)?;
        self.b.matmul(weights, v)
    }

    fn reduce(&mut self, x: Value) -> Result<Value> {
        use Reduction::{Max, Mean, Min, Product, Sum};
        if self.dice.flip() {
            let softmax = Softmax { axis: self.axis(x), log: self.dice.flip() };
            return self.b.apply(softmax, &[x]);
        }
        let axes: Vec<i64> = (0..self.b[x].rank() as i64).filter(|_| self.dice.flip()).collect();
        self.b.reduce(self.dice.pick(&[Sum, Mean, Max, Min, Product]), x, &axes, self.dice.flip())
    }

    fn view(&mut self, x: Value) -> Result<Value> {
        let (axis, other, mut dims) = (self.axis(x), self.axis(x), self.b.dims(x)?);
        match self.dice.below(5) {
            0 => self.b.move_axis(x, axis as i64, other as i64),
            1 => {
                let bounds = [[1, 99, 1], [0, -1, 2], [-1, -99, -1], [3, 0, -2], [2, 2, 1]];
                self.b.slice(x, axis as i64, self.dice.pick(&bounds))
            }
            2 if axis > 0 => {
                dims[axis - 1] = dims[axis - 1] * dims[axis];
                dims.remove(axis);
                self.b.reshape(x, &dims)
            }
            3 => {
                dims[axis] = Dim::int(-1);
                dims.insert(axis + self.dice.below(2), Dim::int(self.dice.pick(&[1, 2, 3])));
                self.b.reshape(x, &dims)
            }
            _ => {
                dims.insert(0, Dim::int(2));
                self.b.broadcast(x, &dims)
            }
        }
    }

    fn concat(&mut self, x: Value) -> Result<Value> {
        let (axis, other) = (self.axis(x), self.unary(x)?);
        let parts = [other, x, self.earlier()];
        self.b.concat(&parts[..2 + self.dice.below(2)], axis as i64)
    }

    fn pad(&mut self, x: Value) -> Result<Value> {
        let amounts: Vec<i64> =
            (0..2 * self.b[x].rank()).map(|_| self.dice.pick(&[0, 0, 0, 0, 1, 2, -1])).collect();
        let (amounts, fill) =
            (self.b.ints(&amounts)?, self.b.scalar_like(x, self.dice.pick(&[0.0, 0.5]))?);
        let pad =
            self.dice.pick(&[Pad::Constant, Pad::Constant, Pad::Edge, Pad::Reflect, Pad::Wrap]);
        self.b.apply(pad, &[x, amounts, fill])
    }

    fn gather(&mut self, x: Value) -> Result<Value> {
        let (axis, rank) = (self.axis(x), self.dice.below(3));
        let shape = self.list(rank, &[1, 2, 3]);
        let indices =
            Tensor::from_fn(DType::I32, &shape, |_| Ok(self.dice.pick(&[0, 1, -1]).into()))?;
        let indices = self.b.constant(indices);
        match self.dice.below(3) {
            0 => self.b.apply(GatherNd { batch_rank: self.dice.below(2) }, &[x, indices]),
            _ => self.b.gather(x, indices, axis as i64),
        }
    }

    /// Compares inputs only, since a rounded operand could fall on either side.
    fn select(&mut self, x: Value) -> Result<Value> {
        let shape: Shape = self.b[x].dims.iter().map(|dim| dim.known().unwrap_or(1)).collect();
        let (signs, zero) = (self.weights(&shape, 1.0)?, self.b.scalar_like(x, 0.0)?);
        let (condition, other) = (self.b.apply(Binary::Less, &[signs, zero])?, self.partner(x)?);
        let ones = self.b.cast(condition, DType::F32)?;
        let other = self.b.add(other, ones)?;
        self.b.select(condition, x, other)
    }

    fn branch(&mut self, x: Value) -> Result<Value> {
        let (sign, zero) = (self.weights(&[], 1.0)?, self.b.scalar_like(x, 0.0)?);
        let (condition, mark) = (self.b.apply(Binary::Less, &[sign, zero])?, self.b.mark());
        let (taken, other) = (self.unary(x)?, self.b.mul(x, sign)?);
        Ok(self.b.branch(mark, condition, [&[taken], &[other]])?[0])
    }

    fn recurrent(&mut self, x: Value) -> Result<Value> {
        let gru = Cell::Gru { linear_before_reset: self.dice.flip() };
        let (cell, hidden) = (
            self.dice.pick(&[Cell::Plain, gru, Cell::Lstm { coupled: false }]),
            self.dice.pick(&WIDTHS),
        );
        let (rows, batch) = (cell.gates() * hidden, self.size(x, 1)?);
        let shapes = [
            &[rows, self.size(x, 2)?][..],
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
