//! Weighted sums of the pixels that indices point to, which is how images are read between pixels.

use crate::axes::element_count;
use crate::exec::pieces_per_task;
use crate::isa::dispatch;
use crate::raw::read_some;
use crate::simd::*;
use crate::vector::for_spans;
use crate::{Exec, Isa, math};

/// Samples `[batch, pixels, channels]` images by `[batch, taps, points]` indices and weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    /// The number of images.
    pub batch: usize,
    /// The pixels of an image.
    pub pixels: usize,
    /// Values in a pixel.
    pub channels: usize,
    /// The terms of each sum.
    pub taps: usize,
    /// The sums for each image.
    pub points: usize,
}

impl Sampling {
    /// Fills the `[batch, points, channels]` tensor `output`. An index may count from the end.
    ///
    /// # Panics
    /// On an index that is out of range.
    pub fn run(
        &self,
        isa: Isa,
        exec: &mut Exec,
        images: &[f32],
        (indices, weights): (&[i64], &[f32]),
        output: &mut [f32],
    ) {
        let Self { batch, pixels, channels, taps, points } = *self;
        let lens = [[batch, pixels, channels], [batch, taps, points], [batch, points, channels]];
        assert_eq!([images.len(), indices.len(), output.len()], lens.map(element_count));
        assert_eq!(weights.len(), indices.len());
        let per_task = pieces_per_task(taps * channels.max(MAX_LANES));
        exec.for_each_chunk(output, per_task * channels, 0, |task, output, _| {
            let (mut image, mut point) = (task * per_task / points, task * per_task % points);
            dispatch!(isa, simd => for sums in output.chunks_exact_mut(channels) {
                let own = images[image * pixels * channels..][..pixels * channels].as_ptr();
                for_spans!(simd, span in 0..channels => {
                    let (mut sum, len) = (math::splat(simd, 0.0), span.partial.unwrap_or(usize::MAX));
                    for tap in image * taps..(image + 1) * taps {
                        let (index, weight) = (indices[tap * points + point], weights[tap * points + point]);
                        let pixel = (index as usize).wrapping_add(if index < 0 { pixels } else { 0 });
                        assert!(pixel < pixels, "an index is out of range");
                        // SAFETY: the span lies within that pixel.
                        sum = unsafe { read_some(simd, own.add(pixel * channels + span.at), len) }.mul_add(weight, sum);
                    }
                    span.store(sum, sums);
                });
                (image, point) = if point + 1 == points { (image + 1, 0) } else { (image, point + 1) };
            });
        });
    }
}
