//! What the entry points of operators are written with.
//!
//! An entry point hands [`operator`], [`operators`] or [`statement`] a closure over a [`Call`].
//! They find the current computation or evaluate at once, catch panics, name the call and its id
//! in errors, fail the computation, and give the results their handles.
//!
//! Parameters are read with [`CEnum::read`], [`array`], [`text`], [`dtype`],
//! [`odla_value_shape::entries`] and [`odla_value_type::read`].

use std::ops::{Deref, DerefMut};
use std::ptr;

use super::abi::*;
use super::boundary::report;
use super::convert::{self, AsHandle};
pub use super::convert::{array, dtype, text};
use super::logging;
use crate::error::{Error, Result, ensure};
use crate::graph::{Dim, Dims, Value};
use crate::odla::{GraphBuilder, Handle, Scope, singleton};
use crate::ops::Builder;
use crate::session::Id;

/// One call that adds to a graph. It dereferences to the graph's [`Builder`].
pub struct Call<'a>(&'a mut GraphBuilder);

/// Carries out a call that returns one value, or NULL.
pub unsafe fn operator(
    name: &'static str,
    value_id: odla_value_id,
    body: impl FnOnce(&mut Call) -> Result<Value>,
) -> odla_value {
    // SAFETY: passed on to the caller.
    let ids = [unsafe { convert::id(value_id) }];
    let built = building(name, &ids[0], |builder| {
        let result = body(&mut Call(builder))?;
        Ok(builder.publish(&[result], &ids)?[0])
    });
    built.unwrap_or_default().pointer()
}

/// Carries out a call that returns several values, or none. Those beyond the ids get no id.
pub unsafe fn operators<R: AsRef<[Value]>>(
    name: &'static str,
    value_ids: &odla_value_ids,
    body: impl FnOnce(&mut Call) -> Result<R>,
) -> odla_values {
    let listed = convert::listed(&value_ids.value_ids, value_ids.size);
    let raw = listed.as_deref().unwrap_or_default().iter();
    // SAFETY: passed on to the caller.
    let ids: Vec<Id> = raw.map(|&id| unsafe { convert::id(id) }).collect();
    let built = building(name, ids.first().unwrap_or(&Id::None), |builder| {
        listed?;
        let results = body(&mut Call(builder))?;
        let (most, found) = (ODLA_MAX_OUTPUTS, results.as_ref().len());
        ensure!(found <= most, "a call returns up to {most} values, found {found}");
        builder.publish(results.as_ref(), &ids)
    });
    let handles = built.unwrap_or_default();
    let entry = |at| handles.get(at).map_or(ptr::null_mut(), |handle: &Handle| handle.pointer());
    odla_values { size: handles.len(), values: std::array::from_fn(entry) }
}

/// Carries out a call that returns a status, such as the beginning of an `If`.
pub unsafe fn statement(
    name: &'static str,
    value_id: odla_value_id,
    body: impl FnOnce(&mut Call) -> Result<()>,
) -> odla_status {
    // SAFETY: passed on to the caller.
    let id = unsafe { convert::id(value_id) };
    building(name, &id, |builder| body(&mut Call(builder)))
        .err()
        .unwrap_or(odla_status::ODLA_SUCCESS)
}

/// The boundary of every call that builds.
pub(super) fn building<T>(
    name: &'static str,
    id: &Id,
    body: impl FnOnce(&mut GraphBuilder) -> Result<T>,
) -> Result<T, odla_status> {
    logging::start();
    // Once a computation has failed, so does each call that follows. Only the first is news.
    let level = if singleton::has_failed() { log::Level::Debug } else { log::Level::Error };
    let describe = |error: Error| match id {
        Id::None => error.within(name),
        _ => error.within(format_args!("{name} {id}")),
    };
    let built = singleton::build(describe, |builder| {
        builder.graph.set_source(if id.name().is_empty() { name.into() } else { id.name() });
        body(builder)
    });
    built.map_err(|error| report(error, level))
}

impl Call<'_> {
    /// An operand, which must not be NULL.
    pub fn operand(&mut self, value: odla_value) -> Result<Value> {
        self.0.resolve(value.handle())
    }

    /// Several operands, none of which may be NULL.
    pub fn operands<const N: usize>(&mut self, values: [odla_value; N]) -> Result<[Value; N]> {
        let resolved = self.each(&values)?;
        Ok(std::array::from_fn(|at| resolved[at]))
    }

    /// An operand that may be NULL.
    pub fn optional(&mut self, value: odla_value) -> Result<Option<Value>> {
        (!value.is_null()).then(|| self.operand(value)).transpose()
    }

    /// The operands in a list.
    pub fn list(&mut self, list: &odla_values) -> Result<Vec<Value>> {
        self.each(convert::listed(&list.values, list.size)?)
    }

    fn each(&mut self, values: &[odla_value]) -> Result<Vec<Value>> {
        let numbered = |(at, &value)| {
            self.operand(value).map_err(|error| error.within(format_args!("operand {at}")))
        };
        values.iter().enumerate().map(numbered).collect()
    }

    /// Checks a result against the call's `output_dims`, and returns the result to use.
    ///
    /// A rank of 0 or out of range declares nothing, and only another element count is an error.
    /// If the size depends on the data, `output_dims` bounds what is written to the caller's
    /// buffer. Later calls count on the declared rank, so dimensions of size 1 are added or removed
    /// to reach it.
    pub fn declared(&mut self, result: Value, output_dims: &odla_value_shape) -> Result<Value> {
        let Ok(entries @ [_, ..]) = output_dims.entries() else { return Ok(result) };
        let dim = |&size: &i64| if size < 0 { Dim::UNKNOWN } else { Dim::int(size) };
        let declared: Dims = entries.iter().map(dim).collect();
        let ty = &self[result].ty;
        let agrees = ty.element_count().may_equal(declared.iter().copied().product());
        ensure!(agrees, "output_dims is {entries:?}, but the operands give {ty}");
        let result = match with_ones_of(&declared, &ty.dims) {
            Some(dims) if ty.ranked && dims.len() != ty.rank() => self.reshape(result, &dims)?,
            _ => result,
        };
        self.at_most(result, output_dims);
        Ok(result)
    }

    /// Notes that `output_dims` is an upper bound on a result whose size depends on the data.
    pub fn at_most(&mut self, result: Value, output_dims: &odla_value_shape) {
        if let Ok([_, ..]) = output_dims.entries()
            && let Ok(shape) = output_dims.known()
        {
            self.0.bounds.at_most(&self.0.graph, result, &shape);
        }
    }

    /// Notes that the caller knows the size of a result in each run, although it depends on the
    /// data, so that it may be bound to a buffer.
    pub fn sized_by_caller(&mut self, result: Value) {
        self.0.bounds.known_to_caller(&self.0.graph, result);
    }

    /// Whether the call is computed on its own, from operands that are only data.
    pub fn is_evaluated_at_once(&self) -> bool {
        self.0.evaluates_at_once()
    }

    /// The open `If`s and loops, innermost last. `odla_SetValueAsOutput` adds to an open branch.
    pub fn scopes(&mut self) -> &mut Vec<Scope> {
        &mut self.0.scopes
    }
}

/// `actual` with its dimensions of size 1 where `declared` has them, if the others match.
fn with_ones_of(declared: &[Dim], actual: &[Dim]) -> Option<Dims> {
    let mut others = actual.iter().copied().filter(|&dim| dim != Dim::ONE);
    let place = |&dim: &Dim| match dim {
        Dim::ONE => Some(dim),
        _ => others.next().filter(|other| other.may_equal(dim)),
    };
    let dims = declared.iter().map(place).collect::<Option<_>>()?;
    others.next().is_none().then_some(dims)
}

impl Deref for Call<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.0.graph
    }
}

impl DerefMut for Call<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.0.graph
    }
}
