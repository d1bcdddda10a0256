//! TVM's standalone runtime, whose caller copies tensors in and out of one storage pool.
//!
//! Its programs set their weights like inputs, and count on each node running, on buffers that stay
//! where they are. So it walks the graph over that pool, and has no plan.

#![expect(unsafe_code, reason = "hands the buffers of the pool to TVM's kernels")]

use std::sync::{Mutex, MutexGuard, TryLockError};
use std::{ptr, slice};

use super::handle::Object;
use crate::backend::external::dlpack::DlTensor;
use crate::backend::external::tvm::workspace::Loan;
use crate::backend::external::tvm::{EntryType, Function, Module, NOP};
use crate::error::{Error, Result, error, invalid};
use crate::formats::tvm::{Entry, TvmGraph};
use crate::tensor::Buffer;

impl Object for Module {
    const KIND: &str = "a TVM module";
}

/// What the handle of a standalone runtime stands for.
pub struct MicroRuntime {
    graph: TvmGraph,
    state: Mutex<State>,
}

impl Object for MicroRuntime {
    const KIND: &str = "a TVM runtime";
}

/// Room for the largest entry of one storage id.
struct Storage {
    /// The only way to the bytes, since the steps keep copies of it.
    start: *mut u8,
    _buffer: Buffer<u8>,
}

impl Storage {
    fn new(size: usize) -> Result<Self> {
        let mut buffer = Buffer::zeroed(size)?;
        Ok(Self { start: buffer.as_mut_ptr(), _buffer: buffer })
    }
}

/// The call of one node, ready to be made.
struct Step {
    node: usize,
    function: Function,
    arguments: Vec<*const DlTensor>,
    /// What the arguments point to, and what that points to.
    _described: (Vec<DlTensor>, Vec<EntryType>),
}

impl Step {
    fn new(node: usize, function: Function, entries: Vec<(&Storage, EntryType)>) -> Self {
        let (places, types): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
        let tensors: Vec<_> = types.iter().zip(places).map(|(ty, at)| ty.at(at.start)).collect();
        let arguments = tensors.iter().map(ptr::from_ref).collect();
        Self { node, function, arguments, _described: (tensors, types) }
    }
}

struct State {
    /// By storage id.
    pool: Vec<Storage>,
    steps: Vec<Step>,
    /// The inputs that were refused and have not been set since. A program that checks nothing
    /// must not be given the results for earlier ones.
    refused: Vec<(usize, Error)>,
    has_results: bool,
}

// SAFETY: its pointers are to memory that it owns.
unsafe impl Send for State {}

impl State {
    /// The bytes of an entry of the graph that it was made for.
    fn bytes(&mut self, Entry { ty, storage }: &Entry) -> &mut [u8] {
        // SAFETY: the storage has room for each of its entries, and no step runs while it is lent.
        unsafe { slice::from_raw_parts_mut(self.pool[*storage].start, ty.size()) }
    }
}

impl MicroRuntime {
    /// A runtime for the graph in `json`, whose pool is all zeros.
    pub fn new(json: &[u8], module: &Module) -> Result<Self> {
        let (graph, mut steps) = (TvmGraph::parse(json)?, Vec::new());
        let mut sizes = vec![0; graph.entries.len()];
        for Entry { ty, storage } in &graph.entries {
            sizes[*storage] = ty.size().max(sizes[*storage]);
        }
        let pool: Vec<_> = sizes.into_iter().map(Storage::new).collect::<Result<_>>()?;
        for (index, node) in graph.nodes.iter().enumerate() {
            let Some(call) = node.call.as_ref().filter(|call| call.function != NOP) else {
                continue;
            };
            let function = module.function(&call.function).map_err(|error| node.blame(error))?;
            let entries = call.inputs.iter().copied().chain(node.outputs.clone());
            let argument = |entry: &Entry| (&pool[entry.storage], call.argument_type(entry));
            let arguments = entries.map(|entry| argument(&graph.entries[entry])).collect();
            steps.push(Step::new(index, function, arguments));
        }
        let state = Mutex::new(State { pool, steps, refused: Vec::new(), has_results: false });
        Ok(Self { graph, state })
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
        let entry = &self.graph.entries[input.outputs.start];
        state.refused.retain(|(refused, _)| *refused != node);
        fill(&entry.ty, state.bytes(entry)).map_err(|error| {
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
        let _loan = Loan::begin();
        for Step { node, function, arguments, .. } in &state.steps {
            // SAFETY: each buffer is aligned, has room for all its entries, and is held by us.
            let called = unsafe { function.call_alone(arguments) };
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
        let entry = &self.graph.entries[pick(&self.graph.heads, index, "output")?];
        let mut state = self.hold()?;
        let read = match state.has_results {
            true => read(&entry.ty, state.bytes(entry)),
            false => Err(error!(Failure, "the runtime has not run, or its last run failed")),
        };
        read.map_err(|error| error.within(format_args!("output {index}")))
    }
}

fn pick(list: &[usize], index: i32, what: &str) -> Result<usize> {
    let found = usize::try_from(index).ok().and_then(|index| list.get(index).copied());
    found.ok_or_else(|| invalid!("expected an {what} index below {}, found {index}", list.len()))
}
