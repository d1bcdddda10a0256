//! State that a context keeps from one run to the next. docs/state.md has the rules.

use super::abi::*;
use super::boundary::boundary;
use super::convert::AsHandle;
use crate::error::Result;
use crate::odla::{Context, Value};
use crate::session::{Port, Side};

fn port(value: &Value, side: Side) -> Result<Port> {
    Ok(Port::new(value.key.clone(), value.id.owned(), value.port(side)?.ty.clone()))
}

/// Makes `output` of each of a context's runs that succeeds the next run's `argument`, with no copy.
///
/// The first run reads what is bound to the argument. A run that fails leaves the state as it was.
/// `odla_GetRuntimeShape` and `odla_GetValueData` give the state, for either of the two values.
#[unsafe(no_mangle)]
pub extern "C" fn odlax_KeepState(
    context: odla_context,
    output: odla_value,
    argument: odla_value,
) -> odla_status {
    boundary("odlax_KeepState", || {
        let mut held = Context::hold(context.handle())?;
        let (output, argument) = (output.get::<Value>()?, argument.get::<Value>()?);
        let (output, argument) = (port(&output, Side::Output)?, port(&argument, Side::Argument)?);
        held.request.session.keep_state(&output, &argument)
    })
}

/// Drops a context's state, so that its next run reads what is bound. The memory is used again.
#[unsafe(no_mangle)]
pub extern "C" fn odlax_ResetState(context: odla_context) -> odla_status {
    boundary("odlax_ResetState", || {
        Context::hold(context.handle()).map(|mut held| held.request.session.reset_state())
    })
}

/// Cuts each state that grows, such as a KV cache, back to its first `length` positions.
///
/// It is refused if a run replaces any state, as it does that of a recurrent layer.
#[unsafe(no_mangle)]
pub extern "C" fn odlax_TruncateState(context: odla_context, length: odla_size_t) -> odla_status {
    boundary("odlax_TruncateState", || {
        Context::hold(context.handle())?.request.session.truncate_state(length)
    })
}
