//! Resizing, one axis at a time, as gathers and weighted sums with constant tables.

mod sampling;

pub use sampling::{Coordinates, Interpolation, Rounding};
use sampling::{Stretch, fraction};
use serde::{Deserialize, Serialize};

use super::Builder;
use crate::error::{Result, ensure, error};
use crate::graph::primitive::{Binary, Reduction};
use crate::graph::{Dim, Value};
use crate::tensor::shape::element_count;
use crate::tensor::{DType, Tensor};

/// How to resample.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resize {
    /// How neighbours are combined.
    pub interpolation: Interpolation,
    /// Where each element of the result comes from.
    pub coordinates: Coordinates,
    /// Whether the filter widens when an axis shrinks.
    pub antialias: bool,
    /// Whether neighbours outside the source get no weight, and not the value of the edge.
    pub exclude_outside: bool,
}

/// How large the resized axes become.
#[derive(Clone, Debug, PartialEq)]
pub enum Extent {
    /// Each size times its scale, rounded down.
    Scales(Vec<f32>),
    /// These sizes.
    Sizes(Vec<Dim>),
    /// As large as one common scale allows with no size above these.
    Within(Vec<Dim>),
    /// As small as one common scale allows with no size below these.
    Covering(Vec<Dim>),
}

impl Extent {
    /// Scales count with the precision of a float32, as in ONNX.
    pub fn scales(scales: &[f64]) -> Self {
        Self::Scales(scales.iter().map(|&scale| scale as f32).collect())
    }
}

/// Up to this many neighbours are gathered one by one, which needs no larger tensor in between.
const UNROLLED_TAPS: usize = 4;

impl Resize {
    /// Whether a whole scale of `scale` only repeats each element.
    fn repeats(&self, scale: f32) -> bool {
        use {Coordinates::*, Rounding::*};
        let Interpolation::Nearest(rounding) = self.interpolation else { return false };
        let aligned = matches!(
            (&self.coordinates, rounding),
            (Asymmetric | TfHalfPixel, Floor)
                | (HalfPixel | HalfPixelSymmetric | PytorchHalfPixel, HalfDown | HalfUp)
        );
        aligned && scale.fract() == 0.0
    }

    /// The region of each of `count` resized axes.
    fn regions(&self, count: usize) -> Result<Vec<[f64; 2]>> {
        let Coordinates::Crop { region, .. } = &self.coordinates else {
            return Ok(vec![[0.0, 1.0]; count]);
        };
        let sane = region.len() == 2 * count && region.iter().all(|bound| bound.is_finite());
        ensure!(sane, "expected a region of {} finite numbers, found {region:?}", 2 * count);
        Ok((0..count).map(|at| [region[at], region[count + at]]).collect())
    }

    /// The positions and the weights of the neighbours, each as [output, taps].
    fn filter(&self, stretch: &Stretch, dtype: DType) -> Result<[Tensor; 2]> {
        let squeeze = if self.antialias { stretch.scale().min(1.0) } else { 1.0 };
        let reach = (self.interpolation.radius() / squeeze).ceil();
        let shape = [stretch.output, (2.0 * reach) as usize];
        let neighbour = |position: usize, tap: usize| {
            let centre = stretch.source(&self.coordinates, position);
            let source = centre.floor() - reach + 1.0 + tap as f64;
            let inside = source.clamp(0.0, stretch.last());
            let excluded = self.exclude_outside && inside != source;
            let weight = self.interpolation.weight((source - centre) * squeeze);
            (inside, if excluded { 0.0 } else { weight })
        };
        let sources =
            Tensor::from_fn(DType::I64, &shape, |at| Ok(neighbour(at[0], at[1]).0.into()));
        let mut total = 0.0;
        let weights = Tensor::from_fn(dtype, &shape, |at| {
            if at[1] == 0 {
                total = (0..shape[1]).map(|tap| neighbour(at[0], tap).1).sum();
            }
            Ok((neighbour(at[0], at[1]).1 / total).into())
        });
        Ok([sources?, weights?])
    }
}

impl Builder {
    /// Resamples `axes`, which may count from the end. `extent` has an entry for each.
    pub fn resize(
        &mut self,
        how: &Resize,
        x: Value,
        axes: &[i64],
        extent: &Extent,
    ) -> Result<Value> {
        Self::sorted_axes(axes, self.rank(x)?)?;
        let (expected, found) = match extent {
            Extent::Scales(scales) => {
                let sane = scales.iter().all(|scale| scale.is_finite() && *scale > 0.0);
                ensure!(sane, "scales must be positive and finite, found {scales:?}");
                (axes.len(), scales.len())
            }
            Extent::Sizes(sizes) | Extent::Within(sizes) | Extent::Covering(sizes) => {
                let sane = sizes.iter().all(|size| size.factor() >= 0);
                ensure!(sane, "sizes cannot be negative, found {sizes:?}");
                (axes.len(), sizes.len())
            }
        };
        ensure!(expected == found, "expected {expected} scales or sizes, found {found}");
        if let Extent::Scales(scales) = extent
            && self[x].known_shape().is_none()
            && scales.iter().all(|&scale| how.repeats(scale))
        {
            return self.repeat_elements(x, axes, scales);
        }
        let stretches = self.stretches(how, x, axes, extent)?;
        let blends = !matches!(how.interpolation, Interpolation::Nearest(_));
        if !blends || stretches.is_empty() {
            return self.resample(how, x, &stretches);
        }
        let wide = self.widen(x)?;
        let resized = self.resample(how, wide, &stretches)?;
        self.saturate(resized, self[x].dtype)
    }

    /// Upsampling by whole scales, which needs no known size.
    fn repeat_elements(&mut self, mut x: Value, axes: &[i64], scales: &[f32]) -> Result<Value> {
        for (&axis, &scale) in axes.iter().zip(scales).rev().filter(|(_, scale)| **scale != 1.0) {
            let size = self[x].dims[self.axis(x, axis)?] * Dim::int(scale as i64);
            let positions = self.positions(size, 0)?;
            let sources = self.with_scalar(Binary::Div, positions, scale)?;
            x = self.gather(x, sources, axis)?;
        }
        Ok(x)
    }

    /// The axes that change, in the order that keeps the tensors in between small.
    fn stretches(
        &self,
        how: &Resize,
        x: Value,
        axes: &[i64],
        extent: &Extent,
    ) -> Result<Vec<Stretch>> {
        let mut stretches = Vec::new();
        for (at, (&axis, region)) in axes.iter().zip(how.regions(axes.len())?).enumerate() {
            let index = self.axis(x, axis)?;
            let same_size = match extent {
                Extent::Scales(scales) => scales[at] == 1.0,
                Extent::Sizes(sizes) => sizes[at] == self[x].dims[index],
                _ => false,
            };
            if same_size && region == [0.0, 1.0] {
                continue;
            }
            let input = self.size(x, axis)?;
            let (output, ratio) = match extent {
                Extent::Scales(scales) => {
                    ((scales[at] * input as f32) as usize, fraction(scales[at]))
                }
                Extent::Sizes(sizes) | Extent::Within(sizes) | Extent::Covering(sizes) => {
                    let unknown = || error!(Unresolved, "the new sizes are not known yet");
                    let size = sizes[at].known().ok_or_else(unknown)?;
                    (size, [size as f64, input as f64])
                }
            };
            ensure!(input > 0 || output == 0, "cannot resize the empty axis {axis} to {output}");
            let by_scale = matches!(extent, Extent::Scales(_));
            stretches.push(Stretch { axis: index, input, output, ratio, by_scale, region });
        }
        stretches.sort_by(|a, b| a.scale().total_cmp(&b.scale()).then(b.axis.cmp(&a.axis)));
        let common = match extent {
            Extent::Within(_) => stretches.first().copied(),
            Extent::Covering(_) => stretches.last().copied(),
            _ => None,
        };
        if let Some(common) = common {
            for stretch in &mut stretches {
                stretch.ratio = common.ratio;
                stretch.output = (common.scale() * stretch.input as f64).round() as usize;
            }
        }
        // Scales that change no size change nothing, as in PyTorch and ONNX Runtime.
        if stretches.iter().all(|it| it.output == it.input && it.region == [0.0, 1.0]) {
            stretches.clear();
        }
        element_count(&stretches.iter().map(|stretch| stretch.output).collect::<Vec<_>>())?;
        Ok(stretches)
    }

    fn resample(&mut self, how: &Resize, mut x: Value, stretches: &[Stretch]) -> Result<Value> {
        for stretch in stretches {
            x = match how.interpolation {
                _ if stretch.output == 0 => self.slice(x, stretch.axis as i64, [0, 0, 1])?,
                Interpolation::Nearest(rounding) => {
                    let sources = self.table(stretch, DType::I64, 0, |position| {
                        stretch.nearest(&how.coordinates, rounding, position)
                    })?;
                    self.gather(x, sources, stretch.axis as i64)?
                }
                _ => self.blend(how, x, stretch)?,
            };
        }
        let Coordinates::Crop { fill, .. } = how.coordinates else { return Ok(x) };
        self[x].expect(|dtype| dtype != DType::Str, "numbers or bools")?;
        stretches.iter().try_fold(x, |x, stretch| {
            let trailing = self.rank(x)? - 1 - stretch.axis;
            let inside = self.table(stretch, DType::Bool, trailing, |position| {
                (0.0..=stretch.last()).contains(&stretch.source(&how.coordinates, position)).into()
            })?;
            let fill = self.scalar_like(x, fill)?;
            self.select(inside, x, fill)
        })
    }

    /// A constant with an entry for each position of the resized axis.
    fn table(
        &mut self,
        stretch: &Stretch,
        dtype: DType,
        trailing: usize,
        entry: impl Fn(usize) -> f64,
    ) -> Result<Value> {
        let table = Tensor::from_scalars(dtype, &[stretch.output], (0..stretch.output).map(entry))?;
        let table = self.constant(table);
        self.along_axis(table, trailing)
    }

    /// The weighted sum of the neighbours along one axis.
    fn blend(&mut self, how: &Resize, x: Value, stretch: &Stretch) -> Result<Value> {
        let (axis, dtype) = (stretch.axis as i64, self[x].dtype);
        let trailing = self.rank(x)? - 1 - stretch.axis;
        let [sources, weights] = how.filter(stretch, dtype)?;
        let taps = sources.shape()[1];
        if taps > UNROLLED_TAPS {
            let (sources, weights) = (self.constant(sources), self.constant(weights));
            let (neighbours, weights) =
                (self.gather(x, sources, axis)?, self.along_axis(weights, trailing)?);
            let terms = self.mul(neighbours, weights)?;
            return self.reduce(Reduction::Sum, terms, &[axis + 1], false);
        }
        let term = |b: &mut Self, tap: usize| {
            let sources = b.table(stretch, DType::I64, 0, |at| sources.at(&[at, tap]).float())?;
            let weights = b.table(stretch, dtype, trailing, |at| weights.at(&[at, tap]).float())?;
            let neighbours = b.gather(x, sources, axis)?;
            b.mul(neighbours, weights)
        };
        let first = term(self, 0)?;
        (1..taps).try_fold(first, |sum, tap| term(self, tap).and_then(|term| self.add(sum, term)))
    }
}
