//! Max and average pooling of channels-last images.

use crate::axes::element_count;
use crate::exec::pieces_per_task;
use crate::reduce::Taps;
use crate::{Exec, Isa, Reduction};

/// What a window gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolingKind {
    /// The greatest value, or NaN if there is one. Padding is ignored.
    Max,
    /// The mean.
    Average {
        /// Whether padding counts as zeros. What overhangs the padding never counts.
        count_padding: bool,
    },
}

/// How windows move along one spatial axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolingAxis {
    /// The size of the input.
    pub input: usize,
    /// The number of windows. The last may overhang the padding.
    pub output: usize,
    /// Taps in a window.
    pub kernel: usize,
    /// The step from window to window.
    pub stride: usize,
    /// The step from tap to tap; at least 1.
    pub dilation: usize,
    /// Padding before and after the input.
    pub padding: [usize; 2],
}

/// The part of a window that lies on the input.
pub(crate) struct Window {
    pub start: usize,
    pub taps: usize,
    /// The taps on the input or the padding.
    padded_taps: usize,
}

impl PoolingAxis {
    #[inline]
    pub(crate) fn window(&self, index: usize) -> Window {
        let (origin, [before, after]) = (index * self.stride, self.padding);
        let taps_below = |end: usize| match end.saturating_sub(origin) {
            0 => 0,
            room if room > self.kernel.saturating_sub(1) * self.dilation => self.kernel,
            room => room.div_ceil(self.dilation),
        };
        let skipped = taps_below(before);
        Window {
            start: (origin + skipped * self.dilation).saturating_sub(before),
            taps: taps_below(before + self.input) - skipped,
            padded_taps: taps_below(before + self.input + after),
        }
    }
}

/// Pooling of a dense `[batch, height, width, channels]` tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pooling {
    /// What a window gives.
    pub kind: PoolingKind,
    /// The number of images.
    pub batch: usize,
    /// The vertical axis.
    pub height: PoolingAxis,
    /// The horizontal axis.
    pub width: PoolingAxis,
    /// Values in a pixel.
    pub channels: usize,
}

impl Pooling {
    /// Pools `input` into `output`, which is channels-last too.
    pub fn run(&self, isa: Isa, exec: &mut Exec, input: &[f32], output: &mut [f32]) {
        let Self { batch, height, width, channels, .. } = *self;
        assert_eq!(input.len(), element_count([batch, height.input, width.input, channels]));
        assert_eq!(output.len(), element_count([batch, height.output, width.output, channels]));
        let row_len = width.output * channels;
        let rows = pieces_per_task(row_len.saturating_mul(height.kernel));
        exec.for_each_chunk(output, rows * row_len, 0, |task, chunk, _| {
            for (row, output) in (task * rows..).zip(chunk.chunks_exact_mut(row_len)) {
                self.pool_row(isa, input, row, output);
            }
        });
    }

    fn pool_row(&self, isa: Isa, input: &[f32], row: usize, output: &mut [f32]) {
        let Self { height, width, channels, .. } = *self;
        let down = height.window(row % height.output);
        let top = row / height.output * height.input + down.start;
        let strides = [height.dilation * width.input * channels, width.dilation * channels];
        for (column, pixel) in output.chunks_exact_mut(channels).enumerate() {
            let along = width.window(column);
            let (op, divisor) = match self.kind {
                PoolingKind::Max => (Reduction::Max, 1),
                PoolingKind::Average { count_padding: true } => {
                    (Reduction::Mean, down.padded_taps * along.padded_taps)
                }
                PoolingKind::Average { .. } => (Reduction::Mean, down.taps * along.taps),
            };
            // A window that lies wholly in the padding has no start, and no taps to read.
            let corner = input.get((top * width.input + along.start) * channels..).unwrap_or(&[]);
            let taps = Taps { counts: [down.taps, along.taps], strides };
            taps.reduce(isa, op, corner, divisor as f32, pixel);
        }
    }
}
