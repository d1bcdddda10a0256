//! Convolutions of channels-last images. A bias is a node of its own.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Binary, Sweep, Window, tabulate};
use crate::error::{Result, ensure};
use crate::graph::{Dim, Dims, Fact, Primitive, ValueType, operands};
use crate::tensor::shape::{for_each_index, offset};
use crate::tensor::{Scalar, Shape, Tensor, try_with_capacity};

/// The checks that hold for both directions. Axis 0 of the weights is split into the groups.
fn check(x: &Fact, weights: &Fact, groups: usize) -> Result<()> {
    x.expect_number()?;
    weights.expect_like(x)?;
    ensure!(x.rank() >= 3, "the image needs a batch, a spatial and a channel axis");
    weights.expect_rank(x.rank(), "the weights")?;
    let divides = groups > 0 && weights.dims[0].known().is_none_or(|size| size % groups == 0);
    ensure!(divides, "{} channels cannot be split into {groups} groups", weights.dims[0]);
    Ok(())
}

fn multiply_add(sum: Scalar, a: Scalar, b: Scalar) -> Scalar {
    let result = Binary::Mul.apply(a, b).and_then(|product| Binary::Add.apply(sum, product));
    result.unwrap_or(sum)
}

/// `(image, weights)`: a convolution, with weights of [out, in / groups, spatial..].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conv {
    /// How the weights slide.
    pub window: Window,
    /// The number of groups that the channels are split into.
    pub groups: usize,
}

impl Primitive for Conv {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x, weights] = operands(inputs)?;
        check(x, weights, self.groups)?;
        let expected = weights.dims[1] * self.groups.into();
        x.dims[x.rank() - 1].unify(expected, "the input channels of the image and the weights")?;
        Ok(vec![self.window.result(x, &weights.dims[2..], weights.dims[0])?])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let [x, weights] = operands(inputs)?;
        let (outputs, depth, taps) =
            (weights.shape()[0], weights.shape()[1], &weights.shape()[2..]);
        let sweeps = self.window.sweeps(x.shape(), taps)?;
        let pixels: usize = sweeps.iter().map(|sweep| sweep.input).product();
        let taps: usize = taps.iter().product();
        tabulate(results, |index| {
            let (image, window, output) = (index[0], &index[1..], index[index.len() - 1]);
            let (group, mut sum) = (output / (outputs / self.groups), Scalar::ZERO);
            Sweep::for_each_tap(&sweeps, window, |tap, pixel| {
                let first = ((image * pixels + pixel) * self.groups + group) * depth;
                for channel in 0..depth {
                    let weight = weights.get((output * depth + channel) * taps + tap);
                    sum = multiply_add(sum, x.get(first + channel), weight);
                }
            });
            Ok(sum)
        })
    }
}

/// `(image, weights)`: a transposed convolution, with weights of [in, out / groups, spatial..].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConvTranspose {
    /// How far apart neighbouring pixels land.
    pub strides: Shape,
    /// How far apart neighbouring taps land.
    pub dilations: Shape,
    /// How much is cut from the front and the back of each axis. A negative amount adds zeros.
    pub crops: SmallVec<[[i32; 2]; 3]>,
    /// The number of groups that the channels are split into.
    pub groups: usize,
}

impl ConvTranspose {
    /// The row-major position where a tap of a pixel lands in an image of `sizes`, if it does.
    fn landing(&self, pixel: &[usize], tap: &[usize], sizes: &[usize]) -> Option<usize> {
        sizes.iter().enumerate().try_fold(0, |place, (axis, &size)| {
            let uncropped = pixel[axis] * self.strides[axis] + tap[axis] * self.dilations[axis];
            let position = uncropped.checked_add_signed(-(self.crops[axis][0] as isize))?;
            (position < size).then(|| place * size + position)
        })
    }

    /// Adds every tap of every pixel to `sums`, one channel of one image of the result.
    fn spread(
        &self,
        [x, weights]: [&Tensor; 2],
        [image, output]: [usize; 2],
        sizes: &[usize],
        sums: &mut [Scalar],
    ) -> Result<()> {
        let (pixels, taps) = (&x.shape()[1..=sizes.len()], &weights.shape()[2..]);
        let [pixel_count, tap_count] = [pixels, taps].map(|sizes| sizes.iter().product::<usize>());
        let (inputs, width) = (weights.shape()[0], weights.shape()[1]);
        let (group, depth) = (output / width, inputs / self.groups);
        for_each_index(pixels, |pixel| {
            let first = (image * pixel_count + offset(pixels, pixel)) * inputs;
            for_each_index(taps, |tap| {
                let Some(place) = self.landing(pixel, tap, sizes) else { return Ok(()) };
                let tap = offset(taps, tap);
                for channel in group * depth..(group + 1) * depth {
                    let weight = weights.get((channel * width + output % width) * tap_count + tap);
                    sums[place] = multiply_add(sums[place], x.get(first + channel), weight);
                }
                Ok(())
            })
        })
    }
}

impl Primitive for ConvTranspose {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x, weights] = operands(inputs)?;
        check(x, weights, self.groups)?;
        let rank = x.rank() - 2;
        x.dims[rank + 1]
            .unify(weights.dims[0], "the input channels of the image and the weights")?;
        Window::check_list("strides", &self.strides, rank, 1)?;
        Window::check_list("dilations", &self.dilations, rank, 1)?;
        ensure!(self.crops.len() == rank, "expected {rank} paddings, found {:?}", self.crops);
        ensure!(!x.dims[1..=rank].contains(&Dim::int(0)), "the image has no pixels");
        let mut dims = Dims::from_elem(x.dims[0], 1);
        dims.extend((0..rank).map(|axis| {
            let span = |count: Dim, step: usize| (count + Dim::int(-1)) * step.into();
            let [front, back] = self.crops[axis].map(i64::from);
            span(x.dims[axis + 1], self.strides[axis])
                + span(weights.dims[axis + 2], self.dilations[axis])
                + Dim::int(1 - front - back)
        }));
        dims.push(weights.dims[1] * self.groups.into());
        Ok(vec![ValueType::new(x.dtype, dims)])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let ([x, weights], shape) = (operands(inputs)?, results[0].shape()?);
        if x.is_empty() || weights.is_empty() {
            return Ok(vec![Tensor::zeros(x.dtype(), &shape)?]);
        }
        let (sizes, outputs) = (&shape[1..shape.len() - 1], shape[shape.len() - 1]);
        let places = sizes.iter().product();
        let result = Tensor::build(x.dtype(), &shape, |bytes| {
            let mut sums = try_with_capacity(places)?;
            for_each_index(&[shape[0], outputs], |plane| {
                let (image, output) = (plane[0], plane[1]);
                sums.resize(places, Scalar::ZERO);
                self.spread([x, weights], [image, output], sizes, &mut sums)?;
                for (place, sum) in sums.drain(..).enumerate() {
                    x.dtype().write(bytes, (image * places + place) * outputs + output, sum);
                }
                Ok(())
            })
        })?;
        Ok(vec![result])
    }
}
