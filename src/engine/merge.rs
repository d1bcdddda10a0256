//! Dynamic batching: runs several workspaces as one, where that provably gives each its own results.

use std::collections::HashMap;
use std::{mem, ptr};

use super::program::Program;
use super::run::Extent;
use super::wiring::ResultId;
use super::workspace::Workspace;
use crate::error::{Result, error};
use crate::graph::{RowLayout, ValueType};
use crate::plan::{Input, Watcher};
use crate::tensor::{DType, Shape};

/// A proof is a few words, but a server may see any number of shapes.
const KEPT_PROOFS: usize = 256;

/// The memory and the proofs for merged runs.
#[derive(Default)]
pub struct Merger {
    workspace: Workspace,
    /// By the program, and the shapes of one row.
    proofs: HashMap<(u64, Vec<Shape>), Option<Vec<RowLayout>>>,
}

impl Merger {
    /// Whether two runs could be rows of one batch: their batched inputs differ in the first size
    /// alone, and the others are equal.
    pub fn fit_together(program: &Program, a: &Workspace, b: &Workspace) -> bool {
        let fits = |((a, ty), b): (Typed, &Input)| {
            if ty.is_batched() {
                return a.shape()[1..] == b.shape()[1..];
            }
            let (a_bytes, b_bytes) = (a.bytes(ty.dtype), b.bytes(ty.dtype));
            a.shape() == b.shape() && (ptr::eq(a_bytes, b_bytes) || a_bytes == b_bytes)
        };
        rows(program, a).and(rows(program, b)).is_some()
            && typed(program, a).zip(&b.inputs).all(fits)
    }

    /// Where the rows lie in each output, if they are independent in runs that fit with this one.
    pub fn proof(&mut self, program: &Program, run: &Workspace) -> Option<Vec<RowLayout>> {
        rows(program, run)?;
        if self.proofs.len() == KEPT_PROOFS {
            self.proofs.clear();
        }
        let prove = || {
            let (graph, shapes) =
                (program.graph().ok()?, Vec::from_iter(run.inputs.iter().map(Input::shape)));
            let has_text = program.ports.iter().flatten().any(|(_, ty)| ty.dtype == DType::Str);
            graph.independent_rows(&shapes).filter(|_| !has_text)
        };
        let row =
            typed(program, run).map(|(x, ty)| x.shape()[usize::from(ty.is_batched())..].into());
        self.proofs.entry((program.id, row.collect())).or_insert_with(prove).clone()
    }

    /// Runs workspaces that fit together as one batch. If that fails, no caller's memory has changed.
    /// Otherwise it gives the outcome of handing each its rows.
    pub fn run(
        &mut self,
        program: &Program,
        runs: &mut [&mut Workspace],
        watcher: &mut dyn Watcher,
    ) -> Result<Vec<Result<()>>> {
        let counts: Option<Vec<_>> = runs.iter().map(|run| rows(program, run)).collect();
        let (counts, layouts) = (counts.zip(self.proof(program, runs[0])))
            .ok_or_else(|| error!(Internal, "the requests cannot be merged"))?;
        let (total, batch) = (counts.iter().sum(), &mut self.workspace);
        batch.arena.allocator.clone_from(&runs[0].arena.allocator);
        let inputs = batch.operands().0;
        inputs.resize(runs[0].inputs.len(), Input::Absent);
        for (index, (first, ty)) in typed(program, runs[0]).enumerate() {
            inputs[index] = match mem::replace(&mut inputs[index], Input::Absent) {
                _ if !ty.is_batched() => first.clone(),
                spare => {
                    let mut stacked = spare.into_tensor()?;
                    let shape = [&[total], &first.shape()[1..]].concat();
                    let parts = runs.iter().map(|run| run.inputs[index].bytes(ty.dtype));
                    concatenate(parts, stacked.overwrite(ty.dtype, &shape)?);
                    Input::Owned(stacked)
                }
            };
        }
        program.run(batch, Extent { part: 0, progress: None, threads: usize::MAX }, watcher)?;
        let mut end = 0;
        let hand_out = |(run, count): (&mut &mut Workspace, usize)| {
            end += count;
            hand_out(batch, &layouts, [end - count, count, total], run)
        };
        Ok(runs.iter_mut().zip(counts).map(hand_out).collect())
    }

    /// Runs batches of up to `most` copies of a run, if those can be merged, so that they get plans.
    pub fn rehearse(program: &Program, run: &Workspace, most: usize, watcher: &mut dyn Watcher) {
        let copy = |_| Workspace { inputs: run.inputs.clone(), ..Workspace::default() };
        let (mut copies, mut merger) = (Vec::from_iter((0..most).map(copy)), Self::default());
        let mut runs: Vec<_> = copies.iter_mut().collect();
        (2..=most).for_each(|count| drop(merger.run(program, &mut runs[..count], watcher)));
    }
}

/// Leaves `own` as its own run would have, given `count` rows from `first` on, of a batch of `total`.
fn hand_out(
    batch: &Workspace,
    layouts: &[RowLayout],
    [first, count, total]: [usize; 3],
    own: &mut Workspace,
) -> Result<()> {
    // No program has such an id.
    let (id, state) = (u64::MAX - layouts.len() as u64, &mut own.state);
    state.meet(id, 1, || (0..layouts.len()).map(|index| ResultId { block: 0, index }).collect());
    state.blocks[0].reserve(layouts.len())?;
    state.done = 0;
    for (index, (layout, result)) in layouts.iter().zip(&mut state.blocks[0].results).enumerate() {
        let all =
            batch.result(index).ok_or_else(|| error!(Internal, "the batch lost an output"))?;
        let mut shape = Shape::from(all.shape());
        shape[layout.axis] = shape[layout.axis] / total * count;
        let target = result.overwrite(all.dtype(), &shape)?;
        if !target.is_empty() {
            let row = all.bytes().len() / layout.sweeps / total;
            let sweeps = all.bytes().chunks(row * total);
            concatenate(sweeps.map(|sweep| &sweep[row * first..][..row * count]), target);
        }
        own.outputs.get(index).map_or(Ok(()), |output| output.write(result))?;
    }
    state.done = 1;
    for (output, listener) in &own.listeners {
        let result = &state.blocks[0].results[*output];
        listener(result.dtype(), result.shape(), result.bytes());
    }
    Ok(())
}

/// An input, with the type that the program declares for it.
type Typed<'a> = (&'a Input, &'a ValueType);

fn typed<'a>(program: &'a Program, run: &'a Workspace) -> impl Iterator<Item = Typed<'a>> {
    run.inputs.iter().zip(program.ports[0].iter().map(|(_, ty)| ty))
}

/// The batch size of a run, if its batched inputs agree on one above 0.
fn rows(program: &Program, run: &Workspace) -> Option<usize> {
    let batched = typed(program, run).filter(|(_, ty)| ty.is_batched());
    let mut sizes = batched.map(|(input, _)| input.shape()[0]);
    sizes.next().filter(|&rows| rows > 0 && sizes.all(|size| size == rows))
}

fn concatenate<'a>(parts: impl Iterator<Item = &'a [u8]>, mut target: &mut [u8]) {
    for part in parts {
        target.split_off_mut(..part.len()).unwrap_or_default().copy_from_slice(part);
    }
}
