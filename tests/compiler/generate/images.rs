//! Layers on images.

use odla_rs::error::Result;
use odla_rs::graph::Value;
use odla_rs::graph::primitive::*;
use odla_rs::ops::Layout;
use odla_rs::tensor::Shape;

use super::{Generator, WIDTHS};

/// A value, seen as a batch of images.
struct Image {
    layout: Layout,
    channels: usize,
    /// The least size along each spatial axis.
    pixels: Shape,
}

impl Generator {
    fn image(&mut self, x: Value) -> Image {
        let layout =
            self.dice.pick(&[Layout::ChannelsFirst, Layout::ChannelsFirst, Layout::ChannelsLast]);
        self.image_in(layout, x)
    }

    fn image_in(&mut self, layout: Layout, x: Value) -> Image {
        let mut pixels = Shape::from(&self.least(x)[1..]);
        let channels =
            pixels.remove(if layout == Layout::ChannelsFirst { 0 } else { pixels.len() - 1 });
        Image { layout, channels, pixels }
    }

    /// A window that is padded enough to fit.
    fn window(&mut self, pixels: &[usize], taps: &[usize]) -> Window {
        let rank = pixels.len();
        let (strides, dilations) =
            (self.list(rank, &[1, 1, 1, 2]), self.list(rank, &[1, 1, 1, 1, 2]));
        let (front, mut back) = (self.list(rank, &[0, 1, 1]), self.list(rank, &[0, 1, 1]));
        for axis in 0..rank {
            let extent = (taps[axis] - 1) * dilations[axis] + 1;
            back[axis] = back[axis].max(extent.saturating_sub(front[axis] + pixels[axis]));
        }
        let padding = match self.dice.below(4) {
            0 => Padding::Same { extra_in_front: self.dice.flip() },
            _ => Padding::Explicit { front, back },
        };
        Window { strides, dilations, padding, ceil: false }
    }

    /// Applies `conv` with a filter of these `taps`, and perhaps a bias.
    fn convolve(
        &mut self,
        x: Value,
        image: &Image,
        conv: Conv,
        outputs: usize,
        taps: &[usize],
    ) -> Result<Value> {
        let shape = [&[outputs, image.channels / conv.groups], taps].concat();
        let (weights, bias) =
            (self.named_weights("filter", &shape, 0.3)?, self.weights(&[outputs], 1.0)?);
        self.b.conv(conv, image.layout, [x, weights], self.dice.flip().then_some(bias))
    }

    pub(super) fn conv(&mut self, x: Value) -> Result<Value> {
        let image = self.image(x);
        let groups = self.dice.pick(&[1, 1, 2 - image.channels % 2, image.channels]);
        let outputs =
            groups * if groups > 2 { 1 + self.dice.below(2) } else { self.dice.pick(&WIDTHS) };
        let taps = self.list(image.pixels.len(), &[1, 2, 3, 3]);
        let conv = Conv { window: self.window(&image.pixels, &taps), groups };
        self.convolve(x, &image, conv, outputs, &taps)
    }

    /// Enough channels for Winograd's algorithm, a filter that suits it, and few channels again.
    pub(super) fn wide_convs(&mut self, mut x: Value) -> Result<Value> {
        let layout = self.image(x).layout;
        for (outputs, taps) in [(16, 1), (13, 3), (2, 1)] {
            let padding = Padding::Same { extra_in_front: false };
            let conv = Conv { window: Window { padding, ..Window::dense(2) }, groups: 1 };
            let image = self.image_in(layout, x);
            x = self.convolve(x, &image, conv, outputs, &[taps; 2])?;
        }
        Ok(x)
    }

    /// A small convolution, perhaps an activation, and a depthwise convolution.
    pub(super) fn expanded_conv(&mut self, x: Value) -> Result<Value> {
        let (image, groups) = (self.image(x), self.dice.pick(&WIDTHS));
        let rank = image.pixels.len();
        let taps = self.list(rank, &[1, 1, 1, 2]);
        let is_dense =
            self.dice.below(4) > 0 && taps.iter().zip(&image.pixels).all(|(a, b)| a <= b);
        let window = if is_dense { Window::dense(rank) } else { self.window(&image.pixels, &taps) };
        let wide = self.convolve(x, &image, Conv { window, groups: 1 }, groups, &taps)?;
        let wide = if self.dice.flip() { self.unary(wide)? } else { wide };
        let (image, taps) = (self.image_in(image.layout, wide), self.list(rank, &[2, 3, 3]));
        let conv = Conv { window: self.window(&image.pixels, &taps), groups };
        self.convolve(wide, &image, conv, groups, &taps)
    }

    pub(super) fn conv_transpose(&mut self, x: Value) -> Result<Value> {
        let Image { layout, channels, pixels } = self.image(x);
        let (rank, groups) = (pixels.len(), self.dice.pick(&[1, 1, 2 - channels % 2]));
        let (strides, dilations) = (self.list(rank, &[1, 2, 2, 3]), self.list(rank, &[1, 1, 1, 2]));
        let taps = self.list(rank, &[1, 2, 3, 4]);
        let shape = [&[channels, 1 + self.dice.below(3)], &taps[..]].concat();
        let weights = self.named_weights("filter", &shape, 0.3)?;
        let crop = |axis: usize| {
            let size = (pixels[axis] - 1) * strides[axis] + (taps[axis] - 1) * dilations[axis] + 1;
            let [front, back] = [(); 2].map(|()| self.dice.pick(&[-1, 0, 0, 1, 2]));
            [front, back.min(size as i32 - front)]
        };
        let crops = (0..rank).map(crop).collect();
        self.b.conv(ConvTranspose { strides, dilations, crops, groups }, layout, [x, weights], None)
    }

    pub(super) fn pool(&mut self, x: Value) -> Result<Value> {
        let Image { layout, pixels, .. } = self.image(x);
        let average = Pooling::Average { count_padding: self.dice.flip() };
        let (kind, taps) =
            (self.dice.pick(&[Pooling::Max, average]), self.list(pixels.len(), &[2, 3]));
        let window = Window { ceil: self.dice.flip(), ..self.window(&pixels, &taps) };
        self.b.pool(Pool { kind, taps, window }, layout, x)
    }

    pub(super) fn batch_norm(&mut self, x: Value) -> Result<Value> {
        let Image { layout, channels, .. } = self.image(x);
        let [mean, variance, scale, offset] = [(); 4].map(|()| self.weights(&[channels], 1.0));
        self.b.batch_norm(x, layout, [mean?, variance?, scale?, offset?], 1.5)
    }
}
