//! How each primitive is described. Every name here is part of the format for good.

use std::any::Any;
use std::sync::Arc;

use super::{Json, Restorer, Saver, Stored, record, variants};
use crate::backend::external::Custom;
use crate::backend::external::tvm::TvmCall;
use crate::error::{Result, error};
use crate::formats::onnx::Remainder;
use crate::graph::primitive::*;
use crate::graph::{Op, Primitive};
use crate::ops::*;

/// One of the types that a `T` can be.
struct Kind<T> {
    name: &'static str,
    /// The value, if it is of this type.
    select: fn(&dyn Any) -> Option<&dyn Stored>,
    restore: fn(&Json, &mut Restorer) -> Result<T>,
}

const PRIMITIVES: &[Kind<Op>] = &[
    listed::<ArgReduce>("arg_reduce"),
    other::<AtMaxima>("at_maxima"),
    listed::<Attention>("attention"),
    listed::<Binary>("binary"),
    other::<BitCast>("bit_cast"),
    listed::<Broadcast>("broadcast"),
    listed::<Cast>("cast"),
    listed::<Concat>("concat"),
    listed::<Conv>("conv"),
    listed::<ConvTranspose>("conv_transpose"),
    other::<CountNgrams>("count_ngrams"),
    listed::<Cumulative>("cumulative"),
    other::<Custom>("custom"),
    listed::<Deferred>("deferred"),
    other::<DetectionOutput>("detection_output"),
    other::<Distinct>("distinct"),
    other::<Elimination>("elimination"),
    other::<Fourier>("fourier"),
    listed::<Gather>("gather"),
    listed::<GatherElements>("gather_elements"),
    listed::<GatherNd>("gather_nd"),
    listed::<If>("if"),
    listed::<IntegerMatMul>("integer_matmul"),
    listed::<Loop>("loop"),
    listed::<MatMul>("matmul"),
    other::<NonMaxSuppression>("non_max_suppression"),
    listed::<NonZero>("non_zero"),
    listed::<Normalize>("normalize"),
    listed::<Pad>("pad"),
    listed::<Pool>("pool"),
    other::<Random>("random"),
    listed::<Range>("range"),
    listed::<Recurrent>("recurrent"),
    listed::<Reduce>("reduce"),
    listed::<Reshape>("reshape"),
    other::<RoiAlign>("roi_align"),
    other::<RoiMaxPool>("roi_max_pool"),
    listed::<ScatterElements>("scatter_elements"),
    listed::<ScatterNd>("scatter_nd"),
    listed::<Select>("select"),
    listed::<Sizes>("sizes"),
    listed::<Slice>("slice"),
    listed::<Softmax>("softmax"),
    other::<Text>("text"),
    listed::<TopK>("top_k"),
    other::<Training>("training"),
    listed::<Transpose>("transpose"),
    other::<TvmCall>("tvm_call"),
    listed::<Unary>("unary"),
    other::<YoloBoxes>("yolo_boxes"),
];

const RECIPES: &[Kind<Arc<dyn Recipe>>] =
    &[recipe::<Backward>("backward"), recipe::<Late>("late"), recipe::<Remainder>("onnx")];

record! {
    ArgReduce { axis, greatest, last }
    AtMaxima { pool, spreads }
    Attention { scale, zero_masked_rows, zero_nan_rows = false }
    Backward { forward, wanted, given }
    BitCast { to }
    Broadcast {}
    Cast { to }
    Concat { axis }
    Conv { window, groups }
    ConvTranspose { strides, dilations, crops, groups }
    Cumulative { kind, axis, exclusive, reverse }
    Deferred { by_value, results, recipe, source }
    DetectionOutput {
        classes, background, shared_boxes, coding, least_score, most_candidates, overlap, eta,
        most_kept,
    }
    Distinct { sorted }
    Fourier { inverse }
    Gather { axis }
    GatherElements { axis }
    GatherNd { batch_rank }
    If { branches }
    IntegerMatMul {}
    Loop { body, carried }
    MatMul { transposed }
    Ngrams { lengths, max_skip, pool, starts, columns }
    NonMaxSuppression { centred }
    NonZero {}
    Normalize { first_axis, centred, epsilon }
    Pool { kind, taps, window }
    Range {}
    Recurrent { cell, reverse, activations, clip }
    Reduce { kind, axes }
    Reshape { zero_copies }
    Resize { interpolation, coordinates, antialias, exclude_outside }
    RoiAlign { bins, samples, scale, half_pixel, max }
    RoiMaxPool { bins, scale }
    ScatterElements { axis, combine }
    ScatterNd { combine }
    Select {}
    SizeProduct { factor, sizes }
    Sizes { products }
    Slice { axis }
    Softmax { axis, log }
    TopK { axis, greatest }
    Transpose { order }
    Window { strides, dilations, padding, ceil }
    YoloBoxes {}
}

variants! {
    Binary {
        Add, Sub, Mul, Div, Rem, Mod, Pow, Max, Min, PRelu, And, Or, Xor, ShiftLeft, ShiftRight,
        Equal, Less, LessOrEqual,
    }
    BoxCoding { Corners, CentreAndSize, ScaledCorners }
    Case { Keep, Lower, Upper }
    Cell { Plain, Gru { linear_before_reset }, Lstm { coupled } }
    Coordinates {
        Asymmetric, HalfPixel, HalfPixelSymmetric, PytorchHalfPixel, TfHalfPixel, AlignCorners,
        Crop { region, fill },
    }
    Distribution { Uniform { low, high }, Normal { mean, deviation } }
    Elimination { Determinant, Inverse }
    Interpolation { Nearest(rounding), Linear, Cubic { a } }
    Late {
        CumulativeSum { exclusive, reverse }, Resize { how, sizes }, ResizeBy { how, scales },
        Split { count }, TfIdf { lengths, max_skip, weighting }, Tile,
    }
    Pad { Constant, Edge, Reflect, Wrap }
    Padding { Explicit { front, back }, Same { extra_in_front } }
    Pooling { Max, Average { count_padding } }
    Reduction { Sum, Mean, Product, Max, Min }
    Rounding { HalfDown, HalfUp, Floor, Ceil }
    Text {
        Join, Match { regex }, Split { delimiter, limit },
        Normalize { stop_words, case_sensitive, case },
    }
    Training { Read(variable), Update, IsOn, Gradient }
    Unary {
        Abs, Neg, Sign, Floor, Ceil, Round, Exp, Log, Sqrt, Rsqrt, Reciprocal, Erf, Sin, Cos, Tan,
        Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Sigmoid, Softplus, Softsign, Gelu,
        GeluTanh, Silu, HardSwish, HardSigmoid { alpha, beta }, LeakyRelu { alpha }, Elu { alpha },
        Clamp { low, high }, Snap { step, low, high }, Not, IsNan,
    }
    Weighting { Tf, Idf, TfIdf }
}

impl Stored for CountNgrams {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        self.ngrams.save(to)
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        Self::new(&Ngrams::restore(json, from)?)
    }
}

/// Each load starts the series again, and starts a new one if there is no seed.
impl Stored for Random {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        let Self { distribution, dtype, seed, .. } = self;
        to.record(&[("distribution", distribution), ("dtype", dtype), ("seed", seed)])
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        Restorer::expect_fields(json, &["distribution", "dtype", "seed"])?;
        let (distribution, dtype) = (from.field(json, "distribution")?, from.field(json, "dtype")?);
        Ok(Self::new(distribution, dtype, from.field(json, "seed")?))
    }
}

/// A variable is stored with the elements that it has.
impl Stored for Arc<Variable> {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        to.record(&[("id", &self.id), ("trainable", &self.trainable), ("elements", &self.get())])
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        Restorer::expect_fields(json, &["id", "trainable", "elements"])?;
        let (id, trainable) = (from.field::<String>(json, "id")?, from.field(json, "trainable")?);
        Variable::new(&id, trainable, from.field(json, "elements")?)
    }
}

impl Stored for Pattern {
    fn save(&self, _: &mut Saver) -> Result<Json> {
        Ok(self.as_str().into())
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        Self::stored(&String::restore(json, from)?)
    }
}

impl Stored for Op {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        let primitive: &dyn Primitive = &**self;
        save_kind(PRIMITIVES, primitive, to).map_err(|error| error.within(format_args!("{self:?}")))
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        restore_kind(PRIMITIVES, json, from)
    }
}

impl Stored for Arc<dyn Recipe> {
    fn save(&self, to: &mut Saver) -> Result<Json> {
        save_kind(RECIPES, &**self, to)
    }

    fn restore(json: &Json, from: &mut Restorer) -> Result<Self> {
        restore_kind(RECIPES, json, from)
    }
}

fn save_kind<T>(kinds: &[Kind<T>], value: &dyn Any, to: &mut Saver) -> Result<Json> {
    let found = kinds.iter().find_map(|kind| Some((kind.name, (kind.select)(value)?)));
    let (name, value) = found.ok_or_else(|| error!(UnsupportedOp, "it has no stored form"))?;
    Ok(Saver::variant(name, value.save(to)?))
}

fn restore_kind<T>(kinds: &[Kind<T>], json: &Json, from: &mut Restorer) -> Result<T> {
    let (name, fields) = Restorer::variant(json)?;
    let kind = kinds.iter().find(|kind| kind.name == name);
    let kind =
        kind.ok_or_else(|| error!(UnsupportedOp, "{name:?} is not known to this release"))?;
    (kind.restore)(fields, from).map_err(|error| error.within(name))
}

fn select<S: Stored + Any>(value: &dyn Any) -> Option<&dyn Stored> {
    Some(value.downcast_ref::<S>()?)
}

const fn listed<S: Stored + Any + Into<Op>>(name: &'static str) -> Kind<Op> {
    Kind { name, select: select::<S>, restore: |json, from| Ok(S::restore(json, from)?.into()) }
}

const fn other<S: Stored + Primitive>(name: &'static str) -> Kind<Op> {
    Kind { name, select: select::<S>, restore: |json, from| S::restore(json, from).map(Op::other) }
}

const fn recipe<S: Stored + Recipe>(name: &'static str) -> Kind<Arc<dyn Recipe>> {
    Kind { name, select: select::<S>, restore: |json, from| Ok(Arc::new(S::restore(json, from)?)) }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use crate::tensor::{Buffer, Memory};

    use super::*;
    use crate::backend::external::Attribute;

    /// Whether `new` is `old`, but for fields that were added.
    fn extends(new: &Json, old: &Json) -> bool {
        match (new, old) {
            (Json::Object(_), Json::Object(old)) => old.iter().all(|(k, v)| extends(&new[k], v)),
            (Json::Array(new), Json::Array(old)) => {
                new.len() == old.len() && new.iter().zip(old).all(|(new, old)| extends(new, old))
            }
            _ => new == old,
        }
    }

    #[test]
    fn every_primitive_keeps_the_form_that_the_fixture_has() {
        let fixture = include_str!("../../../tests/fixtures/primitives.json");
        let fixture: Json = serde_json::from_str(fixture).unwrap();
        let weights: Memory = Arc::new(Buffer::<u8>::zeroed(8).unwrap());
        let (mut from, mut to) = (Restorer::new(&fixture, &weights), Saver::default());
        // These cannot be restored without their code, and have fixtures of their own.
        let mut names = BTreeSet::from(["custom", "tvm_call"]);
        for old in fixture["primitives"].as_array().unwrap() {
            let new = Op::restore(old, &mut from).unwrap().save(&mut to).unwrap();
            assert!(extends(&new, old), "{old} has become {new}");
            names.insert(Restorer::variant(old).unwrap().0);
        }
        let missing = PRIMITIVES.iter().map(|kind| kind.name).find(|name| !names.contains(name));
        assert_eq!(missing, None, "add it to tests/fixtures/primitives.json");
    }

    /// The kernels of the fixtures have only numbers for attributes.
    #[test]
    fn a_text_attribute_keeps_its_form() {
        let weights: Memory = Arc::new(Buffer::<u8>::zeroed(8).unwrap());
        let mut from = Restorer::new(&Json::Null, &weights);
        for old in [r#"{"Text": {"value": "same"}}"#, r#"{"Text": {"value": [255, 1]}}"#] {
            let old: Json = serde_json::from_str(old).unwrap();
            let attribute = Attribute::restore(&old, &mut from).unwrap();
            assert_eq!(attribute.save(&mut Saver::default()).unwrap(), old);
        }
    }
}
