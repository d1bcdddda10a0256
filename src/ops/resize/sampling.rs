//! Where each position of a resized axis falls in the source, and how its neighbours are weighed.

use serde::{Deserialize, Serialize};

use crate::graph::stored::{float, named_field};

named_field!(rounding);

/// How a position between two elements picks one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rounding {
    /// The nearer, or the lower of a tie.
    HalfDown,
    /// The nearer, or the higher of a tie.
    HalfUp,
    /// The lower.
    Floor,
    /// The higher.
    Ceil,
}

impl Rounding {
    /// A position within `slack` of the middle is a tie.
    fn apply(self, position: f64, slack: f64) -> f64 {
        match self {
            Self::HalfDown => (position - 0.5 - slack).ceil(),
            Self::HalfUp => (position + 0.5 + slack).floor(),
            Self::Floor => position.floor(),
            Self::Ceil => position.ceil(),
        }
    }
}

/// How the elements around a position are combined.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Interpolation {
    /// One of them is copied.
    #[serde(with = "rounding")]
    Nearest(Rounding),
    /// By a straight line through two.
    Linear,
    /// By cubic convolution of four.
    Cubic {
        /// The slope of the filter at distance 1, usually -0.75.
        #[serde(with = "float")]
        a: f32,
    },
}

impl Interpolation {
    /// The distance from which the weights are zero.
    pub(super) fn radius(self) -> f64 {
        if matches!(self, Self::Cubic { .. }) { 2.0 } else { 1.0 }
    }

    pub(super) fn weight(self, distance: f64) -> f64 {
        let x = distance.abs();
        match self {
            _ if x >= self.radius() => 0.0,
            Self::Cubic { a } if x <= 1.0 => {
                ((f64::from(a) + 2.0) * x - (f64::from(a) + 3.0)) * x * x + 1.0
            }
            Self::Cubic { a } => f64::from(a) * (((x - 5.0) * x + 8.0) * x - 4.0),
            _ => 1.0 - x,
        }
    }
}

/// How a position in the result maps to one in the source. These are the modes of ONNX.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Coordinates {
    /// x / scale.
    Asymmetric,
    /// (x + ½) / scale − ½.
    HalfPixel,
    /// As `HalfPixel`, but centred when the scaled size is not whole.
    HalfPixelSymmetric,
    /// As `HalfPixel`, but 0 for a result of one element.
    PytorchHalfPixel,
    /// (x + ½) / scale.
    TfHalfPixel,
    /// The first and the last elements stay in place.
    AlignCorners,
    /// The first and the last elements come from the ends of a region.
    Crop {
        /// The start along each resized axis, then the end along each, as fractions of the size.
        #[serde(with = "float")]
        region: Vec<f64>,
        /// The result at positions outside the source.
        #[serde(with = "float")]
        fill: f32,
    },
}

/// The change of one axis.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch {
    pub axis: usize,
    pub input: usize,
    pub output: usize,
    /// The scale as a fraction, so that a position which is a tie in theory is one in practice.
    pub ratio: [f64; 2],
    /// Whether the scale was given, and does not follow from the sizes.
    pub by_scale: bool,
    pub region: [f64; 2],
}

/// The simple fraction that `scale` was rounded from, such as 1/3 or 6/5: the first convergent of
/// its continued fraction that rounds to it.
pub(super) fn fraction(scale: f32) -> [f64; 2] {
    let (mut rest, mut before, mut ratio) = (f64::from(scale), [0.0, 1.0], [1.0, 0.0]);
    while (ratio[0] / ratio[1]) as f32 != scale {
        (before, ratio) = (ratio, [0, 1].map(|part| rest.floor() * ratio[part] + before[part]));
        rest = rest.fract().recip();
    }
    ratio
}

impl Stretch {
    pub fn scale(&self) -> f64 {
        self.ratio[0] / self.ratio[1]
    }

    /// The position of the last element of the source.
    pub fn last(&self) -> f64 {
        self.input as f64 - 1.0
    }

    /// The element of the source that the one at `position` is a copy of.
    ///
    /// Where a position falls just on the border between two elements, the last bit of the
    /// arithmetic picks one. So this rounds as the programs do that models were made with.
    pub fn nearest(&self, coordinates: &Coordinates, rounding: Rounding, position: usize) -> f64 {
        /// How far from the middle ONNX Runtime still sees a tie.
        const SLACK: f64 = 1e-6;
        let (scale, step) = (self.scale() as f32, (self.ratio[1] / self.ratio[0]) as f32);
        let exact = rounding.apply(self.source(coordinates, position), 0.0);
        let element = match (coordinates, rounding) {
            _ if scale.fract() == 0.0 => exact,
            // The one mode of PyTorch, and the first of TensorFlow. Both multiply in float32.
            (Coordinates::Asymmetric, Rounding::Floor) => (position as f32 * step).floor().into(),
            (Coordinates::HalfPixelSymmetric | Coordinates::Crop { .. }, _) => exact,
            _ if self.by_scale => {
                let source = self.locate(coordinates, position, |x| (x as f32 / scale).into());
                rounding.apply(source, SLACK)
            }
            _ => exact,
        };
        element.clamp(0.0, self.last())
    }

    /// Where in the source the element at `position` comes from.
    pub fn source(&self, coordinates: &Coordinates, position: usize) -> f64 {
        self.locate(coordinates, position, |x| x * self.ratio[1] / self.ratio[0])
    }

    /// The same, with `unscale` dividing by the scale.
    fn locate(
        &self,
        coordinates: &Coordinates,
        position: usize,
        unscale: impl Fn(f64) -> f64,
    ) -> f64 {
        let (x, steps) = (position as f64, self.output as f64 - 1.0);
        match coordinates {
            Coordinates::AlignCorners | Coordinates::PytorchHalfPixel if self.output == 1 => 0.0,
            Coordinates::AlignCorners => x * self.last() / steps,
            Coordinates::Crop { .. } if self.output == 1 => self.in_region(0.5),
            Coordinates::Crop { .. } => self.in_region(x / steps),
            Coordinates::Asymmetric => unscale(x),
            Coordinates::TfHalfPixel => unscale(x + 0.5),
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => unscale(x + 0.5) - 0.5,
            Coordinates::HalfPixelSymmetric => self.last() / 2.0 + unscale(x - steps / 2.0),
        }
    }

    /// The position at a `share` of the way through the region. Its bounds were rounded to float32,
    /// so what misses an element or a tie by no more than that hits it.
    fn in_region(&self, share: f64) -> f64 {
        let [start, end] = self.region.map(|fraction| fraction * self.last());
        let position = start + share * (end - start);
        let error = start.abs().max(end.abs()) * f64::from(f32::EPSILON) / 2.0;
        let border = (2.0 * position).round() / 2.0;
        if (position - border).abs() <= error { border } else { position }
    }
}
