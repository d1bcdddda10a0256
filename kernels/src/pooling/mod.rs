//! Max and average pooling of channels-last images.

mod planar;

use crate::axes::element_count;
use crate::exec::{LINE, pieces_per_task};
use crate::reduce::Taps;
use crate::values::Place;
use crate::{Epilogue, Exec, Isa, Reduction, Target, Values};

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
    /// `count` windows of `len` that follow one another.
    pub(crate) fn blocks(count: usize, len: usize) -> Self {
        Self {
            input: count * len,
            output: count,
            kernel: len,
            stride: len,
            dilation: 1,
            padding: [0; 2],
        }
    }

    /// From the first tap to the last, both included.
    pub(crate) fn extent(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    #[inline(always)]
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
        let Self { height, width, channels, .. } = *self;
        self.check(input.len(), Epilogue::default(), output.len());
        let row_len = width.output * channels;
        let rows = pieces_per_task(row_len.saturating_mul(height.kernel));
        exec.for_each_chunk(output, rows * row_len, 0, |task, chunk, _| {
            for (row, output) in (task * rows..).zip(chunk.chunks_exact_mut(row_len)) {
                let (down, top) = self.lines_under(row);
                let lines = input.get(top * self.line_len()..).unwrap_or_default();
                self.pool_row(
                    isa,
                    (lines, height.dilation * self.line_len()),
                    down,
                    (output, channels),
                );
            }
        });
    }

    /// The scratch that [`Self::run_staged`] needs on `threads` threads.
    pub fn staged_scratch_len(&self, threads: usize) -> usize {
        Exec::slots_len(self.staged_parts().iter().sum(), threads)
    }

    /// Computes `out = epilogue(pooled input)`, in any forms.
    pub fn run_staged(
        &self,
        isa: Isa,
        exec: &mut Exec,
        input: Values,
        epilogue: Epilogue,
        out: Target,
    ) {
        let Self { batch, height, width, channels, .. } = *self;
        self.check(input.len(), epilogue, out.len());
        let (out, parts, rows) = (out.share(), self.staged_parts(), batch * height.output);
        let [line_len, pixel_len] =
            [self.line_len(), channels].map(|len| len.next_multiple_of(LINE));
        let per_task = pieces_per_task((width.output * channels).saturating_mul(height.kernel));
        exec.for_each(rows.div_ceil(per_task), parts.iter().sum(), |task, scratch| {
            let (lines, pooled) = scratch.split_at_mut(parts[0]);
            for row in task * per_task..rows.min((task + 1) * per_task) {
                let ((down, top), columns) = (self.lines_under(row), self.line_len());
                for tap in 0..down.taps {
                    let place = Place {
                        start: (top + tap * height.dilation) * columns,
                        stride: 0,
                        rows: 1,
                        columns,
                    };
                    input.widen(isa, place, &mut lines[tap * line_len..], 0);
                }
                self.pool_row(isa, (lines, line_len), down, (pooled, pixel_len));
                let start = row * width.output * channels;
                let place =
                    Place { start, stride: channels, rows: width.output, columns: channels };
                // SAFETY: each row belongs to one task.
                unsafe { epilogue.finish(isa, (pooled, pixel_len), place, out) };
            }
        });
    }

    /// The floats of the lines under a row, and of the row.
    fn staged_parts(&self) -> [usize; 2] {
        let lines = self.height.kernel.min(self.height.input);
        [
            lines * self.line_len().next_multiple_of(LINE),
            self.width.output * self.channels.next_multiple_of(LINE),
        ]
    }

    fn check(&self, input: usize, epilogue: Epilogue, output: usize) {
        let Self { batch, height, width, channels, .. } = *self;
        assert_eq!(input, element_count([batch, height.input, width.input, channels]));
        epilogue.check(output, element_count([batch, height.output, width.output]), channels);
    }

    fn line_len(&self) -> usize {
        self.width.input * self.channels
    }

    /// The window of a row of the output, and its first line among those of all images.
    fn lines_under(&self, row: usize) -> (Window, usize) {
        let down = self.height.window(row % self.height.output);
        let top = row / self.height.output * self.height.input + down.start;
        (down, top)
    }

    /// Pools some lines into a row of pixels. Each comes with its stride.
    fn pool_row(
        &self,
        isa: Isa,
        (lines, line_stride): (&[f32], usize),
        down: Window,
        (output, pixel_len): (&mut [f32], usize),
    ) {
        let Self { width, channels, .. } = *self;
        let strides = [line_stride, width.dilation * channels];
        // Whole windows that are a pixel apart are pooled as one window with all their channels.
        let may_join = width.stride == 1 && pixel_len == channels && channels > 1;
        let mut column = 0;
        while column < width.output {
            let along = width.window(column);
            let pixels = match may_join && along.taps == width.kernel {
                true => (width.input + 1 - width.extent() - along.start).min(width.output - column),
                false => 1,
            };
            let (op, divisor) = match self.kind {
                PoolingKind::Max => (Reduction::Max, 1),
                PoolingKind::Average { count_padding: true } => {
                    (Reduction::Mean, down.padded_taps * along.padded_taps)
                }
                PoolingKind::Average { .. } => (Reduction::Mean, down.taps * along.taps),
            };
            // A window that lies wholly in the padding has no start, and no taps to read.
            let corner = lines.get(along.start * channels..).unwrap_or(&[]);
            let taps = Taps { counts: [down.taps, along.taps], strides };
            taps.reduce(
                isa,
                op,
                corner,
                divisor as f32,
                &mut output[column * pixel_len..][..pixels * channels],
            );
            column += pixels;
        }
    }
}
