//! Pools the regions of float32 images. What a bin reads is worked out once for all channels.

use bytemuck::{cast_slice, cast_slice_mut};

use super::regions::{RoiAlign, RoiMaxPool};
use crate::error::{Result, invalid};
use crate::graph::{RowKernel, ValueType};
use crate::tensor::{DType, Shape};

/// Channels that are pooled side by side.
const CHANNELS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(super) enum Pooling {
    Aligned(RoiAlign),
    Greatest(RoiMaxPool),
}

#[derive(Debug)]
pub(super) struct Regions {
    pooling: Pooling,
    image: Shape,
    bins: [usize; 2],
}

/// The pixels that a bin reads along one axis, each with its weight.
type Taps = Vec<(usize, f32)>;

impl Regions {
    pub fn of(pooling: Pooling, types: &[&ValueType]) -> Result<Option<Self>> {
        let (Pooling::Aligned(RoiAlign { bins, .. }) | Pooling::Greatest(RoiMaxPool { bins, .. })) =
            pooling;
        let (image, is_single) =
            (types[0].shape()?, types[..2].iter().all(|ty| ty.dtype == DType::F32));
        Ok(is_single.then_some(Self { pooling, image, bins }))
    }

    fn taps(&self, axis: usize, span: [f32; 2]) -> Result<Vec<Taps>> {
        let size = self.image[2 + axis];
        let of_bin = |bin| match self.pooling {
            Pooling::Greatest(how) => {
                Ok(how.pixels(axis, size, span, bin).map(|at| (at, 1.0)).collect())
            }
            Pooling::Aligned(how) => how.sample(axis, size, span, bin).map(|samples| {
                let count = if how.max { 1.0 } else { samples.len() as f64 };
                samples
                    .as_flattened()
                    .iter()
                    .map(|&(at, weight)| (at, (weight / count) as f32))
                    .collect()
            }),
        };
        crate::tensor::try_collect((0..self.bins[axis]).map(of_bin))
    }

    #[inline(always)]
    fn pool(
        &self,
        image: &[f32],
        [rows, columns]: &[Vec<Taps>; 2],
        out: &mut [f32],
        start: f32,
        add: impl Fn(f32, f32) -> f32,
    ) {
        let (width, pixels, bins) =
            (self.image[3], self.image[2] * self.image[3], rows.len() * columns.len());
        for (planes, out) in image.chunks(CHANNELS * pixels).zip(out.chunks_mut(CHANNELS * bins)) {
            let last = planes.len() - pixels;
            let planes: [_; CHANNELS] =
                std::array::from_fn(|at| &planes[last.min(at * pixels)..][..pixels]);
            let each =
                rows.iter().flat_map(|down| columns.iter().map(move |across| (down, across)));
            for (bin, (down, across)) in each.enumerate() {
                let mut totals =
                    [if down.is_empty() || across.is_empty() { 0.0 } else { start }; CHANNELS];
                for &(y, outer) in down {
                    for &(x, inner) in across {
                        let values = planes.map(|plane| plane[y * width + x]);
                        totals
                            .iter_mut()
                            .zip(values)
                            .for_each(|(total, value)| *total = add(*total, outer * inner * value));
                    }
                }
                out[bin..].iter_mut().step_by(bins).zip(totals).for_each(|(to, total)| *to = total);
            }
        }
    }
}

impl RowKernel for Regions {
    fn task(&self) -> [usize; 2] {
        [self.image[1] * self.bins[0] * self.bins[1] * size_of::<f32>(), 1]
    }

    fn run(&self, inputs: &[&[u8]], region: usize, out: &mut [u8], _: &mut [f32]) -> Result<()> {
        let (images, regions): (&[f32], &[f32]) = (cast_slice(inputs[0]), cast_slice(inputs[1]));
        let (index, corners) = match self.pooling {
            Pooling::Aligned(_) => {
                (cast_slice::<_, i64>(inputs[2])[region], &regions[4 * region..])
            }
            Pooling::Greatest(_) => (regions[5 * region] as i64, &regions[5 * region + 1..]),
        };
        let (count, len) = (self.image[0], self.image[1..].iter().product::<usize>());
        let at = usize::try_from(index).ok().filter(|&at| at < count);
        let image = &images
            [len * at.ok_or_else(|| invalid!("a region names image {index} of {count}"))?..][..len];
        let taps =
            [self.taps(0, [corners[1], corners[3]])?, self.taps(1, [corners[0], corners[2]])?];
        match self.pooling {
            Pooling::Aligned(how) if !how.max => {
                self.pool(image, &taps, cast_slice_mut(out), 0.0, |a, b| a + b)
            }
            _ => self.pool(image, &taps, cast_slice_mut(out), f32::NAN, f32::max),
        }
        Ok(())
    }
}
