//! The outputs that the build options put in place of the declared ones, or after them.
//!
//! A caller binds outputs before anything is compiled, so they are chosen here, again whenever the
//! options or the declared outputs change.

use std::collections::{HashMap, HashSet};
use std::mem;

use super::{GraphBuilder, Ports};
use crate::error::{Result, invalid, nearest};
use crate::graph::{self, Graph};
use crate::odla::config::Selection;
use crate::odla::handle::Handle;
use crate::odla::value::Value;
use crate::passes::SourceWeights;
use crate::session::{Id, Side, Signature};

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
    pub selection: Selection,
    pub declared: Vec<Named>,
    /// All that have an id, oldest first.
    pub named: Vec<Named>,
}

impl GraphBuilder {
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
    pub fn select(&mut self, selection: Selection) -> Result<()> {
        self.candidates.selection = selection;
        self.reselect()
    }

    /// Chooses the outputs for compiling, and refuses an id that no value has or a graph with none.
    pub fn settle_outputs(&mut self) -> Result<()> {
        let Candidates { selection, named, .. } = &self.candidates;
        if *selection == Selection::default() {
            return self.expect_whole();
        }
        let names: HashSet<_> = named.iter().map(|named| named.id.name()).collect();
        if let Some(id) = selection.outputs.iter().find(|id| !names.contains(id.as_str())) {
            let nearest = nearest(id, names.iter().map(|name| &**name));
            let problem = "no value outside branches and loops has the id";
            return Err(invalid!("\"outputs\": {problem} {id:?}; the nearest is {nearest:?}"));
        }
        self.reselect().and_then(|()| self.expect_whole())
    }

    /// The graph with its ports, less the arguments that `outputs` has left unread. Given `weights`,
    /// it is a copy, and the one that stays follows those into their packed form.
    pub fn selected(&mut self, weights: Option<&mut SourceWeights>) -> Result<(Graph, Signature)> {
        let (mut signature, is_whole) =
            (self.signature(), self.candidates.selection.outputs.is_empty());
        let mut graph = match weights {
            Some(weights) => weights.lend(&mut self.graph)?,
            None => self.take_graph(),
        };
        if !is_whole {
            let mut is_read = graph.drop_unread_inputs().into_iter();
            signature.arguments.retain(|_| is_read.next() == Some(true));
        }
        Ok((graph, signature))
    }

    fn reselect(&mut self) -> Result<()> {
        // The old ids stay listed until the new ones are, for a thread that is binding meanwhile.
        let Ports { handles, listings: _listed, .. } =
            mem::take(&mut self.ports[Side::Output as usize]);
        for value in handles.iter().filter_map(|handle| handle.find::<Value>()) {
            value.place().inspect(|place| place.mark(Side::Output, false));
        }
        self.graph.take_outputs();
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
        self.graph.output(id.name(), *value);
        self.add_port(Side::Output, handle).map(|()| handle)
    }
}
