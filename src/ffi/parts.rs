//! Results before the end of a computation: parts, and callbacks. docs/parts.md has the rules.

use std::ptr;
use std::sync::Arc;

use super::abi::*;
use super::boundary::boundary;
use super::convert::{self, AsHandle, put};
use super::runnable::Runnable;
use crate::engine::Listener;
use crate::error::ensure;
use crate::graph::ValueType;
use crate::odla::{Context, Executable, Value};
use crate::serve::as_callback;
use crate::session::{Part, Side};
use crate::tensor::DType;

/// Is given an output that has become ready. `data` is valid until it returns.
pub type odlax_output_func = Option<
    unsafe extern "C" fn(
        argument: *mut odla_void,
        value_type: odla_value_type,
        data: *const odla_void,
    ),
>;

/// Compiles a computation or an executable into `num_parts` executables, which run in order.
///
/// `output_parts` has the part that computes each of the `num_outputs` outputs. What a part needs of
/// those before it is kept in the context. `executables` receives the parts, which share weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_CompileParts(
    runnable: *mut odla_void,
    num_outputs: odla_uint32,
    output_parts: *const odla_uint32,
    num_parts: odla_uint32,
    executables: *mut odla_executable,
) -> odla_status {
    // SAFETY: the arrays are the caller's.
    boundary("odlax_CompileParts", || unsafe {
        let outputs =
            convert::array(output_parts, num_outputs as usize, "the part of each output")?;
        ensure!(!executables.is_null(), "expected room for {num_parts} executables, found NULL");
        let runnable = Runnable::for_running(runnable)?;
        let (whole, cut) =
            (runnable.compiled()?, outputs.iter().map(|&part| part as usize).collect());
        let parts = Part::all(whole.model().signature.outputs.len(), cut, num_parts as usize)?;
        parts.into_iter().enumerate().try_for_each(|(index, part)| {
            let compiled = whole.clone().for_part(Some(part))?;
            put(executables.add(index), || Ok(Executable::publish(compiled).pointer()))
        })
    })
}

/// Has each of a context's runs call `function` as soon as `output` is ready. NULL ends that.
///
/// The run waits for the function, on whichever thread it has come to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_SetOutputCallback(
    context: odla_context,
    output: odla_value,
    function: odlax_output_func,
    argument: *mut odla_void,
) -> odla_status {
    boundary("odlax_SetOutputCallback", || {
        let (output, argument) = (output.get::<Value>()?, argument.expose_provenance());
        let expected = output.ty().dtype;
        ensure!(expected != DType::Str, "expected an output of numbers, {} has strings", output.id);
        let listener = function.map(|function| -> Listener {
            Arc::new(move |dtype, shape, bytes| {
                // A gradient that inference skips is an empty tensor of another type.
                let ty = odla_value_type::of(&ValueType::fixed(dtype, shape));
                if let Some(ty) = ty.ok().filter(|_| dtype == expected) {
                    let argument = ptr::with_exposed_provenance_mut(argument);
                    // SAFETY: the function and its argument are the caller's.
                    as_callback(|| unsafe { function(argument, ty, bytes.as_ptr().cast()) });
                }
            })
        });
        let mut held = Context::hold(context.handle())?;
        output.port(Side::Output).map(|_| held.request.session.listen(&output.key, listener))
    })
}
