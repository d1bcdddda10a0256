//! Branches and loops. The calls between a beginning and its end build the branches or the body.

use std::mem::MaybeUninit;

use crate::error::{Error, Result, ensure, invalid};
use crate::ffi::abi::*;
use crate::ffi::operator::{Call, array, operator, operators, statement};
use crate::graph::Dim;
use crate::odla::Scope;
use crate::ops::{History, LoopVariable};

/// Begins a choice between two branches by a single bool or number. Only the chosen branch runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_BeginIf(
    condition: odla_value,
    value_id: odla_value_id,
) -> odla_status {
    // SAFETY: the id is the caller's.
    unsafe {
        statement("odla_BeginIf", value_id, |call| {
            let condition = call.operand(condition)?;
            call[condition].expect_single("the condition")?;
            let start = call.mark();
            open(call, Scope::If { condition, start, branch: None, results: Default::default() })
        })
    }
}

/// Begins one branch of the open If. Within it, `odla_SetValueAsOutput` marks a result of the
/// branch.
#[unsafe(no_mangle)]
pub extern "C" fn odla_EnterBranchBody(true_branch: odla_bool) -> odla_status {
    let enter = |call: &mut Call| {
        let Some(Scope::If { branch, .. }) = call.scopes().last_mut() else {
            return Err(not_open("odla_BeginIf"));
        };
        *branch = Some(true_branch != 0);
        Ok(())
    };
    // SAFETY: NULL is an id.
    unsafe { statement("odla_EnterBranchBody", std::ptr::null_mut(), enter) }
}

fn open(call: &mut Call, scope: Scope) -> Result<()> {
    /// Each level takes stack to compile and to run, perhaps on a small thread of the caller's.
    const MAX_NESTING: usize = 128;
    ensure!(
        call.scopes().len() < MAX_NESTING,
        "Ifs and loops nest above the limit of {MAX_NESTING}"
    );
    call.scopes().push(scope);
    Ok(())
}

fn not_open(beginning: &str) -> Error {
    invalid!("the innermost open If or loop must come from {beginning}")
}

/// Ends the open If, and returns the results of the branch that is taken. The branches must agree
/// in the number and the element types of their results.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_EndIf(value_ids: odla_value_ids) -> odla_values {
    // SAFETY: the ids are the caller's.
    unsafe {
        operators("odla_EndIf", &value_ids, |call| {
            let Some(Scope::If { condition, start, results: [otherwise, then], .. }) =
                call.scopes().pop()
            else {
                return Err(not_open("odla_BeginIf"));
            };
            call.branch(start, condition, [&then, &otherwise])
        })
    }
}

/// Begins a loop of at most `trip_count` iterations, which is a single integer. With NULL, only the
/// condition of `odla_EndLoop` ends it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_BeginLoop(
    trip_count: odla_value,
    value_id: odla_value_id,
) -> odla_status {
    // SAFETY: the id is the caller's.
    unsafe {
        statement("odla_BeginLoop", value_id, |call| {
            let trip_count = call.optional(trip_count)?;
            trip_count.map(|count| call[count].integer("the trip count")).transpose()?;
            let start = call.mark();
            open(call, Scope::Loop { trip_count, start, variables: Vec::new() })
        })
    }
}

/// A variable of the open loop: `init_value` in the first iteration, and in each later one what
/// `odla_EndLoop` lists for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_CreateLoopVariable(
    init_value: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_CreateLoopVariable", value_id, |call| {
            let first = call.operand(init_value)?;
            let ty = call[first].ty.clone();
            let variable = call.placeholder(&ty)?;
            let Some(Scope::Loop { variables, .. }) = call.scopes().last_mut() else {
                return Err(not_open("odla_BeginLoop"));
            };
            variables.push((first, variable));
            Ok(variable)
        })
    }
}

/// Ends the open loop. After each iteration it goes on if `condition` is true or NULL.
///
/// `output_values` has the next value of each variable, in the order of their creation and with
/// their types. `flags` has a mode for each, or is NULL for ODLA_LOOP_LAST_VALUE throughout.
///
/// Returns the last value of each variable. Then, for each variable with another mode, its values
/// before or after each iteration, stacked along a new first dimension. A stack can be bound to a
/// buffer if the trip count is a constant, and needs room for that many iterations.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_EndLoop(
    condition: odla_value,
    output_values: odla_values,
    flags: *const MaybeUninit<odla_loop_output_mode>,
    value_ids: odla_value_ids,
) -> odla_values {
    // SAFETY: the arrays, the enums and the ids are the caller's.
    unsafe {
        operators("odla_EndLoop", &value_ids, |call| {
            let Some(Scope::Loop { trip_count, start, variables }) = call.scopes().pop() else {
                return Err(not_open("odla_BeginLoop"));
            };
            let (condition, nexts) = (call.optional(condition)?, call.list(&output_values)?);
            let (count, found) = (variables.len(), nexts.len());
            ensure!(
                count == found,
                "expected a next value for each of {count} variables, found {found}"
            );
            let flags = if flags.is_null() { &[] } else { array(flags, count, "the flags")? };
            let mut carried = Vec::new();
            for (at, ((first, current), next)) in variables.into_iter().zip(nexts).enumerate() {
                let mode = flags.get(at).map(|&raw| CEnum::read(raw)).transpose()?;
                carried.push(LoopVariable {
                    first,
                    current,
                    next,
                    history: mode.and_then(history),
                });
            }
            let results = call.iterate(start, trip_count, condition, &carried)?;
            if let Some(most) = trip_count.and_then(|count| call.single(count)) {
                for &stack in &results[count..] {
                    let largest = call[stack].with_dim(0, Dim::int(most.to_i64().max(0)));
                    call.at_most(stack, &odla_value_shape::of(&largest)?);
                }
            }
            Ok(results)
        })
    }
}

fn history(mode: odla_loop_output_mode) -> Option<History> {
    use odla_loop_output_mode::*;
    (mode != ODLA_LOOP_LAST_VALUE).then_some(History {
        after: matches!(mode, ODLA_LOOP_FWD_AFTER | ODLA_LOOP_REV_AFTER),
        reversed: matches!(mode, ODLA_LOOP_REV_BEFORE | ODLA_LOOP_REV_AFTER),
    })
}
