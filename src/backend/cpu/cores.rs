//! Follows the `core` hints: such a step is not split, and runs beside those of other cores.

use std::collections::HashSet;

use smallvec::SmallVec;

use super::waves::wave;
use crate::backend::{Hints, Options};
use crate::error::{Result, invalid};
use crate::plan::Saving;
use crate::plan::Step;
use crate::plan::schedule::Operation;

/// Steps of different cores, which run in the place of the first of them.
#[derive(Default)]
struct Group {
    members: Vec<Operation>,
    cores: Vec<usize>,
    /// The steps without a core since the first member.
    later: Vec<Operation>,
    /// The buffers that the members and those steps write.
    written: HashSet<usize>,
}

impl Group {
    fn admits(&self, step: &Operation, core: usize) -> bool {
        let inputs: usize = self.members.iter().chain([step]).map(|step| step.inputs.len()).sum();
        !self.cores.contains(&core)
            && !step.touches().any(|buffer| self.written.contains(&buffer))
            && self.members.len() < Step::USUAL_OUTPUTS
            && inputs <= Step::USUAL_INPUTS
    }

    fn close(&mut self, steps: &mut Vec<Operation>) {
        let Self { members, later, .. } = std::mem::take(self);
        steps.extend((!members.is_empty()).then(|| wave(members)).into_iter().chain(later));
    }
}

/// The same work, with each step that has a core in a wave.
pub fn assign_cores(steps: Vec<Operation>, options: &Options) -> Result<Vec<Operation>> {
    if options.hints.0.values().all(|hint| hint.core.is_none()) {
        return Ok(steps);
    }
    // The members of a wave could not be run again singly.
    let (may_join, stays) = (options.memory.saving == Saving::None, options.order.names_step());
    let (mut assigned, mut group) = (Vec::new(), Group::default());
    for step in steps {
        let core = core_of(&step, &options.hints)?;
        if core.is_some_and(|core| !may_join || stays(&step) || !group.admits(&step, core)) {
            group.close(&mut assigned);
        }
        if core.is_none() && group.members.is_empty() {
            assigned.push(step);
            continue;
        }
        group.written.extend(step.writes());
        group.cores.extend(core);
        if core.is_some() { group.members.push(step) } else { group.later.push(step) }
    }
    group.close(&mut assigned);
    Ok(assigned)
}

fn core_of(step: &Operation, hints: &Hints) -> Result<Option<usize>> {
    let hinted = step.nodes().filter_map(|id| Some((id, hints.0.get(id)?.core?)));
    let hinted: SmallVec<[_; 2]> = hinted.collect();
    let Some(&(id, core)) = hinted.first() else { return Ok(None) };
    if let Some((other, own)) = hinted.iter().find(|&&(_, own)| own != core) {
        let error = invalid!("its core is {core}, but it is fused with {other:?} of core {own}");
        return Err(Hints::blame(id, error));
    }
    if step.outputs.len() != 1 || !step.kernel.is_pure() {
        let error = invalid!("a step of {:?} cannot be given a core", step.kernel.name());
        return Err(Hints::blame(id, error));
    }
    Ok(Some(core))
}
