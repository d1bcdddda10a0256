//! Variables, gradients and optimisers. docs/training.md has the rules.

use super::abi::*;
use super::boundary::boundary;
use super::convert::{self, AsHandle, Location, dtype, put};
use super::operator::{building, operators};
use super::runnable::Runnable;
use crate::error::{Result, ensure, invalid};
use crate::formats::onnx;
use crate::odla::{Computation, GraphBuilder, Handle, singleton};
use crate::ops::Optimiser;
use crate::session::Id;
use crate::tensor::Tensor;

/// Adds a variable, at first zeros, to the current computation.
///
/// `odla_SetValueData` and `odla_GetValueData` reach its elements at any time, and all contexts
/// share them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_CreateVariable(
    value_type: odla_value_type,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the type and the id are the caller's.
    let (dtype, id) = unsafe { (dtype(value_type.element_type), convert::id(value_id)) };
    let created = building("odla_CreateVariable", &id, |builder| {
        builder.add_variable(Tensor::zeros(dtype?, &value_type.shape.known()?)?, &id)
    });
    created.unwrap_or_default().pointer()
}

/// Like `odla_LoadComputation`, and makes variables of the model's float initializers that have
/// one of `num_names` names. In a name, `*` stands for any text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_LoadTrainableComputation(
    location: odla_resource_location,
    names: *const *const odla_char,
    num_names: odla_uint32,
    computation: *mut odla_computation,
) -> odla_status {
    // SAFETY: the location, the names and the result pointer are the caller's.
    boundary("odlax_LoadTrainableComputation", || unsafe {
        put(computation, || {
            let names = convert::array(names, num_names as usize, "the names")?;
            let text = |&name: &_| Ok(convert::text(name, "a name")?.to_string_lossy().into());
            let names = names.iter().map(text).collect::<Result<Vec<String>>>()?;
            let read = || match location.read()? {
                Location::Path(path) => onnx::load_trainable_file(path, &names),
                Location::Memory(bytes) => onnx::load_trainable_bytes(bytes, &names),
            };
            Ok(singleton::load(read)?.pointer())
        })
    })
}

fn with_variables<T>(runnable: *mut odla_void, look: impl FnOnce(&[Handle]) -> T) -> Result<T> {
    Ok(match Runnable::get(runnable)? {
        Runnable::Executable(executable) => {
            look(&Vec::from_iter(executable.values.variables.iter().map(|own| own.0)))
        }
        Runnable::Computation(computation) => look(&computation.builder().variables),
    })
}

/// Gives the number of variables of a computation or an executable, an optimiser's included.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_GetNumOfVariables(
    runnable: *mut odla_void,
    num_variables: *mut odla_uint32,
) -> odla_status {
    let count = || convert::count(with_variables(runnable, <[_]>::len)?);
    // SAFETY: the result pointer is the caller's.
    boundary("odlax_GetNumOfVariables", || unsafe { put(num_variables, count) })
}

/// Gives a variable, counting in the order of creation. Its handle lasts as long as `runnable`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_GetVariableByIdx(
    runnable: *mut odla_void,
    variable_idx: odla_uint32,
    variable: *mut odla_value,
) -> odla_status {
    let pick = |all: &[Handle]| {
        let found = all.get(variable_idx as usize).map(|handle| handle.pointer());
        found.ok_or_else(|| {
            invalid!("expected a variable below {}, found {variable_idx}", all.len())
        })
    };
    // SAFETY: the result pointer is the caller's.
    boundary("odlax_GetVariableByIdx", || unsafe {
        put(variable, || with_variables(runnable, pick)?)
    })
}

/// Appends an output with the id `<variable id>:grad` for each variable of floats: the gradient of
/// the sum of the first output. An error leaves the computation as it was.
#[unsafe(no_mangle)]
pub extern "C" fn odla_DifferentiateComputation(computation: odla_computation) -> odla_status {
    boundary("odla_DifferentiateComputation", || {
        computation.get::<Computation>()?.open()?.differentiate()
    })
}

/// The gradient of the sum of `y` with respect to each of `xs`, which are not constants.
///
/// The results are ordinary values, so they can be differentiated again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_Gradients(
    y: odla_value,
    xs: odla_values,
    value_ids: odla_value_ids,
) -> odla_values {
    // SAFETY: the ids are the caller's.
    unsafe {
        operators("odlax_Gradients", &value_ids, |call| {
            let advice = "build a computation, and ask before it runs";
            ensure!(!call.is_evaluated_at_once(), "interpret mode keeps no graph: {advice}");
            let (y, xs) = (call.operand(y)?, call.list(&xs)?);
            let gradients = call.gradients(y, &xs)?.into_iter().zip(xs);
            gradients.map(|(gradient, x)| call.or_zeros(gradient, x)).collect::<Result<Vec<_>>>()
        })
    }
}

/// Carries out a call that declares updates.
fn updating(name: &'static str, body: impl FnOnce(&mut GraphBuilder) -> Result<()>) -> odla_status {
    let declared = building(name, &Id::None, |builder| {
        builder.expect_top_level("an update")?;
        body(builder).map(|()| builder.register_variables())
    });
    declared.err().unwrap_or(odla_status::ODLA_SUCCESS)
}

/// Declares that each training step ends by storing `next` in `variable`.
///
/// It replaces any earlier update. Optimisers leave such a variable alone, so the variable itself
/// as `next` freezes it.
#[unsafe(no_mangle)]
pub extern "C" fn odlax_UpdateVariable(variable: odla_value, next: odla_value) -> odla_status {
    updating("odlax_UpdateVariable", |builder| {
        let (variable, next) =
            (builder.resolve(variable.handle())?, builder.resolve(next.handle())?);
        builder.graph.update(variable, next).map(drop)
    })
}

fn minimise(
    name: &'static str,
    [loss, rate]: [odla_value; 2],
    how: Optimiser,
    decay: f32,
) -> odla_status {
    updating(name, |builder| {
        let (loss, rate) = (builder.resolve(loss.handle())?, builder.resolve(rate.handle())?);
        builder.graph.minimise(loss, how, rate, decay)
    })
}

/// Declares a step of gradient descent on the sum of `loss`, for each variable that it varies with
/// and that has no update yet. `learning_rate` is any value with one element.
#[unsafe(no_mangle)]
pub extern "C" fn odlax_MinimizeWithSgd(
    loss: odla_value,
    learning_rate: odla_value,
    momentum: odla_float32,
    weight_decay: odla_float32,
) -> odla_status {
    let how = Optimiser::Sgd { momentum };
    minimise("odlax_MinimizeWithSgd", [loss, learning_rate], how, weight_decay)
}

/// Like `odlax_MinimizeWithSgd`, with Adam. The weight decay is that of AdamW.
#[unsafe(no_mangle)]
pub extern "C" fn odlax_MinimizeWithAdam(
    loss: odla_value,
    learning_rate: odla_value,
    beta1: odla_float32,
    beta2: odla_float32,
    epsilon: odla_float32,
    weight_decay: odla_float32,
) -> odla_status {
    let how = Optimiser::Adam { betas: [beta1, beta2], epsilon };
    minimise("odlax_MinimizeWithAdam", [loss, learning_rate], how, weight_decay)
}
