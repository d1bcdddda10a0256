//! The last layer of a single-shot detector, as Caffe's DetectionOutput defines it.

use std::{array, iter};

use serde::{Deserialize, Serialize};

use super::boxes::{Candidate, Rectangle, four_at, ranked, suppress};
use crate::error::{Result, ensure, error};
use crate::graph::stored::{Stored, float};
use crate::graph::{Dim, Fact, Opaque, Primitive, Value, ValueType, Values, operands};
use crate::ops::Builder;
use crate::tensor::{Tensor, try_collect, try_with_capacity};

/// How four offsets, each times its variance, turn a prior into a box.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BoxCoding {
    /// They are added to the corners.
    Corners,
    /// Two move the centre, in units of the sides, and two are logarithms of factors on the sides.
    CentreAndSize,
    /// They are added to the corners, in units of the sides.
    ScaledCorners,
}

impl BoxCoding {
    fn decode(self, prior: [f32; 4], offsets: [f32; 4]) -> Rectangle {
        let side = |at: usize| prior[at % 2 + 2] - prior[at % 2];
        let [left, top, right, bottom] = match self {
            Self::Corners => array::from_fn(|at| prior[at] + offsets[at]),
            Self::ScaledCorners => array::from_fn(|at| prior[at] + offsets[at] * side(at)),
            Self::CentreAndSize => {
                return Rectangle::around(array::from_fn(|at| match at {
                    0 | 1 => (prior[at] + prior[at + 2]) / 2.0 + offsets[at] * side(at),
                    _ => offsets[at].exp() * side(at),
                }));
            }
        };
        Rectangle { low: [left, top], high: [right, bottom] }
    }
}

/// `(offsets, scores, priors)`: decodes boxes, and suppresses overlapping ones in each class.
///
/// For each image and prior there are four offsets, or four for each class, and a score for each
/// class. The priors are all their corners, then all their variances. The results are the number of
/// detections in each image, and [1, 1, batch · room, 7] with rows of (image, class, score, left,
/// top, right, bottom), by image, class and score. The rows left over have the image -1.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DetectionOutput {
    /// The number of classes.
    pub classes: usize,
    /// The class that is never reported.
    pub background: Option<usize>,
    /// Whether all classes share their offsets.
    pub shared_boxes: bool,
    /// What the offsets mean.
    pub coding: BoxCoding,
    /// The score that a box must exceed.
    #[serde(with = "float")]
    pub least_score: f32,
    /// How many boxes of a class enter the suppression.
    pub most_candidates: Option<usize>,
    /// The greatest overlap that is allowed.
    #[serde(with = "float")]
    pub overlap: f32,
    /// If below 1, the factor by which each kept box lowers an overlap that is above one half.
    #[serde(with = "float")]
    pub eta: f32,
    /// How many detections an image may have.
    pub most_kept: Option<usize>,
}

impl Builder {
    /// See [`DetectionOutput`].
    pub fn detection_output(
        &mut self,
        how: DetectionOutput,
        operands: [Value; 3],
    ) -> Result<Values> {
        self.apply_many(how, &operands)
    }
}

impl DetectionOutput {
    /// The number of boxes for each prior.
    fn boxes(&self) -> usize {
        if self.shared_boxes { 1 } else { self.classes }
    }

    /// The detections of one class in one image, best first.
    fn detect(&self, inputs: &[&Tensor], image: usize, class: usize) -> Result<Vec<Candidate>> {
        let [offsets, scores, priors] = operands(inputs)?;
        let count = priors.len() / 8;
        let candidate = |index: usize| {
            let prior = image * count + index;
            let score = scores.get(prior * self.classes + class).float() as f32;
            (score > self.least_score).then(|| {
                let offsets = four_at(offsets, 4 * (prior * self.boxes() + class % self.boxes()));
                let variances = four_at(priors, 4 * (count + index));
                let scaled = array::from_fn(|at| offsets[at] * variances[at]);
                Candidate {
                    index,
                    score,
                    bounds: self.coding.decode(four_at(priors, 4 * index), scaled),
                }
            })
        };
        let best = ranked((0..count).filter_map(candidate))?;
        let best = best.take(self.most_candidates.unwrap_or(count));
        let lower = |&overlap: &f32| {
            Some(if self.eta < 1.0 && overlap > 0.5 { overlap * self.eta } else { overlap })
        };
        suppress(best, count, iter::successors(Some(self.overlap), lower))
    }

    /// The rows of the result for one image.
    fn rows(&self, inputs: &[&Tensor], image: usize) -> Result<Vec<[f32; 7]>> {
        let mut rows = Vec::new();
        for class in (0..self.classes).filter(|&class| Some(class) != self.background) {
            let found = self.detect(inputs, image, class)?;
            rows.try_reserve(found.len())?;
            rows.extend(found.into_iter().map(
                |Candidate { score, bounds: Rectangle { low, high }, .. }| {
                    [image as f32, class as f32, score, low[0], low[1], high[0], high[1]]
                },
            ));
        }
        // Stable sorts would allocate, and could not fail.
        let mut best = try_collect((0..rows.len()).map(Ok))?;
        best.sort_unstable_by(|&a, &b| rows[b][2].total_cmp(&rows[a][2]).then(a.cmp(&b)));
        best.truncate(self.most_kept.unwrap_or(usize::MAX));
        best.sort_unstable();
        try_collect(best.into_iter().map(|row| Ok(rows[row])))
    }
}

impl Primitive for DetectionOutput {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [offsets, scores, priors] = operands(inputs)?;
        inputs.iter().try_for_each(|input| input.expect_float())?;
        ensure!(self.classes > 0, "the number of classes must be positive");
        offsets.expect_axis(0)?;
        let size = priors.element_count().known();
        let size = size.ok_or_else(|| error!(Unresolved, "the priors need a fixed shape"))?;
        ensure!(
            size > 0 && size % 8 == 0,
            "expected 8 numbers for each prior, found {size} in all"
        );
        let (batch, count) = (offsets.dims[0], size / 8);
        for (operand, each, what) in
            [(offsets, 4 * self.boxes(), "offsets"), (scores, self.classes, "scores")]
        {
            let (expected, found) = (batch * count.into() * each.into(), operand.element_count());
            ensure!(expected.may_equal(found), "expected {expected} {what}, found {found}");
        }
        let each = self.most_candidates.map_or(count, |most| most.min(count));
        let room = self.most_kept.map_or(Dim::from(each) * self.classes.into(), Dim::from);
        let rows = [Dim::ONE, Dim::ONE, batch * room, Dim::int(7)];
        Ok(vec![ValueType::new(offsets.dtype, [batch]), ValueType::new(offsets.dtype, rows)])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let (dtype, batch) = (results[0].dtype, inputs[0].shape()[0]);
        let mut images = try_with_capacity(batch)?;
        for image in 0..batch {
            images.push(self.rows(inputs, image)?);
        }
        let unused = iter::repeat(&[-1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
        let elements = images.iter().flatten().chain(unused).flatten().copied();
        Ok(vec![
            Tensor::from_scalars(dtype, &[batch], images.iter().map(Vec::len))?,
            Tensor::from_scalars(dtype, &results[1].shape()?, elements)?,
        ])
    }
}

impl Stored for DetectionOutput {
    const TAG: &str = "detection_output";
}

impl Opaque for DetectionOutput {
    fn name(&self) -> &'static str {
        "DetectionOutput"
    }
}
