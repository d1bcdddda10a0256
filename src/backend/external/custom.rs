//! A node of a custom operator, and its step.

use std::any::Any;
use std::sync::Arc;
use std::{fmt, ptr};

use odla_kernels::Exec;
use smallvec::SmallVec;

use super::attributes::Declaration;
use super::dlpack::{DataType, DlTensor};
use super::registry::Operator;
use super::{Attribute, AttributeKind, USUAL_OPERANDS};
use crate::backend::cpu::Kernel;
use crate::error::{Error, Result, ensure, error, invalid};
use crate::graph::onnx::{self, OnnxWriter, unsupported};
use crate::graph::stored::Stored;
use crate::graph::{Dim, Fact, Opaque, Primitive, Value, ValueType, Values};
use crate::ops::Builder;
use crate::tensor::{DType, Tensor, shape};

/// The room that a shape function has for the sizes of each output.
const MAX_RANK: usize = 32;
/// The ONNX domain of a kernel whose name has none.
const DOMAIN: &str = "custom";

/// A registered kernel, with the values of its attributes.
#[derive(Clone)]
pub struct Custom {
    operator: Arc<Operator>,
    attributes: Vec<Attribute>,
    /// What the shape function first said. Callers size their buffers by it, so it must hold.
    results: Vec<ValueType>,
}

impl Custom {
    /// Adds a node. It has `wanted` results, unless the kernel has a number of its own.
    pub fn add(
        builder: &mut Builder,
        operator: &Arc<Operator>,
        inputs: &[Value],
        attributes: &[(&str, Attribute)],
        wanted: usize,
    ) -> Result<Values> {
        let open = vec![ValueType::unranked(DType::F32); operator.output_count.unwrap_or(wanted)];
        let mut custom = Self::new(operator.clone(), attributes, open)?;
        for &input in inputs {
            builder.rank(input)?;
        }
        let types: Vec<_> = inputs.iter().map(|&input| &builder[input].ty).collect();
        custom.results = custom.shapes(&types)?.iter().map(ValueType::anonymous).collect();
        builder.apply_many(custom, inputs)
    }

    /// The primitive whose results are known to be of these types.
    pub fn new(
        operator: Arc<Operator>,
        attributes: &[(&str, Attribute)],
        results: Vec<ValueType>,
    ) -> Result<Self> {
        let checked = || {
            let found = results.len();
            let expected = operator.output_count.unwrap_or(found.max(1));
            ensure!(expected == found, "expected {expected} outputs, found {found}");
            Declaration::assign(&operator.attributes, attributes)
        };
        let attributes = checked().map_err(|error| blame(&operator, error))?;
        Ok(Self { operator, attributes, results })
    }

    /// The kernel.
    pub fn operator(&self) -> &Arc<Operator> {
        &self.operator
    }

    /// Each attribute, with its value.
    pub fn attributes(&self) -> impl Iterator<Item = (&Declaration, &Attribute)> {
        self.operator.attributes.iter().zip(&self.attributes)
    }

    /// What was known of the results when the node was built.
    pub fn results(&self) -> &[ValueType] {
        &self.results
    }

    /// The step for inputs, and then outputs, of these types, which [`Primitive::infer`] gave.
    fn step<'a>(&self, operands: impl IntoIterator<Item = &'a ValueType>) -> Result<Step> {
        let layout = |ty: &ValueType| {
            let strides = shape::dense_strides(&ty.shape()?).iter().map(|&n| n as i64).collect();
            Ok((data_type(ty)?, sizes(ty), strides))
        };
        let layouts = operands.into_iter().map(layout).collect::<Result<_>>()?;
        Ok(Step { custom: self.clone(), layouts })
    }

    /// Asks the kernel for the types of the results.
    fn shapes(&self, inputs: &[&ValueType]) -> Result<Vec<ValueType>> {
        self.ask(inputs).map_err(|error| blame(&self.operator, error))
    }

    fn ask(&self, inputs: &[&ValueType]) -> Result<Vec<ValueType>> {
        let (expected, found) = (self.operator.input_count.unwrap_or(inputs.len()), inputs.len());
        ensure!(expected == found, "expected {expected} inputs, found {found}");
        let given: Vec<_> = inputs.iter().map(|ty| sizes(ty)).collect();
        let describe = |(ty, sizes): (&&ValueType, &Vec<i64>)| {
            data_type(ty).map(|dtype| DlTensor::new(ptr::null(), dtype, sizes))
        };
        let tensors = inputs.iter().zip(&given).map(describe).collect::<Result<Vec<_>>>()?;
        let scalar = ValueType::fixed(DType::F32, &[]);
        let first = inputs.first().copied().unwrap_or(&scalar);
        let Some(function) = self.operator.shape else {
            return Ok(vec![first.clone(); self.results.len()]);
        };
        let (dtype, start) = (data_type(first)?, sizes(first));
        let room: [i64; MAX_RANK] = std::array::from_fn(|at| start.get(at).copied().unwrap_or(0));
        let mut rooms = vec![room; self.results.len()];
        let blank = |room: &mut [i64; MAX_RANK]| DlTensor {
            shape: room.as_mut_ptr(),
            ..DlTensor::new(ptr::null(), dtype, &start)
        };
        let mut outputs: Vec<_> = rooms.iter_mut().map(blank).collect();
        // SAFETY: the shapes outlive the call, and those of the outputs have the promised room.
        let said =
            unsafe { self.operator.call(function, &tensors, &mut outputs, &self.attributes) };
        said.map_err(|message| invalid!("{message}"))?;
        let is_known = inputs.iter().all(|ty| ty.known_shape().is_some());
        // SAFETY: the sizes are ours, or ones that the kernel pointed to and vouches for.
        outputs.iter().map(|output| unsafe { result_type(output, is_known) }).collect()
    }
}

fn blame(operator: &Operator, error: Error) -> Error {
    error.within(format_args!("the kernel {:?}", operator.name))
}

fn data_type(ty: &ValueType) -> Result<DataType> {
    DataType::of(ty.dtype).ok_or_else(|| error!(UnsupportedType, "expected numbers, found {ty}"))
}

fn sizes(ty: &ValueType) -> Vec<i64> {
    ty.dims.iter().map(|dim| dim.as_int().unwrap_or(-1)).collect()
}

/// The type that a shape function has written. If the inputs' sizes are known, its must be too.
///
/// # Safety
/// `output.shape` is null, or has the sizes of any rank up to [`MAX_RANK`] that `output` has.
unsafe fn result_type(output: &DlTensor, is_known: bool) -> Result<ValueType> {
    let &DlTensor { dtype, ndim, shape, .. } = output;
    let unknown = || error!(UnsupportedType, "the shape function gave the element type {dtype:?}");
    let rank =
        usize::try_from(ndim).ok().filter(|&n| n <= MAX_RANK && (n == 0 || !shape.is_null()));
    let rank = rank.ok_or_else(|| invalid!("expected 0 to {MAX_RANK} sizes, found {ndim}"))?;
    // SAFETY: the caller's contract.
    let sizes: Vec<_> = (0..rank).map(|axis| unsafe { shape.add(axis).read() }).collect();
    let is_open = sizes.iter().any(|&size| size < 0);
    ensure!(!(is_known && is_open), "expected sizes of 0 or more, found {sizes:?}");
    let dims = sizes.iter().map(|&size| if size < 0 { Dim::UNKNOWN } else { Dim::int(size) });
    Ok(ValueType::new(dtype.dtype().ok_or_else(unknown)?, dims))
}

impl Primitive for Custom {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let results = self.shapes(&inputs.iter().map(|fact| &fact.ty).collect::<Vec<_>>())?;
        if let Some((first, now)) = self.results.iter().zip(&results).find(|(a, b)| !a.may_equal(b))
        {
            let rule = "a size that depends on a size of -1 must be -1";
            let error = invalid!("the shape function gave {first} at first and then {now}: {rule}");
            return Err(blame(&self.operator, error));
        }
        Ok(results)
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let types: Vec<ValueType> = inputs.iter().map(|&tensor| tensor.into()).collect();
        super::evaluate(&self.step(types.iter().chain(results))?, inputs, results)
    }

    /// A kernel may count, or draw random numbers.
    fn is_pure(&self) -> bool {
        false
    }
}

impl Stored for Custom {
    const TAG: &str = "custom";
}

impl Opaque for Custom {
    fn name(&self) -> &'static str {
        "Custom"
    }

    /// Loading finds the same kernel again.
    fn export(&self, w: &mut dyn OnnxWriter, x: &[String], _: &[&Fact]) -> Result<Vec<String>> {
        let name = &self.operator.name;
        let (domain, op_type) = name.rsplit_once('.').unwrap_or((DOMAIN, name));
        let attributes = self
            .attributes()
            .map(|(declared, value)| Ok((&*declared.name, export(declared.kind, value)?)));
        let results =
            w.node(op_type, x, &attributes.collect::<Result<Vec<_>>>()?, self.results.len());
        w.move_to(domain);
        Ok(results)
    }

    fn kernel(&self, types: &[&ValueType]) -> Result<Option<Box<dyn Any>>> {
        Ok(Some(self.step(types.iter().copied())?.into_any()))
    }
}

fn export(declared: AttributeKind, value: &Attribute) -> Result<onnx::Attribute<'_>> {
    Ok(match (declared, value) {
        (AttributeKind::Int, Attribute::Ints(list)) => onnx::Attribute::Int(list[0]),
        (_, Attribute::Ints(list)) => onnx::Attribute::Ints(list.clone()),
        (AttributeKind::Float, Attribute::Floats(list)) => onnx::Attribute::Float(narrow(list[0])?),
        (_, Attribute::Floats(list)) => {
            onnx::Attribute::Floats(list.iter().map(|&x| narrow(x)).collect::<Result<_>>()?)
        }
        (_, Attribute::Text(text)) => onnx::Attribute::Text(
            text.to_str().map_err(|_| unsupported("an attribute that is not UTF-8"))?,
        ),
    })
}

/// ONNX has only 32-bit floats for attributes, so one beyond their range is refused.
fn narrow(x: f64) -> Result<f32> {
    let narrow = x as f32;
    let holds = narrow.is_normal() || x.is_nan() || f64::from(narrow) == x;
    holds.then_some(narrow).ok_or_else(|| unsupported(format_args!("an attribute of {x:e}")))
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Custom").field(&self.operator.name).field(&self.attributes).finish()
    }
}

#[derive(Debug)]
struct Step {
    custom: Custom,
    /// The element type, sizes and strides of each input, and then of each output.
    layouts: Vec<(DataType, Vec<i64>, Vec<i64>)>,
}

impl Kernel for Step {
    fn name(&self) -> String {
        format!("custom {}", self.custom.operator.name)
    }

    fn is_pure(&self) -> bool {
        false
    }

    fn run(&self, _: &mut Exec, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let starts = inputs.iter().map(|bytes| bytes.as_ptr());
        let starts = starts.chain(outputs.iter_mut().map(|bytes| bytes.as_mut_ptr().cast_const()));
        let mut tensors = SmallVec::<[DlTensor; USUAL_OPERANDS]>::new();
        for (data, (dtype, sizes, strides)) in starts.zip(&self.layouts) {
            tensors
                .push(DlTensor { strides: strides.as_ptr(), ..DlTensor::new(data, *dtype, sizes) });
        }
        let (inputs, outputs) = tensors.split_at_mut(inputs.len());
        let Custom { operator, attributes, .. } = &self.custom;
        // SAFETY: lowering gave the step dense operands of the types that the kernel accepted.
        let done = unsafe { operator.call(operator.compute, inputs, outputs, attributes) };
        done.map_err(|message| blame(operator, error!(Failure, "{message}")))
    }
}
