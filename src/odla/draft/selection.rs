//! The outputs that the build options put in place of the declared ones, or after them.
//!
//! A caller binds outputs before anything is compiled, so they are chosen here, again whenever the
//! options or the declared outputs change.

use std::collections::{HashMap, HashSet};
use std::mem;

use super::{GraphBuilder, Ports};
use crate::error::{Result, invalid, nearest};
use crate::graph::{self, Graph};
use crate::odla::signature::Signature;
use crate::odla::{Handle, Id, Side, Value};

/// What the build options ask of the outputs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(in crate::odla) struct Selection {
    /// The ids that replace the declared outputs, if there are any.
    pub outputs: Vec<String>,
    /// Whether every other value with an id follows them.
    pub debug: bool,
}

/// A value outside all branches and loops. Its handle may be stale, or NULL if it never had one.
#[derive(Clone)]
pub(super) struct Named {
    pub id: Id<'static>,
    pub value: graph::Value,
    pub handle: Handle,
}

/// The values that can be outputs.
#[derive(Default)]
pub(super) struct Candidates {
    selection: Selection,
    declared: Vec<Named>,
    /// All that have an id, oldest first.
    pub named: Vec<Named>,
}

impl GraphBuilder {
    /// The same empty draft, whose outputs will be those that `selection` asks for.
    pub(in crate::odla) fn selecting(mut self, selection: &Selection) -> Self {
        self.candidates.selection = selection.clone();
        self
    }

    /// Adds outputs of the caller's.
    pub(super) fn declare(&mut self, outputs: impl IntoIterator<Item = Named>) -> Result<()> {
        if self.candidates.selection != Selection::default() {
            self.candidates.declared.extend(outputs);
            return self.reselect();
        }
        outputs.into_iter().try_for_each(|output| {
            let handle = self.expose(&output)?;
            self.candidates.declared.push(Named { handle, ..output });
            Ok(())
        })
    }

    /// Makes the outputs those that `selection` asks for, as far as they have been built.
    pub(in crate::odla) fn select(&mut self, selection: &Selection) -> Result<()> {
        let earlier = mem::replace(&mut self.candidates.selection, selection.clone());
        if earlier == *selection { Ok(()) } else { self.reselect() }
    }

    /// Chooses the outputs for the last time, and refuses an id that no value has.
    pub(in crate::odla) fn settle_outputs(&mut self) -> Result<()> {
        let Candidates { selection, named, .. } = &self.candidates;
        if *selection == Selection::default() {
            return Ok(());
        }
        let names: HashSet<_> = named.iter().map(|named| named.id.name()).collect();
        if let Some(id) = selection.outputs.iter().find(|id| !names.contains(id.as_str())) {
            let nearest = nearest(id, names.iter().map(|name| &**name));
            let problem = "no value outside branches and loops has the id";
            return Err(invalid!("\"outputs\": {problem} {id:?}; the nearest is {nearest:?}"));
        }
        self.reselect()
    }

    /// Takes the graph out with its ports, less the arguments that `outputs` has left unread.
    pub(in crate::odla) fn take_selected(&mut self) -> (Graph, Signature) {
        let (mut signature, mut graph) = (self.signature(), self.take_graph());
        if !self.candidates.selection.outputs.is_empty() {
            let mut is_read = graph.drop_unread_inputs().into_iter();
            signature.arguments.retain(|_| is_read.next() == Some(true));
        }
        (self.candidates.declared, self.candidates.named) = Default::default();
        (graph, signature)
    }

    fn reselect(&mut self) -> Result<()> {
        // The old ids stay listed until the new ones are, for a thread that is binding meanwhile.
        let Ports { list, listings: _listed, .. } =
            mem::take(&mut self.ports[Side::Output as usize]);
        for place in list.iter().filter_map(|(_, port)| port.value.place()) {
            place.unmark(Side::Output);
        }
        self.builder.take_outputs();
        let mut candidates = mem::take(&mut self.candidates);
        let exposed = self.expose_all(&mut candidates);
        self.candidates = candidates;
        exposed
    }

    /// Each candidate keeps the handle that it is given, so that the caller's stay good.
    fn expose_all(&mut self, candidates: &mut Candidates) -> Result<()> {
        let Candidates { selection, declared, named } = candidates;
        let mut exposed = HashSet::new();
        let mut expose = |output: &mut Named, again: bool| -> Result<()> {
            if exposed.insert((output.id.clone(), output.value)) || again {
                output.handle = self.expose(output)?;
            }
            Ok(())
        };
        if selection.outputs.is_empty() {
            declared.iter_mut().try_for_each(|output| expose(output, true))?;
        }
        let names = named.iter().enumerate().map(|(at, named)| (named.id.name().into_owned(), at));
        let latest: HashMap<_, _> = names.collect();
        for &at in selection.outputs.iter().filter_map(|id| latest.get(id)) {
            expose(&mut named[at], false)?;
        }
        if selection.debug && !(declared.is_empty() && selection.outputs.is_empty()) {
            named.iter_mut().try_for_each(|output| expose(output, false))?;
        }
        Ok(())
    }

    /// Makes a value the next output, and gives the handle that it has as such.
    fn expose(&mut self, Named { id, value, handle }: &Named) -> Result<Handle> {
        // A value that is an output twice gets a second handle, so that both can be bound.
        let known = handle.get::<Value>().ok();
        let is_free = known.is_some_and(|known| known.place().is_some_and(|p| !p.is(Side::Output)));
        let handle = if is_free { *handle } else { self.new_handle(*value, id) };
        self.builder.output(id.name(), *value);
        self.add_port(Side::Output, handle).map(|()| handle)
    }
}
