//! TVM's standalone runtime, whose caller copies tensors in and out of one storage pool.
//!
//! Its programs set their weights like inputs, and count on each node running, on buffers that stay
//! where they are. So it walks the graph over that pool, and has no plan.

#![expect(unsafe_code, reason = "hands the buffers of the pool to TVM's kernels")]

use std::sync::{Mutex, MutexGuard, TryLockError};

use odla_kernels::{Buffer, FloatMode};
use smallvec::SmallVec;

use super::{Object, machine};
use crate::error::{Error, Result, error, invalid};
use crate::formats::tvm::{Entry, TvmGraph};
use crate::plan::outside::dlpack::DlTensor;
use crate::plan::outside::tvm::workspace::Loan;
use crate::plan::outside::tvm::{EntryType, Function, Module, NOP};

impl Object for Module {
    const KIND: &str = "a TVM module";
}

/// What the handle of a standalone runtime stands for.
pub(crate) struct MicroRuntime {
    graph: TvmGraph,
    steps: Vec<Step>,
    state: Mutex<State>,
}

impl Object for MicroRuntime {
    const KIND: &str = "a TVM runtime";
}

struct Step {
    node: usize,
    function: Function,
    /// The storage id and the type of each argument.
    arguments: Vec<(usize, EntryType)>,
}

struct State {
    /// For each storage id, room for the largest of its entries.
    pool: Vec<Buffer<u8>>,
    /// The inputs that were refused and have not been set since. A program that checks nothing
    /// must not be given the results for earlier ones.
    refused: Vec<(usize, Error)>,
    has_results: bool,
}

impl MicroRuntime {
    pub fn new(json: &[u8], module: &Module) -> Result<Self> {
        let (graph, mut steps) = (TvmGraph::parse(json)?, Vec::new());
        for (index, node) in graph.nodes.iter().enumerate() {
            let Some(call) = node.call.as_ref().filter(|call| call.function != NOP) else {
                continue;
            };
            let function = module.function(&call.function).map_err(|error| node.blame(error))?;
            let entries = call.inputs.iter().copied().chain(node.outputs.clone());
            let argument = |entry: &Entry| (entry.storage, call.argument_type(entry));
            let arguments = entries.map(|entry| argument(&graph.entries[entry])).collect();
            steps.push(Step { node: index, function, arguments });
        }
        let mut sizes = vec![0; graph.entries.len()];
        for Entry { ty, storage } in &graph.entries {
            sizes[*storage] = ty.size().max(sizes[*storage]);
        }
        let pool = sizes.into_iter().map(Buffer::zeroed).collect::<Result<_, _>>()?;
        let state = Mutex::new(State { pool, refused: Vec::new(), has_results: false });
        Ok(Self { graph, steps, state })
    }

    fn hold(&self) -> Result<MutexGuard<'_, State>> {
        self.state.try_lock().or_else(|refusal| match refusal {
            TryLockError::Poisoned(state) => Ok(state.into_inner()),
            TryLockError::WouldBlock => {
                Err(error!(Failure, "the runtime is in use by another call"))
            }
        })
    }

    /// Lets `fill` write the bytes of an input or a weight.
    pub fn set_input(
        &self,
        index: i32,
        fill: impl FnOnce(&EntryType, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let node = pick(&self.graph.arguments, index, "input")?;
        let (mut state, input) = (self.hold()?, &self.graph.nodes[node]);
        let Entry { ty, storage } = &self.graph.entries[input.outputs.start];
        state.refused.retain(|(refused, _)| *refused != node);
        fill(ty, &mut state.pool[*storage][..ty.size()]).map_err(|error| {
            let error = error.within(format_args!("input {index} ({:?})", input.name));
            state.refused.push((node, error.clone()));
            error
        })
    }

    /// Runs every node, with the idle threads of the pool.
    pub fn run(&self) -> Result<()> {
        let mut state = self.hold()?;
        state.has_results = false;
        if let Some((_, error)) = state.refused.first() {
            return Err(error.clone().within("an input was refused"));
        }
        let (_mode, _loan) = (FloatMode::enter(), Loan::begin());
        let (team, mut tensors) =
            (machine::pool().team(usize::MAX), SmallVec::<[DlTensor; 64]>::new());
        for Step { node, function, arguments } in &self.steps {
            tensors.clear();
            for (storage, ty) in arguments {
                tensors.push(ty.at(state.pool[*storage].as_mut_ptr()));
            }
            // SAFETY: each buffer is aligned, has room for all its entries, and is held by us.
            let called = unsafe { function.call(&team, &mut tensors) };
            called.map_err(|error| self.graph.nodes[*node].blame(error))?;
        }
        state.has_results = true;
        Ok(())
    }

    /// Lets `read` see the bytes of an output of the last run.
    pub fn output(
        &self,
        index: i32,
        read: impl FnOnce(&EntryType, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let Entry { ty, storage } = &self.graph.entries[pick(&self.graph.heads, index, "output")?];
        let state = self.hold()?;
        let read = match state.has_results {
            true => read(ty, &state.pool[*storage][..ty.size()]),
            false => Err(error!(Failure, "the runtime has not run, or its last run failed")),
        };
        read.map_err(|error| error.within(format_args!("output {index}")))
    }
}

fn pick(list: &[usize], index: i32, what: &str) -> Result<usize> {
    let found = usize::try_from(index).ok().and_then(|index| list.get(index).copied());
    found.ok_or_else(|| invalid!("expected an {what} index below {}, found {index}", list.len()))
}
