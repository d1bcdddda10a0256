//! Interpret mode: with no computation to add to, each call is compiled and run at once.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::value::Source;
use super::{GraphBuilder, Handle, Id, Value, model, process};
use crate::error::Result;
use crate::graph;
use crate::tensor::Tensor;

thread_local! {
    /// The draft of an `If` or loop that has begun, which is evaluated when it ends.
    static UNFINISHED: Cell<Option<Box<GraphBuilder>>> = const { Cell::new(None) };
    /// Lives as long as the thread.
    static PRESENCE: Arc<()> = Arc::default();
}

/// For each id, the value that each thread last gave it to, oldest first.
///
/// A thread replaces only its own values and those of threads that have ended, so that several can
/// run the same generated code.
pub(super) type Names = HashMap<Id<'static>, SmallVec<[(Weak<()>, Handle); 1]>>;

fn presence() -> Weak<()> {
    PRESENCE.try_with(Arc::downgrade).unwrap_or_default()
}

/// Carries out one call on a draft of its own. An error abandons any open `If` or loop.
pub(super) fn build<T>(body: impl FnOnce(&mut GraphBuilder) -> Result<T>) -> Result<T> {
    let unfinished = UNFINISHED.try_with(Cell::take).ok().flatten();
    let mut draft = unfinished.unwrap_or_else(|| Box::new(GraphBuilder::new(Handle::default())));
    let result = body(&mut draft)?;
    if !draft.scopes.is_empty() {
        let _ = UNFINISHED.try_with(|unfinished| unfinished.set(Some(draft)));
    }
    Ok(result)
}

/// Computes the results of a draft.
pub(super) fn evaluate(
    draft: &mut GraphBuilder,
    results: &[graph::Value],
) -> Result<Vec<(Tensor, Source)>> {
    let mut graph = draft.take_graph();
    let constant = |&value| Some((graph[value].constant()?.clone(), Source::Constant));
    if let Some(constants) = results.iter().map(constant).collect() {
        return Ok(constants);
    }
    results.iter().for_each(|&value| graph.output("", value));
    let rooms = draft.bounds.rooms(&graph);
    let tensors = model::run_once(graph, &draft.inputs)?;
    for (tensor, room) in tensors.iter().zip(rooms) {
        room.expect(tensor.len())?;
    }
    Ok(tensors.into_iter().map(|tensor| (tensor, Source::Operator)).collect())
}

/// Gives data a handle, and releases the value that had its id before.
pub(super) fn define(id: &Id, tensor: Tensor, source: Source) -> Handle {
    let handle = Handle::new(Value::with_data(id, tensor, source));
    if !id.name().is_empty() {
        let (me, mut process) = (presence(), process::write());
        let holders = process.interpreted.entry(id.owned()).or_default();
        let is_replaced = |thread: &Weak<()>| thread.ptr_eq(&me) || thread.strong_count() == 0;
        let (replaced, kept): (SmallVec<_>, _) =
            holders.drain(..).partition(|(thread, _)| is_replaced(thread));
        *holders = kept;
        holders.push((me, handle));
        drop(process);
        for (_, earlier) in replaced {
            earlier.close();
        }
    }
    handle
}

/// The calling thread's value with this id, or else the latest of any thread.
pub(super) fn find(id: &Id) -> Option<Handle> {
    let (me, process) = (presence(), process::read());
    let holders = process.interpreted.get(&id.owned())?;
    let own = holders.iter().find(|(thread, _)| thread.ptr_eq(&me));
    own.or(holders.last()).map(|(_, handle)| *handle)
}

/// Forgets the id of a value that has been released.
pub(super) fn forget(id: &Id<'static>, released: Handle) {
    let names = &mut process::write().interpreted;
    if let Some(holders) = names.get_mut(id) {
        holders.retain(|(_, handle)| *handle != released);
        if holders.is_empty() {
            names.remove(id);
        }
    }
}
