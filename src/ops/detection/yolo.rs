//! The last step of YOLOv3: from its three heads to the boxes of each class.

use std::{array, iter};

use serde::{Deserialize, Serialize};

use super::boxes::{Candidate, Rectangle, ranked, suppress};
use crate::error::{Result, ensure, error};
use crate::graph::primitive::Unary;
use crate::graph::stored::Stored;
use crate::graph::{Dim, Fact, Opaque, Primitive, Value, ValueType, Values, operands};
use crate::ops::Builder;
use crate::tensor::shape::for_each_index;
use crate::tensor::{DType, Tensor, try_with_capacity};

/// The height and width of the three anchors of each head, from the coarsest, in pixels.
const ANCHORS: [[[f32; 2]; 3]; 3] = [
    [[90.0, 116.0], [198.0, 156.0], [326.0, 373.0]],
    [[61.0, 30.0], [45.0, 62.0], [119.0, 59.0]],
    [[13.0, 10.0], [30.0, 16.0], [23.0, 33.0]],
];
/// The pixels along one cell of the coarsest head.
const CELL: f32 = 32.0;
/// The channels of an anchor before its classes: x, y, width, height and confidence.
const FIELDS: usize = 5;
const LEAST_SCORE: f32 = 0.3;
const OVERLAP: f32 = 0.45;
const MOST_BOXES: usize = 63;

impl Builder {
    /// From the width and height of the original image and three heads of [1, 3 · (5 + classes),
    /// side, side]: for each class, rows of (top, left, bottom, right, score), and their number.
    pub fn yolo_boxes(&mut self, operands: [Value; 5]) -> Result<Values> {
        self.apply_many(YoloBoxes, &operands)
    }
}

/// `(width, height, heads..)`: the boxes of each class, and their numbers.
#[derive(Debug, Serialize, Deserialize)]
pub struct YoloBoxes;

/// One anchor of one cell.
struct Prediction<'a> {
    head: &'a Tensor,
    first_channel: usize,
    cell: [usize; 2],
    anchor: [f32; 2],
}

impl Prediction<'_> {
    fn field(&self, field: usize) -> f64 {
        self.head.at(&[0, self.first_channel + field, self.cell[0], self.cell[1]]).float()
    }

    fn probability(&self, field: usize) -> f32 {
        Unary::Sigmoid.of_float(self.field(field)) as f32
    }

    /// The box in an `image` of that height and width, which was scaled to fit a square of `side`
    /// pixels and centred in it.
    fn bounds(&self, image: [f32; 2], side: f32) -> Rectangle {
        let scale = side / image[0].max(image[1]);
        Rectangle::around(array::from_fn(|at| {
            let axis = at % 2;
            let fitted = (image[axis] * scale).round();
            let in_square = if at < 2 {
                let cells = self.cell[axis] as f32 + self.probability(1 - axis);
                cells / self.head.shape()[2] as f32 * side - (side - fitted) / 2.0
            } else {
                self.field(3 - axis).exp() as f32 * self.anchor[axis]
            };
            in_square / fitted * image[axis]
        }))
    }
}

/// The predictions that are confident enough for some class to pass.
fn confident<'a>(heads: &[&'a Tensor]) -> Result<Vec<Prediction<'a>>> {
    let mut found = Vec::new();
    for (&head, anchors) in heads.iter().zip(ANCHORS) {
        let (stride, side) = (head.shape()[1] / anchors.len(), head.shape()[2]);
        for_each_index(&[side, side, anchors.len()], |at| {
            let prediction = Prediction {
                head,
                first_channel: at[2] * stride,
                cell: [at[0], at[1]],
                anchor: anchors[at[2]],
            };
            if prediction.probability(FIELDS - 1) >= LEAST_SCORE {
                found.try_reserve(1)?;
                found.push(prediction);
            }
            Ok(())
        })?;
    }
    Ok(found)
}

impl Primitive for YoloBoxes {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [width, height, heads @ ..]: [_; 5] = operands(inputs)?;
        for size in [width, height] {
            size.expect_number()?;
            size.expect_single("each size of the image")?;
        }
        for head in heads {
            head.expect_float()?;
            head.expect_rank(4, "each head")?;
            head.expect_dims(
                &[Dim::ONE, heads[0].dims[1], head.dims[2], head.dims[2]],
                "each head",
            )?;
        }
        let channels = heads[0].dims[1].known();
        let channels =
            channels.ok_or_else(|| error!(Unresolved, "the heads need fixed channels"))?;
        let sane = channels % 3 == 0 && channels / 3 > FIELDS;
        ensure!(sane, "a head needs 3 * (5 + classes) channels, found {channels}");
        let classes = channels / 3 - FIELDS;
        Ok(vec![
            ValueType::fixed(heads[0].dtype, &[classes, MOST_BOXES, 5]),
            ValueType::fixed(DType::U32, &[classes]),
        ])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let image = [inputs[1], inputs[0]].map(|size| size.get(0).float() as f32);
        ensure!(image.iter().all(|&size| size > 0.0), "the image cannot be {image:?} pixels");
        let (predictions, side) = (confident(&inputs[2..])?, CELL * inputs[2].shape()[2] as f32);
        let shape = results[0].shape()?;
        let mut classes = try_with_capacity(shape[0])?;
        for class in 0..shape[0] {
            let best = ranked(predictions.iter().enumerate().filter_map(|(index, one)| {
                let score = one.probability(FIELDS - 1) * one.probability(FIELDS + class);
                (score >= LEAST_SCORE).then(|| Candidate {
                    index,
                    score,
                    bounds: one.bounds(image, side),
                })
            }))?;
            classes.push(suppress(best, MOST_BOXES, iter::repeat(OVERLAP))?);
        }
        let row = |&Candidate { score, bounds: Rectangle { low, high }, .. }: &Candidate| {
            [low[0], low[1], high[0], high[1], score]
        };
        let rows = Tensor::from_fn(results[0].dtype, &shape, |at| {
            Ok(classes[at[0]].get(at[1]).map_or(0.0, |found| row(found)[at[2]]).into())
        })?;
        Ok(vec![rows, Tensor::from_scalars(DType::U32, &shape[..1], classes.iter().map(Vec::len))?])
    }
}

impl Stored for YoloBoxes {
    const TAG: &str = "yolo_boxes";
}

impl Opaque for YoloBoxes {
    fn name(&self) -> &'static str {
        "YoloBoxes"
    }
}
