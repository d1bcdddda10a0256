//! Contexts: binding buffers, and setting and reading the shapes of a run.

use super::abi::*;
use super::boundary::boundary;
use super::convert::{self, AsHandle, put};
use crate::error::{Result, ensure};
use crate::graph::ValueType;
use crate::odla::{Context, Value, shape_query};
use crate::session::{CallerMemory, Side, Target};

/// Creates a context. It can run any computation or executable, and outlives them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_CreateContext(context: *mut odla_context) -> odla_status {
    // SAFETY: the result pointer is the caller's.
    boundary("odla_CreateContext", || unsafe { put(context, || Ok(Context::create().pointer())) })
}

/// Destroys a context that is not in use.
#[unsafe(no_mangle)]
pub extern "C" fn odla_DestroyContext(context: odla_context) -> odla_status {
    boundary("odla_DestroyContext", || Context::destroy(context.handle()))
}

fn bind_value(context: odla_context, side: Side, value: odla_value, target: Target) -> Result<()> {
    Context::hold(context.handle())?.bind_value(side, value.handle(), target)
}

pub(super) unsafe fn bind_id(
    context: odla_context,
    side: Side,
    id: odla_value_id,
    target: Target,
) -> Result<()> {
    // SAFETY: passed on to the caller.
    Context::hold(context.handle())?.bind_id(side, unsafe { convert::id(id) }, target)
}

unsafe fn bind_data(
    context: odla_context,
    side: Side,
    id: odla_value_id,
    data: odla_value,
) -> Result<()> {
    let (value, mut held) = (data.get::<Value>()?, Context::hold(context.handle())?);
    drop(value.data()?);
    // SAFETY: passed on to the caller.
    held.bind_id(side, unsafe { convert::id(id) }, Target::Cell(value))
}

fn set_shape(context: odla_context, argument: &Value, shape: odla_value_shape) -> Result<()> {
    let (mut held, shape) = (Context::hold(context.handle())?, shape.known()?);
    let set =
        held.request.session.set_shape(&argument.key, &argument.port(Side::Argument)?.ty, shape);
    set.map_err(|error| error.within(format_args!("argument {}", argument.id)))
}

unsafe fn buffer(data_ptr: *const odla_void) -> Target {
    // SAFETY: passed on to the caller.
    Target::Memory(unsafe { CallerMemory::new(data_ptr) }, None)
}

/// Binds a dense, row-major buffer to an argument. Each run reads it in place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_BindToArgument(
    value: odla_value,
    data_ptr: *const odla_void,
    context: odla_context,
) -> odla_status {
    // SAFETY: the buffer is the caller's.
    boundary("odla_BindToArgument", || unsafe {
        bind_value(context, Side::Argument, value, buffer(data_ptr))
    })
}

/// Binds a buffer to the argument with this id, in whichever computation the context runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_BindToArgumentById(
    value_id: odla_value_id,
    data_ptr: *const odla_void,
    context: odla_context,
) -> odla_status {
    // SAFETY: the id and the buffer are the caller's.
    boundary("odla_BindToArgumentById", || unsafe {
        bind_id(context, Side::Argument, value_id, buffer(data_ptr))
    })
}

/// Binds a value that holds data to the argument with this id, which takes the value's shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_BindValueToArgumentById(
    value_id: odla_value_id,
    data: odla_value,
    context: odla_context,
) -> odla_status {
    // SAFETY: the id is the caller's.
    boundary("odla_BindValueToArgumentById", || unsafe {
        bind_data(context, Side::Argument, value_id, data)
    })
}

/// Binds a dense, row-major buffer to an output. Each run writes it in place.
///
/// Strings belong to the context, and stay valid until it runs again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_BindToOutput(
    value: odla_value,
    data_ptr: *mut odla_void,
    context: odla_context,
) -> odla_status {
    // SAFETY: the buffer is the caller's.
    boundary("odla_BindToOutput", || unsafe {
        bind_value(context, Side::Output, value, buffer(data_ptr))
    })
}

/// Like `odla_BindToOutput`, for a buffer of `num_elements`. A larger result fails the run, so the
/// output's size may depend on the data or on a state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_BindToOutputWithSize(
    value: odla_value,
    data_ptr: *mut odla_void,
    num_elements: odla_size_t,
    context: odla_context,
) -> odla_status {
    boundary("odlax_BindToOutputWithSize", || {
        // SAFETY: the buffer is the caller's.
        let target = Target::Memory(unsafe { CallerMemory::new(data_ptr) }, Some(num_elements));
        bind_value(context, Side::Output, value, target)
    })
}

/// Binds a buffer to the output with this id, in whichever computation the context runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_BindToOutputById(
    value_id: odla_value_id,
    data_ptr: *mut odla_void,
    context: odla_context,
) -> odla_status {
    // SAFETY: the id and the buffer are the caller's.
    boundary("odla_BindToOutputById", || unsafe {
        bind_id(context, Side::Output, value_id, buffer(data_ptr))
    })
}

/// Binds a value that holds data to the output with this id. Each run replaces its elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_BindValueToOutputById(
    value_id: odla_value_id,
    data: odla_value,
    context: odla_context,
) -> odla_status {
    // SAFETY: the id is the caller's.
    boundary("odla_BindValueToOutputById", || unsafe {
        bind_data(context, Side::Output, value_id, data)
    })
}

/// Sets the shape that an argument has in this context's runs.
#[unsafe(no_mangle)]
pub extern "C" fn odla_SetRuntimeShape(
    context: odla_context,
    value: odla_value,
    value_shape: odla_value_shape,
) -> odla_status {
    boundary("odla_SetRuntimeShape", || set_shape(context, &*value.get()?, value_shape))
}

/// Like `odla_SetRuntimeShape`. The element type must be the argument's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_SetRuntimeValueType(
    context: odla_context,
    value: odla_value,
    value_type: odla_value_type,
) -> odla_status {
    boundary("odla_SetRuntimeValueType", || {
        let value = value.get::<Value>()?;
        // SAFETY: the type came from C.
        let (expected, found) =
            (value.ty().dtype, unsafe { convert::dtype(value_type.element_type) }?);
        ensure!(expected == found, "the value {} holds {expected}, found {found}", value.id);
        set_shape(context, &value, value_type.shape)
    })
}

fn runtime_type(context: odla_context, value: odla_value) -> Result<ValueType> {
    let held = Context::hold(context.handle())?;
    shape_query::runtime_type(&*value.get()?, &held.request.session)
}

/// Gives the shape that was set for an argument, or that the last run gave an output.
///
/// Before a run, an output has the shape that the arguments' shapes imply. A size that is not known
/// yet is -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetRuntimeShape(
    context: odla_context,
    value: odla_value,
    value_shape_ptr: *mut odla_value_shape,
) -> odla_status {
    let shape = || odla_value_shape::of(&runtime_type(context, value)?);
    // SAFETY: the result pointer is the caller's.
    boundary("odla_GetRuntimeShape", || unsafe { put(value_shape_ptr, shape) })
}

/// Like `odla_GetRuntimeShape`, with the element type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetRuntimeValueType(
    context: odla_context,
    value: odla_value,
    value_type_ptr: *mut odla_value_type,
) -> odla_status {
    let ty = || odla_value_type::of(&runtime_type(context, value)?);
    // SAFETY: the result pointer is the caller's.
    boundary("odla_GetRuntimeValueType", || unsafe { put(value_type_ptr, ty) })
}

/// Gives the number of outputs of what the context last ran, or else was created for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetRuntimeNumOfOutputs(
    context: odla_context,
    num_output_ptr: *mut odla_uint32,
) -> odla_status {
    let count = || convert::count(Context::hold(context.handle())?.output_count()?);
    // SAFETY: the result pointer is the caller's.
    boundary("odla_GetRuntimeNumOfOutputs", || unsafe { put(num_output_ptr, count) })
}
