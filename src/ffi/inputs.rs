//! Static, partial and padded arguments. docs/inputs.md has the rules.

use std::mem::MaybeUninit;

use super::abi::*;
use super::boundary::boundary;
use super::context::bind_id;
use super::convert;
use super::runnable::Runnable;
use crate::session::{CallerMemory, Partial, Side, Target};

/// Gives an argument of a computation or an executable its elements for all contexts, which then
/// need not bind it. They are copied, and are packed like a constant's by the next run.
///
/// This compiles a computation. Call it again to replace them: a request that has started keeps
/// those that it had.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_SetStaticArgument(
    runnable: *mut odla_void,
    value_id: odla_value_id,
    data_ptr: *const odla_void,
) -> odla_status {
    boundary("odlax_SetStaticArgument", || {
        // SAFETY: the id and the buffer are the caller's.
        let (id, elements) = unsafe { (convert::id(value_id), CallerMemory::new(data_ptr)) };
        Runnable::for_running(runnable)?.compiled()?.model().set_static(&id, elements)
    })
}

/// Binds a buffer with only the first `count` elements of an argument, in row-major order.
///
/// Each run reads the buffer, and makes up the other elements as `padding` says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odlax_BindToPartialArgument(
    value_id: odla_value_id,
    data_ptr: *const odla_void,
    count: odla_size_t,
    padding: MaybeUninit<odlax_padding>,
    context: odla_context,
) -> odla_status {
    // SAFETY: the id, the buffer and the padding are the caller's.
    boundary("odlax_BindToPartialArgument", || unsafe {
        let repeats_last = CEnum::read(padding)? == odlax_padding::ODLAX_PAD_WITH_LAST;
        let memory = CallerMemory::new(data_ptr);
        memory.expect_room(count)?;
        bind_id(
            context,
            Side::Argument,
            value_id,
            Target::Partial(Partial { memory, count, repeats_last }),
        )
    })
}
