//! The sizes of a convolution.

use std::ops::Range;

use crate::{Blocks, Epilogue, PoolingAxis, Windows};

/// What is known of a convolution before its input is. Pairs are `[height, width]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filter {
    /// Channels of the input, in all groups together.
    pub in_channels: usize,
    /// Channels of the output, in all groups together.
    pub out_channels: usize,
    /// Divides both channel counts.
    pub groups: usize,
    /// The taps of the filter.
    pub kernel: [usize; 2],
    /// Input pixels from one output pixel to the next.
    pub strides: [usize; 2],
    /// Input pixels from one tap to the next.
    pub dilations: [usize; 2],
}

impl Filter {
    /// The number of weights.
    pub fn weights_len(&self) -> usize {
        self.out_channels * self.group_inputs() * self.taps()
    }

    /// Whether this filter can be the [`Expansion`](crate::Expansion) of `next`: it is pointwise or
    /// has small patches, as a first layer does, and `next` is depthwise on its output.
    pub fn can_expand(&self, next: &Self) -> bool {
        const SMALL_PATCH: usize = 48;
        let channels = self.out_channels;
        let is_pointwise = (self.kernel, self.strides) == ([1, 1], [1, 1]);
        (self.groups == 1 && (is_pointwise || self.taps() * self.in_channels <= SMALL_PATCH))
            && [next.in_channels, next.out_channels, next.groups] == [channels; 3]
            && channels > 1
    }

    pub(super) fn check(&self) {
        let Self { groups, kernel, strides, dilations, .. } = *self;
        assert!(
            groups > 0 && ![kernel, strides, dilations].as_flattened().contains(&0),
            "{self:?}"
        );
        let divides = |channels: usize| channels.is_multiple_of(groups);
        assert!(divides(self.in_channels) && divides(self.out_channels), "{self:?}");
    }

    pub(super) fn taps(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }

    pub(super) fn group_inputs(&self) -> usize {
        self.in_channels / self.groups
    }

    pub(super) fn group_outputs(&self) -> usize {
        self.out_channels / self.groups
    }

    /// Input pixels from the first tap to the last, both included.
    pub(super) fn extent(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1) * self.dilations[axis] + 1
    }
}

/// A convolution of channels-last images. Pairs are `[height, width]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Convolution {
    /// The number of images.
    pub batch: usize,
    /// The size of an input image.
    pub size: [usize; 2],
    /// Zeros above and to the left of the image.
    pub pads_before: [usize; 2],
    /// Zeros below and to the right of the image.
    pub pads_after: [usize; 2],
    /// Elements between the pixels of the output, which are left as they are. They rule out a residual.
    pub gap: usize,
    /// How the work is cut.
    pub blocks: Blocks,
}

impl Convolution {
    /// The size of an output image; 0 where the filter is larger than the padded input.
    pub fn output_size(&self, filter: &Filter) -> [usize; 2] {
        [0, 1].map(|axis| {
            let padded = self.pads_before[axis] + self.size[axis] + self.pads_after[axis];
            padded
                .checked_sub(filter.extent(axis))
                .map_or(0, |rest| rest / filter.strides[axis] + 1)
        })
    }
}

/// Every size of one convolution.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub filter: Filter,
    pub input: Convolution,
    pub output: [usize; 2],
}

impl Geometry {
    pub fn new(filter: &Filter, input: &Convolution) -> Self {
        Self { filter: *filter, input: *input, output: input.output_size(filter) }
    }

    /// Panics unless the epilogue and an input and an output of these lengths fit.
    pub fn check(&self, input: usize, epilogue: Epilogue, out: usize) {
        self.check_input(input);
        self.check_output(epilogue, out);
    }

    pub fn check_output(&self, epilogue: Epilogue, len: usize) {
        epilogue.check_with_gaps(len, [self.pixels(), self.filter.out_channels], self.input.gap);
    }

    /// Those of one group.
    pub fn windows(&self) -> Windows {
        let Self { filter, input, output } = self;
        let axes = [0, 1].map(|axis| PoolingAxis {
            input: input.size[axis],
            output: output[axis],
            kernel: filter.kernel[axis],
            stride: filter.strides[axis],
            dilation: filter.dilations[axis],
            padding: [input.pads_before[axis], input.pads_after[axis]],
        });
        Windows {
            images: input.batch,
            axes,
            channels: filter.group_inputs(),
            pixel_stride: filter.in_channels,
        }
    }

    /// From one pixel of the output to the next.
    #[inline]
    pub fn output_stride(&self) -> usize {
        self.filter.out_channels + self.input.gap
    }

    pub fn check_input(&self, input: usize) {
        let len = self.batch_pixels(self.input.size).saturating_mul(self.filter.in_channels);
        assert_eq!(input, len, "length of the input");
    }

    /// Whether each patch is one pixel of the input, in its own place.
    pub fn is_pointwise(&self) -> bool {
        (self.filter.kernel, self.filter.strides) == ([1, 1], [1, 1])
            && (self.input.pads_before, self.input.pads_after) == ([0, 0], [0, 0])
    }

    fn batch_pixels(&self, [height, width]: [usize; 2]) -> usize {
        self.input.batch.saturating_mul(height).saturating_mul(width)
    }

    /// Output pixels in the whole batch.
    pub fn pixels(&self) -> usize {
        self.batch_pixels(self.output)
    }

    /// The input coordinate of a coordinate in the padded image, or `None` in the padding.
    #[inline]
    pub fn unpadded(&self, axis: usize, padded: usize) -> Option<usize> {
        let at = padded.wrapping_sub(self.input.pads_before[axis]);
        (at < self.input.size[axis]).then_some(at)
    }

    /// The input lines from the first to the last that some output `lines` read.
    pub fn lines_under(&self, lines: Range<usize>) -> Range<usize> {
        let inside = |padded: usize| {
            padded.saturating_sub(self.input.pads_before[0]).min(self.input.size[0])
        };
        let stride = self.filter.strides[0];
        inside(lines.start * stride)..inside((lines.end - 1) * stride + self.filter.extent(0))
    }

    /// The index of the first channel of an input pixel.
    #[inline]
    pub fn input_index(&self, image: usize, y: usize, x: usize) -> usize {
        ((image * self.input.size[0] + y) * self.input.size[1] + x) * self.filter.in_channels
    }

    /// The index of the first channel of an output pixel.
    #[inline]
    pub fn output_index(&self, image: usize, y: usize, x: usize) -> usize {
        ((image * self.output[0] + y) * self.output[1] + x) * self.output_stride()
    }
}
