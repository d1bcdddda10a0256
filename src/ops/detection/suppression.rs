//! Non-maximum suppression.

use std::iter;

use serde::{Deserialize, Serialize};

use super::boxes::{Candidate, Rectangle, four_at, ranked, suppress};
use crate::error::Result;
use crate::graph::onnx::OnnxWriter;
use crate::graph::primitive::Cast;
use crate::graph::stored::Stored;
use crate::graph::{Dim, Fact, Op, Opaque, Primitive, Sizing, Value, ValueType, operands};
use crate::ops::Builder;
use crate::tensor::shape::for_each_index;
use crate::tensor::{DType, Tensor};

impl Builder {
    /// For each image and class, the best boxes that overlap no better one, as int64 rows of
    /// (image, class, box).
    ///
    /// The boxes are [batch, n, 4], each two corners or else a centre and sides, and the scores are
    /// [batch, classes, n]. `limits` are the most boxes for a class (0 if absent), the greatest
    /// overlap that is allowed (0 if absent) and the score that a box must exceed.
    pub fn non_max_suppression(
        &mut self,
        [boxes, scores]: [Value; 2],
        limits: [Option<Value>; 3],
        centred: bool,
    ) -> Result<Value> {
        let mut inputs = vec![boxes, scores];
        for (limit, absent) in limits.into_iter().zip([0.0, 0.0, f32::NAN]) {
            let limit = limit.filter(|&limit| self[limit].element_count() != Dim::int(0));
            inputs.push(limit.map_or_else(|| self.scalar(DType::F32, absent), Ok)?);
        }
        self.apply(NonMaxSuppression { centred }, &inputs)
    }
}

/// `(boxes, scores, most, overlap, floor)`. A floor of NaN lets every score pass.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NonMaxSuppression {
    /// Whether a box is a centre and sides, and not two corners.
    pub centred: bool,
}

impl Primitive for NonMaxSuppression {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [boxes, scores, limits @ ..]: [_; 5] = operands(inputs)?;
        inputs.iter().try_for_each(|input| input.expect_number())?;
        scores.expect_rank(3, "the scores")?;
        boxes.expect_dims(&[scores.dims[0], scores.dims[2], Dim::int(4)], "the boxes")?;
        limits.iter().try_for_each(|limit| limit.expect_single("each limit"))?;
        Ok(vec![ValueType::new(DType::I64, [Dim::UNKNOWN, Dim::int(3)])])
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        let [boxes, scores, most, overlap, floor] = operands(inputs)?;
        let most = most.get(0).to_i64().max(0) as usize;
        let [overlap, floor] = [overlap, floor].map(|limit| limit.get(0).float() as f32);
        let shape = if self.centred { Rectangle::around } else { Rectangle::between };
        let (count, mut rows) = (scores.shape()[2], Vec::new());
        let converted = Op::from(Cast { to: DType::F32 });
        let scores = &if scores.dtype() == DType::F32 {
            scores.clone()
        } else {
            converted.evaluate(&[scores])?.remove(0)
        };
        let singles: &[f32] = bytemuck::cast_slice(scores.bytes());
        let lists = if scores.is_empty() { &[0] } else { &scores.shape()[..2] };
        for_each_index(lists, |list| {
            let (image, class) = (list[0], list[1]);
            let first = (image * lists[1] + class) * count;
            let scored = singles[first..first + count].iter().copied().enumerate();
            let passing = scored.filter(|&(_, score)| floor.is_nan() || score > floor);
            let best = ranked(passing.map(|(index, score)| Candidate {
                index,
                score,
                bounds: shape(four_at(boxes, (image * count + index) * 4)),
            }))?;
            let chosen = suppress(best, most, iter::repeat(overlap))?;
            rows.try_reserve(3 * chosen.len())?;
            rows.extend(chosen.iter().flat_map(|chosen| [image, class, chosen.index]));
            Ok(())
        })?;
        Ok(vec![Tensor::from_scalars(DType::I64, &[rows.len() / 3, 3], rows)?])
    }

    fn sizing(&self) -> Sizing {
        Sizing::Data
    }
}

impl Stored for NonMaxSuppression {
    const TAG: &str = "non_max_suppression";
}

impl Opaque for NonMaxSuppression {
    fn name(&self) -> &'static str {
        "NonMaxSuppression"
    }

    fn export(&self, w: &mut dyn OnnxWriter, x: &[String], facts: &[&Fact]) -> Result<Vec<String>> {
        let dtypes = [DType::F32, DType::F32, DType::I64, DType::F32, DType::F32];
        let mut inputs: Vec<String> = x.iter().zip(dtypes).map(|(x, to)| w.cast(x, to)).collect();
        // A floor of NaN stands for none.
        if facts[4].to_tensor()?.is_some_and(|floor| floor.get(0).is_nan()) {
            inputs.pop();
        }
        Ok(w.node("NonMaxSuppression", &inputs, &[("center_point_box", self.centred.into())], 1))
    }
}
