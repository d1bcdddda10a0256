//! `odla_CustomOp`: the registered kernels, and those that are built in because HALO emits them.

use std::mem;

use crate::backend::external::{Attribute, AttributeKind, Custom, registry};
use crate::error::{Result, error, invalid};
use crate::ffi::abi::*;
use crate::ffi::operator::{array, operators, text};
use crate::ffi::variadic::VaList;
use crate::graph::primitive::Unary;
use crate::graph::{Value, Values, operands};
use crate::ops::{BoxCoding, Builder, DetectionOutput};
use crate::tensor::try_with_capacity;

/// Carries out `odla_CustomOp`.
pub(in crate::ffi) unsafe extern "C" fn custom_op(
    inputs: &odla_values,
    op_name: *const odla_char,
    function_name: *const odla_char,
    ids: &odla_value_ids,
    attributes: &mut VaList,
) -> odla_values {
    // SAFETY: the name, the ids and the attributes are the caller's.
    unsafe {
        let name = text(op_name, "the operator's name");
        let names = [name.clone(), text(function_name, "the function's name")];
        let kernel =
            names.iter().flatten().find_map(|name| registry::find(&name.to_string_lossy()));
        let mut ids = *ids;
        // HALO gives one id, which is that of the second result.
        if kernel.is_none() && ids.size == 1 && name == Ok(c"DetectionOutput") {
            ids.value_ids[1] = mem::replace(
                &mut ids.value_ids[0],
                c"detection-output-size".as_ptr().cast_mut().cast(),
            );
            ids.size = 2;
        }
        operators("odla_CustomOp", &ids, |call| {
            let (name, inputs) = (name?, call.list(inputs)?);
            if let Some(kernel) = &kernel {
                let attributes = declared_attributes(kernel, attributes)?;
                return Custom::add(call, kernel, &inputs, &attributes, ids.size);
            }
            match name.to_bytes() {
                b"custom_IpuGelu" => call.apply_many(Unary::GeluTanh, &inputs),
                b"custom_IpuAttentionMask" => {
                    Ok(Values::from_elem(attention_mask(call, operands(&inputs)?)?, 1))
                }
                b"DetectionOutput" => {
                    call.detection_output(detector(attributes)?, operands(&inputs)?)
                }
                _ => Err(error!(
                    UnsupportedOp,
                    "the custom operator {name:?} is not supported: no kernel has that name"
                )),
            }
        })
    }
}

/// Reads an argument for each attribute that `kernel` declares, and two for a list.
unsafe fn declared_attributes<'a>(
    kernel: &'a registry::Operator,
    arguments: &mut VaList,
) -> Result<Vec<(&'a str, Attribute)>> {
    // SAFETY: the caller passed what the kernel declares, in that order.
    let mut read = |name: &str, kind| unsafe {
        let what = &format!("the attribute {name:?}");
        Ok(match kind {
            AttributeKind::Int => Attribute::Ints(vec![arguments.int().into()]),
            AttributeKind::Float => Attribute::Floats(vec![arguments.double()]),
            AttributeKind::String => {
                Attribute::Text(text(arguments.pointer().cast(), what)?.into())
            }
            AttributeKind::Ints => Attribute::Ints(list(arguments, what)?),
            AttributeKind::Floats => Attribute::Floats(list(arguments, what)?),
        })
    };
    let named = kernel.attributes.iter().map(|declared| (&*declared.name, declared.kind));
    named.map(|(name, kind)| read(name, kind).map(|value| (name, value))).collect()
}

/// A copy of the elements that an `int` counts and a pointer then leads to.
unsafe fn list<T: Copy>(arguments: &mut VaList, what: &str) -> Result<Vec<T>> {
    // SAFETY: passed on to the caller.
    let elements = unsafe {
        let (count, start) = (arguments.int(), arguments.pointer());
        let len = count.try_into().map_err(|_| invalid!("{what} cannot have {count} elements"))?;
        array(start.cast::<T>(), len, what)?
    };
    let mut copy = try_with_capacity(elements.len())?;
    copy.extend(elements);
    Ok(copy)
}

/// The mask of [batch, 1, length, length], in the type of `scores`, that keeps tokens apart whose
/// `segments` of [batch, length] differ: −10000 · tanh |a − b|.
fn attention_mask(call: &mut Builder, [segments, scores]: [Value; 2]) -> Result<Value> {
    call[scores].expect_float()?;
    call[segments].expect_rank(2, "the segment of each token")?;
    let segments = call.cast(segments, call[scores].dtype)?;
    let (rows, columns) = (call.unsqueeze(segments, &[1, 3])?, call.unsqueeze(segments, &[1, 2])?);
    let difference = call.sub(rows, columns)?;
    let distance = call.apply(Unary::Abs, &[difference])?;
    let apart = call.apply(Unary::Tanh, &[distance])?;
    call.scale(apart, -10_000.0)
}

unsafe fn detector(attributes: &mut VaList) -> Result<DetectionOutput> {
    let limit = |count: i32| usize::try_from(count).ok();
    // SAFETY: the caller passed these, in this order. Fields are evaluated as they are written.
    unsafe {
        Ok(DetectionOutput {
            background: limit(attributes.int()),
            least_score: attributes.double() as f32,
            most_kept: limit(attributes.int()),
            classes: limit(attributes.int()).unwrap_or(0),
            shared_boxes: attributes.int() != 0,
            coding: match attributes.int() {
                1 => BoxCoding::Corners,
                2 => BoxCoding::CentreAndSize,
                3 => BoxCoding::ScaledCorners,
                other => return Err(invalid!("expected a code type from 1 to 3, found {other}")),
            },
            overlap: attributes.double() as f32,
            most_candidates: limit(attributes.int()),
            eta: attributes.double() as f32,
        })
    }
}
