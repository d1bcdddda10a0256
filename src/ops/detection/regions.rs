//! Pools each region of a channels-first image into a grid of bins.

use std::any::Any;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::boxes::four_at;
use super::region_kernel::{Pooling, Regions};
use crate::error::{Result, ensure};
use crate::graph::onnx::{Attribute, OnnxWriter};
use crate::graph::primitive::tabulate;
use crate::graph::stored::{Stored, float};
use crate::graph::{Dim, Fact, Opaque, Primitive, RowKernel, Value, ValueType, operands};
use crate::ops::Builder;
use crate::tensor::{DType, Scalar, Tensor, try_collect, try_with_capacity};

/// `(image, regions, indices)`: pools bilinear samples. Each region is (x1, y1, x2, y2), in the
/// image of the batch that its index names. The result is [regions, channels, height, width].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RoiAlign {
    /// The number of bins down and across.
    pub bins: [usize; 2],
    /// The samples along each side of a bin, or 0 for about one a pixel.
    pub samples: usize,
    /// The factor from the regions' coordinates to pixels.
    #[serde(with = "float")]
    pub scale: f32,
    /// Whether coordinates name the corners of pixels, and not their centres.
    pub half_pixel: bool,
    /// Whether a bin is its greatest weighted pixel, and not the mean of its samples.
    pub max: bool,
}

impl Builder {
    /// See [`RoiAlign`].
    pub fn roi_align(&mut self, how: RoiAlign, operands: [Value; 3]) -> Result<Value> {
        self.apply(how, &operands)
    }

    /// The greatest pixel in each of `bins` down and across each region. A region is (index in the
    /// batch, x1, y1, x2, y2), and `scale` turns its coordinates into pixels.
    pub fn roi_max_pool(
        &mut self,
        operands: [Value; 2],
        bins: [usize; 2],
        scale: f32,
    ) -> Result<Value> {
        self.apply(RoiMaxPool { bins, scale }, &operands)
    }
}

fn pooled_type(image: &Fact, regions: &Fact, width: i64, bins: [usize; 2]) -> Result<ValueType> {
    image.expect_float()?;
    image.expect_rank(4, "the image")?;
    regions.expect_number()?;
    regions.expect_dims(&[Dim::UNKNOWN, Dim::int(width)], "the regions")?;
    ensure!(!bins.contains(&0), "the numbers of bins must be positive, found {bins:?}");
    ensure!(!image.dims[2..].contains(&Dim::int(0)), "the image has no pixels");
    Ok(ValueType::new(
        image.dtype,
        [regions.dims[0], image.dims[1], bins[0].into(), bins[1].into()],
    ))
}

/// Gives the position of a row and a column, in one channel of the image that `index` names.
fn plane(batch: &Tensor, index: Scalar, channel: usize) -> Result<impl Fn(usize, usize) -> usize> {
    let (index, shape) = (index.to_i64(), batch.shape());
    let count = shape[0];
    ensure!((0..count as i64).contains(&index), "a region names image {index} of {count}");
    let (first, width) = ((index as usize * shape[1] + channel) * shape[2], shape[3]);
    Ok(move |row, column| (first + row) * width + column)
}

/// The two pixels around a sample along one axis, each with its weight.
type Neighbours = [(usize, f64); 2];

impl RoiAlign {
    /// More samples along one side than any real region needs.
    const MAX_SAMPLES: usize = 1 << 15;

    /// The samples of one bin along `axis`, in a region from `start` to `end`.
    pub(super) fn sample(
        &self,
        axis: usize,
        size: usize,
        [start, end]: [f32; 2],
        bin: usize,
    ) -> Result<Vec<Neighbours>> {
        let offset = if self.half_pixel { 0.5 } else { 0.0 };
        let [start, end] = [start, end].map(|bound| bound * self.scale - offset);
        let length = if self.half_pixel { end - start } else { (end - start).max(1.0) };
        let side = length / self.bins[axis] as f32;
        let count = if self.samples > 0 { self.samples } else { side.ceil() as usize };
        let (most, found) = (Self::MAX_SAMPLES, count.max(1).saturating_mul(self.bins[axis]));
        ensure!(found <= most, "a region takes at most {most} samples a side, found {found}");
        let mut samples = try_with_capacity(count)?;
        samples.extend((0..count).map(|step| {
            let at =
                f64::from(start + bin as f32 * side + (step as f32 + 0.5) * side / count as f32);
            if !(-1.0..=size as f64).contains(&at) {
                return [(0, 0.0); 2];
            }
            let at = at.clamp(0.0, size as f64 - 1.0);
            [(at as usize, 1.0 - at.fract()), (at.ceil() as usize, at.fract())]
        }));
        Ok(samples)
    }

    /// One bin, from its samples down and across.
    fn pool(
        &self,
        [rows, columns]: [&Vec<Neighbours>; 2],
        pixel: impl Fn(usize, usize) -> f64,
    ) -> f64 {
        let terms = |&(row, down): &(usize, f64)| {
            let pixel = &pixel;
            columns.as_flattened().iter().map(move |&(at, across)| down * across * pixel(row, at))
        };
        let lines = rows.as_flattened().iter().map(terms);
        match self.max {
            true => lines.flatten().reduce(f64::max).unwrap_or(0.0),
            false => {
                lines.map(Iterator::sum::<f64>).sum::<f64>()
                    / (rows.len() * columns.len()).max(1) as f64
            }
        }
    }
}

impl Primitive for RoiAlign {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [image, regions, indices] = operands(inputs)?;
        let result = pooled_type(image, regions, 4, self.bins)?;
        indices.expect_number()?;
        indices.expect_dims(&regions.dims[..1], "the regions' indices")?;
        Ok(vec![result])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let [image, regions, indices] = operands(inputs)?;
        let (dtype, shape) = (results[0].dtype, results[0].shape()?);
        let (floats, mut position) = (image.as_slice::<f32>(), 0);
        let pooled = Tensor::build(dtype, &shape, |bytes| {
            for region in (0..shape[0]).filter(|_| shape[1] > 0) {
                let [left, top, right, bottom] = four_at(regions, 4 * region);
                let along = |axis: usize, span| -> Result<Vec<_>> {
                    let size = image.shape()[2 + axis];
                    try_collect((0..self.bins[axis]).map(|bin| self.sample(axis, size, span, bin)))
                };
                // All channels of a region share its samples.
                let (rows, columns) = (along(0, [top, bottom])?, along(1, [left, right])?);
                for channel in 0..shape[1] {
                    let at = plane(image, indices.get(region), channel)?;
                    for bin in rows
                        .iter()
                        .flat_map(|rows| columns.iter().map(move |across| [rows, across]))
                    {
                        let value = match floats {
                            Some(floats) => self.pool(bin, |y, x| floats[at(y, x)].into()),
                            None => self.pool(bin, |y, x| image.get(at(y, x)).float()),
                        };
                        dtype.write(bytes, position, value.into());
                        position += 1;
                    }
                }
            }
            Ok(())
        })?;
        Ok(vec![pooled])
    }
}

impl Stored for RoiAlign {
    const TAG: &str = "roi_align";
}

impl Opaque for RoiAlign {
    fn name(&self) -> &'static str {
        "RoiAlign"
    }

    fn kernel(&self, types: &[&ValueType]) -> Result<Option<Box<dyn Any>>> {
        let is_usual = types[2].dtype == DType::I64;
        Ok(Regions::of(Pooling::Aligned(*self), types)?.filter(|_| is_usual).map(Regions::into_any))
    }

    fn export(&self, w: &mut dyn OnnxWriter, x: &[String], facts: &[&Fact]) -> Result<Vec<String>> {
        let coordinates = if self.half_pixel { "half_pixel" } else { "output_half_pixel" };
        let attributes = [
            ("output_height", self.bins[0].into()),
            ("output_width", self.bins[1].into()),
            ("sampling_ratio", self.samples.into()),
            ("spatial_scale", Attribute::Float(self.scale)),
            ("coordinate_transformation_mode", Attribute::Text(coordinates)),
            ("mode", Attribute::Text(if self.max { "max" } else { "avg" })),
        ];
        Ok(export(w, "RoiAlign", x, facts[0].dtype, &attributes))
    }
}

/// See [`Builder::roi_max_pool`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RoiMaxPool {
    /// The number of bins down and across.
    pub bins: [usize; 2],
    /// The factor from the regions' coordinates to pixels.
    #[serde(with = "float")]
    pub scale: f32,
}

impl RoiMaxPool {
    /// The pixels of one bin along `axis`, in a region whose first and last coordinates are `span`.
    pub(super) fn pixels(
        &self,
        axis: usize,
        size: usize,
        span: [f32; 2],
        bin: usize,
    ) -> Range<usize> {
        let [first, last] = span.map(|bound| (bound * self.scale).round());
        let side = (last - first + 1.0).max(1.0) / self.bins[axis] as f32;
        let within = |offset: f32| ((first + offset) as usize).min(size);
        within((bin as f32 * side).floor())..within(((bin + 1) as f32 * side).ceil())
    }
}

impl Primitive for RoiMaxPool {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [image, regions] = operands(inputs)?;
        Ok(vec![pooled_type(image, regions, 5, self.bins)?])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let [image, regions] = operands(inputs)?;
        tabulate(results, |at| {
            let position = &plane(image, regions.get(5 * at[0]), at[1])?;
            let [left, top, right, bottom] = four_at(regions, 5 * at[0] + 1);
            let rows = self.pixels(0, image.shape()[2], [top, bottom], at[2]);
            let columns = self.pixels(1, image.shape()[3], [left, right], at[3]);
            let pixels = rows.flat_map(|row| columns.clone().map(move |at| position(row, at)));
            Ok(pixels.map(|at| image.get(at).float()).reduce(f64::max).unwrap_or(0.0).into())
        })
    }
}

impl Stored for RoiMaxPool {
    const TAG: &str = "roi_max_pool";
}

impl Opaque for RoiMaxPool {
    fn name(&self) -> &'static str {
        "RoiMaxPool"
    }

    fn kernel(&self, types: &[&ValueType]) -> Result<Option<Box<dyn Any>>> {
        Ok(Regions::of(Pooling::Greatest(*self), types)?.map(Regions::into_any))
    }

    fn export(&self, w: &mut dyn OnnxWriter, x: &[String], facts: &[&Fact]) -> Result<Vec<String>> {
        let attributes = [
            ("pooled_shape", Attribute::Ints(self.bins.map(|count| count as i64).into())),
            ("spatial_scale", Attribute::Float(self.scale)),
        ];
        Ok(export(w, "MaxRoiPool", x, facts[0].dtype, &attributes))
    }
}

/// ONNX has one type for the image and the regions, and 16 bits would move the regions.
fn export(
    w: &mut dyn OnnxWriter,
    op_type: &str,
    x: &[String],
    dtype: DType,
    attributes: &[(&str, Attribute)],
) -> Vec<String> {
    let wide = if dtype == DType::F64 { DType::F64 } else { DType::F32 };
    let inputs: Vec<_> =
        x.iter().zip([wide, wide, DType::I64]).map(|(x, to)| w.cast(x, to)).collect();
    let pooled = w.node(op_type, &inputs, attributes, 1);
    vec![w.cast(&pooled[0], dtype)]
}
