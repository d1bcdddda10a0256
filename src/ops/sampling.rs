//! Reads images at positions that are data, and lie between pixels.

use super::{Builder, Layout};
use crate::error::{Result, ensure};
use crate::graph::primitive::{Binary, GatherNd, Pad, Reduction, Unary};
use crate::graph::{Dim, Value};
use crate::tensor::{DType, Tensor};

/// How the pixels around a position are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    /// The nearest is copied.
    Nearest,
    /// Two along each axis.
    Linear,
    /// Four along each axis.
    Cubic,
}

/// What lies outside an image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outside {
    /// Zeros.
    Zeros,
    /// The nearest pixel.
    Border,
    /// Its mirror images.
    Reflection {
        /// How far the mirror stands beyond the centre of the last pixel.
        margin: f64,
    },
}

impl Builder {
    /// Samples an image [batch, channels, spatial..] at points, as [batch, channels, points].
    /// `coordinates` has a [batch, points] in pixels for each spatial axis.
    pub fn sample(
        &mut self,
        mut image: Value,
        coordinates: &[Value],
        filter: Filter,
        outside: Outside,
    ) -> Result<Value> {
        let (rank, shape) = (coordinates.len(), self.shape(image)?);
        ensure!((1..=8).contains(&rank), "expected 1 to 8 spatial axes, found {rank}");
        self[image].expect_rank(rank + 2, "the image")?;
        if outside == Outside::Zeros {
            let amounts = self.ints(&vec![1; 2 * rank])?;
            let axes: Vec<i64> = (2..2 + rank as i64).collect();
            image = self.pad(Pad::Constant, [image, amounts], None, Some(&axes))?;
        }
        // The neighbours along spatial axis i get axis 1 + i of their own, so that the points are the
        // long inner loop.
        let axes: Vec<i64> = (1..=rank as i64).collect();
        let (mut pixels, mut weights) = (self.scalar(DType::I64, 0)?, None);
        for (axis, &coordinate) in coordinates.iter().enumerate() {
            let coordinate = self.unsqueeze(coordinate, &[&axes[..], &[-1]].concat())?;
            let (positions, weight) = self.neighbours(coordinate, filter, rank - axis + 1)?;
            let positions = self.bring_inside(positions, shape[2 + axis], outside)?;
            pixels = self.with_scalar(Binary::Mul, pixels, self.size(image, 2 + axis as i64)?)?;
            pixels = self.add(pixels, positions)?;
            weights = weight.map(|weight| self.affine(weight, weights, None)).transpose()?;
        }
        let flat =
            [shape[0].into(), shape[1].into(), self[image].dims[2..].iter().copied().product()];
        let flat = self.reshape(image, &flat)?;
        self.channels_last(flat, Layout::ChannelsFirst, |b, flat| {
            let found = b.apply(GatherNd { batch_rank: 1 }, &[flat, pixels])?;
            let Some(weights) = weights else { return b.squeeze(found, &axes) };
            b.widened(found, |b, found| {
                let weights = b.cast(weights, b[found].dtype)?;
                let terms = b.mul(found, weights)?;
                b.reduce(Reduction::Sum, terms, &axes, false)
            })
        })
    }

    /// The whole positions around `x` and their weights, along an axis that `trailing` follow.
    fn neighbours(
        &mut self,
        x: Value,
        filter: Filter,
        trailing: usize,
    ) -> Result<(Value, Option<Value>)> {
        let steps: &[i64] = match filter {
            Filter::Nearest => return Ok((self.apply(Unary::Round, &[x])?, None)),
            Filter::Linear => &[0, 1],
            Filter::Cubic => &[-1, 0, 1, 2],
        };
        let mut along = |values: &[f64]| {
            let list =
                Tensor::from_scalars(self[x].dtype, &[values.len()], values.iter().copied())?;
            let list = self.constant(list);
            self.along_axis(list, trailing)
        };
        // Each weight is a polynomial in the fraction of `x`. These are Keys's, with a = -0.75.
        let coefficients: &[&[f64]] = match filter {
            Filter::Cubic => &[
                &[-0.75, 1.25, -1.25, 0.75],
                &[1.5, -2.25, 1.5, -0.75],
                &[-0.75, 0.0, 0.75, 0.0],
                &[0.0, 1.0, 0.0, 0.0],
            ],
            _ => &[&[-1.0, 1.0], &[1.0, 0.0]],
        };
        let coefficients = coefficients.iter().map(|row| along(row)).collect::<Result<Vec<_>>>()?;
        let steps = along(&steps.iter().map(|&step| step as f64).collect::<Vec<_>>())?;
        let whole = self.apply(Unary::Floor, &[x])?;
        let fraction = self.sub(x, whole)?;
        let horner = |sum, &next| self.affine(sum, Some(fraction), Some(next));
        let weights = coefficients[1..].iter().try_fold(coefficients[0], horner)?;
        Ok((self.add(whole, steps)?, Some(weights)))
    }

    /// Whole positions as int64 indices into an axis of `size`, which has its zeros around it.
    fn bring_inside(&mut self, positions: Value, size: usize, outside: Outside) -> Result<Value> {
        let last = size as f64 - 1.0;
        let (positions, last) = match outside {
            Outside::Zeros => (self.with_scalar(Binary::Add, positions, 1)?, last + 2.0),
            Outside::Border => (positions, last),
            Outside::Reflection { margin } => {
                let period = (2.0 * (last + 2.0 * margin)).max(1.0);
                let shifted = self.with_scalar(Binary::Add, positions, margin)?;
                let phase = self.with_scalar(Binary::Mod, shifted, period)?;
                let period = self.scalar_like(phase, period)?;
                let mirrored = self.sub(period, phase)?;
                let folded = self.apply(Binary::Min, &[phase, mirrored])?;
                (self.with_scalar(Binary::Sub, folded, margin)?, last)
            }
        };
        let (low, high) = (self.scalar_like(positions, 0)?, self.scalar_like(positions, last)?);
        let inside = self.clip(positions, Some(low), Some(high))?;
        self.cast(inside, DType::I64)
    }

    /// Samples an image at a grid [batch, spatial.., axes] of points whose coordinates, last axis
    /// first, run from -1 to 1: between the centres of the outer pixels if `align_corners`, else
    /// between their far edges.
    pub fn grid_sample(
        &mut self,
        [image, grid]: [Value; 2],
        filter: Filter,
        outside: Outside,
        align_corners: bool,
    ) -> Result<Value> {
        let (shape, dims) = (self.shape(image)?, self.dims(grid)?);
        ensure!(shape.len() >= 3, "an image needs a spatial axis, found {}", self[image].ty);
        let rank = shape.len() - 2;
        self[grid].expect_rank(rank + 2, "the grid")?;
        dims[rank + 1].unify(rank.into(), "the coordinates of a point and the spatial axes")?;
        let count: Dim = dims[1..=rank].iter().copied().product();
        let (grid, mut coordinates) = (self.widen(grid)?, Vec::new());
        for (at, &size) in (0..rank as i64).rev().zip(&shape[2..]) {
            let (centre, margin) =
                ((size as f64 - 1.0) / 2.0, if align_corners { 0.0 } else { 0.5 });
            let unit = self.slice(grid, -1, [at, at + 1, 1])?;
            let unit = self.reshape(unit, &[dims[0], count])?;
            let mut offset = self.with_scalar(Binary::Mul, unit, centre + margin)?;
            if (filter, outside) == (Filter::Cubic, Outside::Border) {
                // A point beyond the edge moves onto the last pixel before its neighbours are found.
                let (size, sign) =
                    (self.apply(Unary::Abs, &[unit])?, self.apply(Unary::Sign, &[unit])?);
                let inside = self.with_scalar(Binary::LessOrEqual, size, 1)?;
                let edge = self.with_scalar(Binary::Mul, sign, centre)?;
                offset = self.select(inside, offset, edge)?;
            }
            coordinates.push(self.with_scalar(Binary::Add, offset, centre)?);
        }
        let samples = self.sample(image, &coordinates, filter, outside)?;
        self.reshape(samples, &[&[shape[0].into(), shape[1].into()], &dims[1..=rank]].concat())
    }
}
