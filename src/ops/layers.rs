//! The layers that most networks are made of: convolution, pooling and normalisation.

use super::Builder;
use crate::error::{Result, ensure};
use crate::graph::primitive::{
    Binary, Normalize, Pool, Pooling, Reduce, Reduction, Softmax, Unary, Window,
};
use crate::graph::{Dim, Dims, Op, Value};
use crate::tensor::DType;

/// Where the channels of an image are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// [batch, channels, spatial..]
    ChannelsFirst,
    /// [batch, spatial.., channels]
    ChannelsLast,
}

impl Builder {
    /// Applies `layer`, which takes and gives channels-last images, to an image in any layout.
    pub fn channels_last(
        &mut self,
        x: Value,
        layout: Layout,
        layer: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        if layout == Layout::ChannelsLast {
            return layer(self, x);
        }
        ensure!(self.rank(x)? >= 2, "an image needs a batch and channels, found {}", self[x].ty);
        let moved = self.move_axis(x, 1, -1)?;
        let result = layer(self, moved)?;
        self.move_axis(result, -1, 1)
    }

    /// A `Conv` or `ConvTranspose` with the weights that it takes, and then a bias.
    pub fn conv(
        &mut self,
        op: impl Into<Op>,
        layout: Layout,
        [x, weights]: [Value; 2],
        bias: Option<Value>,
    ) -> Result<Value> {
        let image = self[x].ty.clone();
        let result = self.channels_last(x, layout, |b, x| {
            let product = b.apply(op, &[x, weights])?;
            let Some(bias) = bias else { return Ok(product) };
            let bias = b.per_channel(bias, product, Layout::ChannelsLast, "the bias")?;
            b.add(product, bias)
        });
        result.map_err(|error| error.within(format_args!("convolving {image}")))
    }

    /// A pool over an image in any layout. One that spans the image is a reduction, so that a global
    /// pool gets one plan however it is spelled.
    pub fn pool(&mut self, pool: Pool, layout: Layout, x: Value) -> Result<Value> {
        let dtype = self[x].dtype;
        // Floats hold such integers exactly, and have kernels.
        if pool.kind == Pooling::Max && dtype.is_integer() && dtype.size() <= 2 {
            let pooled = self.cast(x, DType::F32).and_then(|wide| self.pool(pool, layout, wide))?;
            return self.saturate(pooled, dtype);
        }
        let (rank, first) = (pool.taps.len(), 1 + usize::from(layout == Layout::ChannelsFirst));
        let dims = self.dims(x)?;
        let spans =
            |axis: usize| pool.taps[axis] > 0 && dims[first + axis] == pool.taps[axis].into();
        let strides = pool.window.strides.clone();
        let plain = strides.len() == rank
            && !strides.contains(&0)
            && pool.window == Window { strides, ..Window::dense(rank) };
        if plain && dims.len() == rank + 2 && (0..rank).all(spans) {
            let kind = if pool.kind == Pooling::Max { Reduction::Max } else { Reduction::Mean };
            return self.apply(Reduce { kind, axes: (first..first + rank).collect() }, &[x]);
        }
        self.channels_last(x, layout, |b, x| b.apply(pool, &[x]))
    }

    /// `vector`, with one element for each channel of `image` or one for all, in a shape that
    /// broadcasts to it. `what` names it in errors.
    pub fn per_channel(
        &mut self,
        vector: Value,
        image: Value,
        layout: Layout,
        what: &str,
    ) -> Result<Value> {
        let image = self.dims(image)?;
        let from_channels = match layout {
            Layout::ChannelsFirst => image.get(1..),
            Layout::ChannelsLast => image.get(image.len().saturating_sub(1)..),
        };
        let mut dims =
            Dims::from(from_channels.filter(|dims| !dims.is_empty()).unwrap_or(&[Dim::ONE]));
        let (channels, found) = (dims[0], self[vector].element_count());
        let fits = found.may_equal(channels) || found == Dim::ONE;
        ensure!(fits, "{what} must have an element for each of {channels} channels, found {found}");
        dims.fill(Dim::ONE);
        dims[0] = found;
        self.reshape(vector, &dims)
    }

    /// (x − mean) / √(variance + `epsilon`) · scale + offset, with statistics for each channel.
    pub fn batch_norm(
        &mut self,
        x: Value,
        layout: Layout,
        [mean, variance, scale, offset]: [Value; 4],
        epsilon: f32,
    ) -> Result<Value> {
        // Statistics may be kept in float32 because they do not fit the 16 bits of the data.
        let statistics = [mean, variance, scale, offset];
        let is_wide = |&vector: &Value| matches!(self[vector].dtype, DType::F32 | DType::F64);
        if matches!(self[x].dtype, DType::F16 | DType::BF16) && statistics.iter().any(is_wide) {
            return self.widened(x, |b, x| b.batch_norm(x, layout, statistics, epsilon));
        }
        let mut vector = |vector: Value, what: &str| {
            let vector = self.cast(vector, self[x].dtype)?;
            self.per_channel(vector, x, layout, what)
        };
        let (mean, variance) = (vector(mean, "the mean")?, vector(variance, "the variance")?);
        let (scale, offset) = (vector(scale, "the scale")?, vector(offset, "the offset")?);
        let variance = self.with_scalar(Binary::Add, variance, epsilon)?;
        let deviation = self.apply(Unary::Sqrt, &[variance])?;
        let factor = self.div(scale, deviation)?;
        let centred = self.sub(x, mean)?;
        self.affine(centred, Some(factor), Some(offset))
    }

    /// x · scale + offset, where either may be absent.
    pub fn affine(
        &mut self,
        x: Value,
        scale: Option<Value>,
        offset: Option<Value>,
    ) -> Result<Value> {
        let scaled = scale.map_or(Ok(x), |scale| self.mul(x, scale))?;
        offset.map_or(Ok(scaled), |offset| self.add(scaled, offset))
    }

    /// Normalises the axes from `first_axis` on: as layer norm if `centred`, else as RMS norm.
    pub fn normalize(
        &mut self,
        x: Value,
        first_axis: i64,
        centred: bool,
        epsilon: f32,
    ) -> Result<Value> {
        self.apply(Normalize { first_axis: self.axis(x, first_axis)?, centred, epsilon }, &[x])
    }

    /// The softmax along one axis, or its logarithm.
    pub fn softmax(&mut self, x: Value, axis: i64, log: bool) -> Result<Value> {
        self.apply(Softmax { axis: self.axis(x, axis)?, log }, &[x])
    }
}
