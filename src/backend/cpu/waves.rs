//! Puts independent steps side by side where each is too small to split between threads.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::kernel::planned;
use crate::backend::cpu::kernels::{Member, Wave};
use crate::plan::Step;
use crate::plan::schedule::Operation;

/// In cycles. Kernels split work above about this, and a fork and join of less gains nothing.
const WORTH_A_FORK: usize = 10_000;

/// A rough count of cycles, for a step that is too small to reach a core's peak.
fn cost(step: &Operation) -> usize {
    (step.kernel.flops() + step.outputs[0].1.len() * 2) / 8
}

fn is_small(step: &Operation) -> bool {
    // The work of an external kernel is not known, and it may split that itself.
    step.kernel.is_pure() && step.outputs.len() == 1 && cost(step) < WORTH_A_FORK
}

/// The same work, with waves. No step moves past a large one, so the arena hardly grows, or past
/// one that `stays`.
pub fn form_waves(steps: Vec<Operation>, stays: impl Fn(&Operation) -> bool) -> Vec<Operation> {
    let (mut formed, mut small) = (Vec::new(), Vec::new());
    for step in steps {
        if is_small(&step) && !stays(&step) {
            small.push(step);
        } else {
            place(std::mem::take(&mut small), &mut formed);
            formed.push(step);
        }
    }
    place(small, &mut formed);
    formed
}

/// Appends small steps level by level, where a step's level is one above all that it waits for.
fn place(steps: Vec<Operation>, formed: &mut Vec<Operation>) {
    let mut levels: Vec<Vec<Operation>> = Vec::new();
    // For each buffer, the level from which it has been written.
    let mut written = HashMap::new();
    for step in steps {
        let buffers = step.inputs.iter().chain(&step.outputs);
        let level = buffers.filter_map(|part| written.get(&part.0).copied()).max().unwrap_or(0);
        written.insert(step.outputs[0].0, level + 1);
        if level == levels.len() {
            levels.push(Vec::new());
        }
        levels[level].push(step);
    }
    for mut level in levels.into_iter().map(Vec::into_iter) {
        while level.len() > 0 {
            let mut inputs = 0;
            let ahead = level.as_slice().iter().take(Step::USUAL_OUTPUTS).take_while(|step| {
                inputs += step.inputs.len();
                inputs <= Step::USUAL_INPUTS
            });
            let (count, total) = ahead.fold((0, 0), |(n, total), step| (n + 1, total + cost(step)));
            let members = level.by_ref().take(count.max(1));
            if total >= WORTH_A_FORK {
                formed.push(wave(members.collect()))
            } else {
                formed.extend(members)
            }
        }
    }
}

/// One step in which each of `steps` has a thread.
pub fn wave(steps: Vec<Operation>) -> Operation {
    let (result, source) = (steps[0].result.clone(), steps[0].source.clone());
    let (mut inputs, mut outputs) = (SmallVec::new(), SmallVec::new());
    let mut fused = Vec::new();
    let member = |step: Operation| {
        fused.extend([step.source.clone()].into_iter().chain(step.fused));
        let first = inputs.len();
        inputs.extend(step.inputs);
        outputs.extend(step.outputs);
        Member { kernel: step.kernel, inputs: first..inputs.len(), source: step.source }
    };
    let kernel = planned(Box::new(Wave::new(steps.into_iter().map(member).collect())));
    Operation { kernel, inputs, outputs, result, source, fused }
}
