//! Creating, finding, reading and releasing values.

use std::io::Write;
use std::mem::MaybeUninit;
use std::sync::Arc;

use super::abi::*;
use super::boundary::{boundary, producing};
use super::convert::{self, AsHandle, dtype, put};
use super::operator::{building, operator};
use crate::error::{Result, error};
use crate::odla::shape_query::read_known;
use crate::odla::{Computation, Context, Handle, Value, singleton};
use crate::session::{CallerMemory, Cell, Id, Session, Side};

/// Adds an argument to the current computation. A size of -1 is set for each run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_CreateArgument(
    value_type: odla_value_type,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the type and the id are the caller's.
    let (ty, id) = unsafe { (value_type.read(), convert::id(value_id)) };
    let created = building("odla_CreateArgument", &id, |builder| builder.add_argument(&ty?, &id));
    created.unwrap_or_default().pointer()
}

/// Creates a constant from a copy of the caller's elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_CreateConstant(
    value_type: odla_value_type,
    data_ptr: *const odla_void,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the type, the elements and the id are the caller's.
    unsafe {
        operator("odla_CreateConstant", value_id, |call| {
            let (dtype, shape) = (dtype(value_type.element_type)?, value_type.shape.known()?);
            Ok(call.constant(CallerMemory::new(data_ptr).read(dtype, &shape)?))
        })
    }
}

/// Creates a value that holds data, at first zeros, and belongs to no computation.
///
/// It is an operand in interpret mode, or is bound to an argument or an output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_CreateValue(
    value_type: odla_value_type,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the type and the id are the caller's.
    let (dtype, id) = unsafe { (dtype(value_type.element_type), convert::id(value_id)) };
    let create = || singleton::create_value(dtype?, &value_type.shape.known()?, &id);
    let created = producing("odla_CreateValue", || create().map_err(|error| error.within(&id)));
    created.unwrap_or_default().pointer()
}

/// Accepts the type that generated code announces for a value before it builds that value.
///
/// Each operator works out its own result's type and storage, so this only checks the computation,
/// which may be NULL, and the type. `value` is not set yet, and is not read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_InitValue(
    computation: odla_computation,
    #[expect(unused_variables, reason = "the header shows this name")] value: odla_value,
    element_type: MaybeUninit<odla_element_type>,
    shape: odla_value_shape,
) -> odla_status {
    boundary("odla_InitValue", || {
        convert::check_optional::<Computation>(computation)?;
        // SAFETY: the element type came from C.
        unsafe { odla_value_type { element_type, shape }.read() }.map(drop)
    })
}

/// Creates a value with the elements of another, under a new id.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_CloneValue(
    src_value: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe { operator("odla_CloneValue", value_id, |call| call.operand(src_value)) }
}

/// Like `odla_CloneValue`, for the value with the id `src_value_id`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_CloneValueById(
    src_value_id: odla_value_id,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the ids are the caller's.
    unsafe {
        let source = find(src_value_id);
        operator("odla_CloneValueById", value_id, |call| call.operand(source?.pointer()))
    }
}

unsafe fn find(value_id: odla_value_id) -> Result<Handle> {
    // SAFETY: passed on to the caller.
    singleton::find_value(&unsafe { convert::id(value_id) })
}

unsafe fn found(value_id: odla_value_id) -> Result<Arc<Value>> {
    // SAFETY: passed on to the caller.
    unsafe { find(value_id) }?.get()
}

/// Finds the latest value with an id, in the current computation or in interpret mode.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_FindValueById(
    value_id: odla_value_id,
    value: *mut odla_value,
) -> odla_status {
    // SAFETY: the id and the result pointer are the caller's.
    boundary("odla_FindValueById", || unsafe { put(value, || Ok(find(value_id)?.pointer())) })
}

/// Gives a value's id. A string lives as long as the value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetValueId(
    value: odla_value,
    value_id: *mut odla_value_id,
) -> odla_status {
    let id = || Ok(convert::raw_id(&value.get::<Value>()?.id));
    // SAFETY: the result pointer is the caller's.
    boundary("odla_GetValueId", || unsafe { put(value_id, id) })
}

/// Gives a value's type, with -1 for each size that only a run can tell.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetValueType(
    value: odla_value,
    value_type: *mut odla_value_type,
) -> odla_status {
    let ty = || odla_value_type::of(&value.get::<Value>()?.ty());
    // SAFETY: the result pointer is the caller's.
    boundary("odla_GetValueType", || unsafe { put(value_type, ty) })
}

/// Like `odla_GetValueType`, for the value with an id.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetValueTypeById(
    value_id: odla_value_id,
    value_type: *mut odla_value_type,
) -> odla_status {
    // SAFETY: the id and the result pointer are the caller's.
    boundary("odla_GetValueTypeById", || unsafe {
        put(value_type, || odla_value_type::of(&found(value_id)?.ty()))
    })
}

/// Copies the caller's elements into a value that holds data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_SetValueData(
    value: odla_value,
    data_ptr: *const odla_void,
) -> odla_status {
    // SAFETY: the elements are the caller's.
    let memory = unsafe { CallerMemory::new(data_ptr) };
    boundary("odla_SetValueData", || value.get::<Value>()?.set_data(memory))
}

/// Like `odla_SetValueData`, for the value with an id.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_SetValueDataById(
    value_id: odla_value_id,
    data_ptr: *const odla_void,
) -> odla_status {
    // SAFETY: the id and the elements are the caller's.
    boundary("odla_SetValueDataById", || unsafe {
        found(value_id)?.set_data(CallerMemory::new(data_ptr))
    })
}

/// Copies out a value that holds data, or an output that the context's last run left unbound.
///
/// Before a run, it also gives what follows from constants and from the context's shapes. `context`
/// may be NULL where it has no say. Strings stay valid until the value changes, or until
/// the context runs again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetValueData(
    value: odla_value,
    data_ptr: *mut odla_void,
    context: odla_context,
) -> odla_status {
    // SAFETY: the buffer is the caller's.
    let memory = unsafe { CallerMemory::new(data_ptr) };
    boundary("odla_GetValueData", || {
        let value = value.get::<Value>()?;
        if !value.has_data() {
            if context.is_null()
                && let Some(read) = read_known(&value, &Session::default(), memory)
            {
                return read;
            }
            let session = &Context::hold(context.handle())?.request.session;
            let is_state = session.state().of(&value.key).is_some();
            let side =
                if is_state && value.is(Side::Argument) { Side::Argument } else { Side::Output };
            let read = value.port(side).and_then(|_| session.read(&value.key, &value.id, memory));
            return read.or_else(|error| read_known(&value, session, memory).unwrap_or(Err(error)));
        }
        convert::check_optional::<Context>(context)?;
        value.get_data(memory)
    })
}

/// Copies out the value with an id, which must hold data or follow from constants.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetValueDataById(
    value_id: odla_value_id,
    data_ptr: *mut odla_void,
) -> odla_status {
    // SAFETY: the id and the buffer are the caller's.
    boundary("odla_GetValueDataById", || unsafe {
        let (value, memory) = (found(value_id)?, CallerMemory::new(data_ptr));
        let constant =
            (!value.has_data()).then(|| read_known(&value, &Session::default(), memory)).flatten();
        constant.unwrap_or_else(|| value.get_data(memory))
    })
}

/// Gives the address of the numbers that a value holds, to read and write while the value lives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_GetRawDataPtr(
    value: odla_value,
    data_ptr: *mut *mut odla_void,
) -> odla_status {
    let address = || Ok(value.get::<Value>()?.expose()?.cast());
    // SAFETY: the result pointer is the caller's.
    boundary("odla_GetRawDataPtr", || unsafe { put(data_ptr, address) })
}

fn set_outputs(name: &'static str, values: Result<Vec<Handle>>) -> odla_status {
    let set = building(name, &Id::None, |builder| {
        values?.into_iter().try_for_each(|value| builder.add_output(value))
    });
    set.err().unwrap_or(odla_status::ODLA_SUCCESS)
}

/// Makes a value the next output of the current computation, or the next result of an open branch.
#[unsafe(no_mangle)]
pub extern "C" fn odla_SetValueAsOutput(value: odla_value) -> odla_status {
    set_outputs("odla_SetValueAsOutput", Ok(vec![value.handle()]))
}

/// Like `odla_SetValueAsOutput`, for each value of a list.
#[unsafe(no_mangle)]
pub extern "C" fn odla_SetValuesAsOutput(values: odla_values) -> odla_status {
    let listed = convert::listed(&values.values, values.size);
    let handles = listed.map(|listed| listed.iter().map(|value| value.handle()).collect());
    set_outputs("odla_SetValuesAsOutput", handles)
}

/// Like `odla_SetValueAsOutput`, for the value with an id.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_SetValueAsOutputById(value_id: odla_value_id) -> odla_status {
    // SAFETY: the id is the caller's.
    set_outputs("odla_SetValueAsOutputById", unsafe { find(value_id) }.map(|value| vec![value]))
}

/// Gives up a handle, and frees the data that the value holds. What was built from it still works.
///
/// The handles of arguments and outputs last as long as their computation.
#[unsafe(no_mangle)]
pub extern "C" fn odla_ReleaseValue(value: odla_value) -> odla_status {
    boundary("odla_ReleaseValue", || singleton::release_value(value.handle()))
}

/// Like `odla_ReleaseValue`, for the value with an id.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_ReleaseValueById(value_id: odla_value_id) -> odla_status {
    // SAFETY: the id is the caller's.
    boundary("odla_ReleaseValueById", || singleton::release_value(unsafe { find(value_id) }?))
}

/// Prints a value's id and type to standard output, with its first elements if it holds data.
#[unsafe(no_mangle)]
pub extern "C" fn odla_Dump(value: odla_value) {
    boundary("odla_Dump", || {
        let value = value.get::<Value>()?;
        let shown = match value.has_data() {
            true => format!("{:?}", value.load()?),
            false => value.ty().to_string(),
        };
        let printed = writeln!(std::io::stdout(), "{}: {shown}", value.id);
        printed.map_err(|cause| error!(Failure, "cannot print: {cause}"))
    });
}
