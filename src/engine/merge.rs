//! Runs several jobs as one batch, where that provably gives each its own results.

use std::collections::HashMap;

use super::{Program, Workspace};
use crate::error::{Result, error};
use crate::graph::{Graph, RowLayout};
use crate::plan::{Input, Output, Watcher};
use crate::tensor::{DType, Shape, Tensor};

/// A proof is a few words, but a server may see any number of shapes.
const KEPT_PROOFS: usize = 256;

/// All that is one caller's own in a run.
pub struct Job<'a> {
    /// The inputs.
    pub inputs: &'a [Input],
    /// Where the outputs go. Those beyond the end are unbound.
    pub outputs: &'a [Output],
    /// The working memory.
    pub workspace: &'a mut Workspace,
}

/// The memory and the proofs for merged runs of one program.
#[derive(Default)]
pub struct Merger {
    inputs: Vec<Input>,
    workspace: Workspace,
    /// By the shapes of one row.
    proofs: HashMap<Vec<Shape>, Option<Vec<RowLayout>>>,
}

impl Merger {
    /// Whether jobs with inputs `a` and `b` could be rows of one batch: their batched inputs differ
    /// in the first size alone, and the others are equal.
    pub fn fit_together(program: &Program, a: &[Input], b: &[Input]) -> bool {
        let graph = &program.ports;
        let fits = |(index, (a, b)): (usize, (&Input, &Input))| {
            if graph.is_batched(index) {
                return a.shape()[1..] == b.shape()[1..];
            }
            let dtype = graph[graph.inputs()[index].value].dtype;
            let (a_bytes, b_bytes) = (a.bytes(dtype), b.bytes(dtype));
            a.shape() == b.shape() && (std::ptr::eq(a_bytes, b_bytes) || a_bytes == b_bytes)
        };
        rows(graph, a).and(rows(graph, b)).is_some() && a.iter().zip(b).enumerate().all(fits)
    }

    /// Whether the rows are independent in jobs whose inputs fit together with these.
    pub fn can_merge(&mut self, program: &Program, inputs: &[Input]) -> bool {
        program.graph().is_ok_and(|graph| self.proof(&graph, inputs).is_some())
    }

    fn proof(&mut self, graph: &Graph, inputs: &[Input]) -> Option<Vec<RowLayout>> {
        rows(graph, inputs)?;
        let of_one_row = |(index, input): (usize, &Input)| {
            Shape::from(&input.shape()[usize::from(graph.is_batched(index))..])
        };
        if self.proofs.len() == KEPT_PROOFS {
            self.proofs.clear();
        }
        let prove = || {
            let mut ports = graph.inputs().iter().chain(graph.outputs());
            let shapes: Vec<_> = inputs.iter().map(Input::shape).collect();
            let has_text = ports.any(|port| graph[port.value].dtype == DType::Str);
            graph.independent_rows(&shapes).filter(|_| !has_text)
        };
        let key = inputs.iter().enumerate().map(of_one_row).collect();
        self.proofs.entry(key).or_insert_with(prove).clone()
    }

    /// Runs jobs that fit together as one batch. If that fails, no caller's memory has changed.
    /// Otherwise it gives the outcome of handing each job its rows.
    pub fn run(
        &mut self,
        program: &Program,
        jobs: &mut [Job],
        watcher: &mut dyn Watcher,
    ) -> Result<Vec<Result<()>>> {
        let graph = &*program.graph()?;
        let counts: Option<Vec<_>> = jobs.iter().map(|job| rows(graph, job.inputs)).collect();
        let (counts, layouts) = (counts.zip(self.proof(graph, jobs[0].inputs)))
            .ok_or_else(|| error!(Internal, "the requests cannot be merged"))?;
        let total = counts.iter().sum();
        self.stack(graph, jobs, total)?;
        self.workspace.arena.allocator.clone_from(&jobs[0].workspace.arena.allocator);
        program.run_watched(&self.inputs, &[], &mut self.workspace, watcher)?;
        let mut first = 0;
        let hand_out = |(job, count): (&mut Job, usize)| {
            first += count;
            self.hand_out(&layouts, Share { first: first - count, count, total }, job)
        };
        Ok(jobs.iter_mut().zip(counts).map(hand_out).collect())
    }

    /// Makes the inputs of the batch.
    fn stack(&mut self, graph: &Graph, jobs: &[Job], total: usize) -> Result<()> {
        self.inputs.resize(graph.inputs().len(), Input::Owned(Tensor::zeros(DType::U8, &[0])?));
        for (index, (input, port)) in self.inputs.iter_mut().zip(graph.inputs()).enumerate() {
            let (Input::Owned(stacked), true) = (&mut *input, graph.is_batched(index)) else {
                input.clone_from(&jobs[0].inputs[index]);
                continue;
            };
            let (dtype, mut shape) =
                (graph[port.value].dtype, Shape::from(jobs[0].inputs[index].shape()));
            shape[0] = total;
            concatenate(
                jobs.iter().map(|job| job.inputs[index].bytes(dtype)),
                stacked.overwrite(dtype, &shape)?,
            );
        }
        Ok(())
    }

    /// Leaves a job as its own run would have.
    fn hand_out(&self, layouts: &[RowLayout], share: Share, job: &mut Job) -> Result<()> {
        let results = job.workspace.foreign_outputs(layouts.len())?;
        for (index, (&layout, result)) in layouts.iter().zip(results).enumerate() {
            let batch = self.workspace.output(index);
            let batch = batch.ok_or_else(|| error!(Internal, "the batch lost output {index}"))?;
            share.copy(batch, layout, result)?;
            job.outputs.get(index).map_or(Ok(()), |output| output.write(result))?;
        }
        for index in 0..layouts.len() {
            job.workspace
                .output(index)
                .inspect(|result| job.workspace.listeners.tell(index, result));
        }
        Ok(())
    }
}

/// The batch size of a job, if its batched inputs agree on one above 0.
fn rows(graph: &Graph, inputs: &[Input]) -> Option<usize> {
    let batched = inputs.iter().enumerate().filter(|&(index, _)| graph.is_batched(index));
    let mut sizes = batched.map(|(_, input)| input.shape()[0]);
    sizes.next().filter(|&rows| rows > 0 && sizes.all(|size| size == rows))
}

/// `count` rows from `first` on, of a batch of `total`.
#[derive(Clone, Copy)]
struct Share {
    first: usize,
    count: usize,
    total: usize,
}

impl Share {
    fn copy(self, batch: &Tensor, layout: RowLayout, own: &mut Tensor) -> Result<()> {
        let mut shape = Shape::from(batch.shape());
        shape[layout.axis] = shape[layout.axis] / self.total * self.count;
        let target = own.overwrite(batch.dtype(), &shape)?;
        if !target.is_empty() {
            let row = batch.bytes().len() / layout.sweeps / self.total;
            let sweeps = batch.bytes().chunks(row * self.total);
            concatenate(sweeps.map(|sweep| &sweep[row * self.first..][..row * self.count]), target);
        }
        Ok(())
    }
}

fn concatenate<'a>(parts: impl Iterator<Item = &'a [u8]>, target: &mut [u8]) {
    let mut end = 0;
    for part in parts {
        target[end..][..part.len()].copy_from_slice(part);
        end += part.len();
    }
}
