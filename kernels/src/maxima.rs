//! The gradient of a max pool.

use crate::axes::element_count;
use crate::isa::dispatch;
use crate::simd::*;
use crate::vector::for_spans;
use crate::{Exec, Isa, Pooling, math};

/// Input lines in a task. A window that lies across two tasks is searched by both.
const BAND: usize = 16;

impl Pooling {
    /// Adds the gradient of each window at its first maximum in `input`, and zeros the rest of `out`.
    pub fn spread_to_maxima(
        &self,
        isa: Isa,
        exec: &mut Exec,
        [input, gradient]: [&[f32]; 2],
        out: &mut [f32],
    ) {
        let Self { batch, height, width, channels, .. } = *self;
        assert_eq!(input.len(), element_count([batch, height.input, width.input, channels]));
        assert_eq!(gradient.len(), element_count([batch, height.output, width.output, channels]));
        assert_eq!(out.len(), input.len(), "length of the output");
        let line_len = width.input * channels;
        exec.for_each_chunk(out, BAND * line_len, 0, |task, band, _| {
            band.fill(0.0);
            let lines = task * BAND..task * BAND + band.len() / line_len;
            let images = lines.start / height.input..lines.end.div_ceil(height.input);
            for row in images.start * height.output..images.end * height.output {
                let down = height.window(row % height.output);
                let top = row / height.output * height.input + down.start;
                if top < lines.end && top + down.taps * height.dilation > lines.start {
                    let gradient = &gradient[row * width.output * channels..];
                    let starts = [top, lines.start].map(|line| line * line_len);
                    dispatch!(isa, simd => self.spread_row(simd, [input, gradient], down.taps, starts, band));
                }
            }
        });
    }

    /// Spreads a row of windows that are `taps` high. Their first line and the band start at these
    /// positions of the input.
    #[inline(always)]
    fn spread_row<S: Simd>(
        &self,
        simd: S,
        [input, gradient]: [&[f32]; 2],
        taps: usize,
        [top, start]: [usize; 2],
        band: &mut [f32],
    ) {
        let Self { height, width, channels, .. } = *self;
        let steps = [height.dilation * width.input * channels, width.dilation * channels];
        let zero = math::splat(simd, 0.0);
        for (column, gradient) in gradient.chunks_exact(channels).take(width.output).enumerate() {
            let along = width.window(column);
            let corner = top + along.start * channels;
            for_spans!(simd, span in 0..channels => {
                let mut best = math::splat(simd, f32::NEG_INFINITY);
                for y in 0..taps {
                    for x in 0..along.taps {
                        let at = corner + y * steps[0] + x * steps[1];
                        best = math::maximum(simd, best, span.load(&input[at..]));
                    }
                }
                let mut rest = span.load(gradient);
                for y in 0..taps {
                    for x in 0..along.taps {
                        let at = corner + y * steps[0] + x * steps[1];
                        let value = span.load(&input[at..]);
                        let is_best = value.simd_eq(best) | !value.simd_eq(value);
                        if at.wrapping_sub(start) < band.len() {
                            let to = &mut band[at - start..];
                            span.store(span.load(to) + is_best.select(rest, zero), to);
                        }
                        rest = is_best.select(zero, rest);
                    }
                }
            });
        }
    }
}
