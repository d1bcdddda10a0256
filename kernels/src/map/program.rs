//! The steps of a map, and the registers that hold their results.

use super::affine::Affine;
use super::{Binary, Comparison, Unary};

/// What a step reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operand {
    /// The input with this index.
    Input(usize),
    /// The same value for every element.
    Constant(f32),
    /// The result of the earlier step with this index.
    Step(usize),
}

/// One operator of a map.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MapStep {
    /// A function of one operand.
    Unary(Unary, Operand),
    /// A function of two operands.
    Binary(Binary, Operand, Operand),
    /// The third operand where a comparison of the first two holds, and else the fourth.
    Select(Comparison, [Operand; 4]),
}

impl MapStep {
    pub(super) fn operands(&self) -> impl Iterator<Item = Operand> {
        let (operands, count) = match *self {
            Self::Unary(_, x) => ([x; 4], 1),
            Self::Binary(_, a, b) => ([a, b, b, b], 2),
            Self::Select(_, all) => (all, 4),
        };
        operands.into_iter().take(count)
    }
}

/// One loop over a chunk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pass {
    Step(MapStep),
    Affine(Affine),
}

/// The register of each step that has one, the number of registers, and the loops.
pub(super) fn compile(steps: &[MapStep]) -> (Vec<usize>, usize, Vec<(Pass, usize)>) {
    let last_reader = last_readers(steps);
    let (registers, count) = assign_registers(steps, &last_reader);
    (registers, count, passes(steps, &last_reader))
}

/// The last step that reads each one, or else itself.
///
/// # Panics
/// If a step reads itself or a later one.
fn last_readers(steps: &[MapStep]) -> Vec<usize> {
    let mut last_reader: Vec<usize> = (0..steps.len()).collect();
    for (index, step) in steps.iter().enumerate() {
        for operand in step.operands() {
            if let Operand::Step(source) = operand {
                assert!(source < index, "step {index} reads step {source}");
                last_reader[source] = index;
            }
        }
    }
    last_reader
}

/// The loops that do the steps, each with the step whose result it gives.
fn passes(steps: &[MapStep], last_reader: &[usize]) -> Vec<(Pass, usize)> {
    let mut passes = Vec::<(Pass, usize)>::new();
    while let next = passes.last().map_or(0, |&(_, last)| last + 1)
        && next < steps.len()
    {
        let affine = Affine::starting_at(steps, next, last_reader);
        passes.push(
            affine.map_or((Pass::Step(steps[next]), next), |(own, last)| (Pass::Affine(own), last)),
        );
    }
    passes
}

/// Gives the steps registers, reusing those whose value is dead. Returns them and how many there
/// are. The last steps get none: the output takes a result that only unary steps change further.
fn assign_registers(steps: &[MapStep], last_reader: &[usize]) -> (Vec<usize>, usize) {
    let mut in_output = steps.len() - 1;
    while matches!(steps[in_output], MapStep::Unary(_, Operand::Step(x)) if x + 1 == in_output) {
        in_output -= 1;
    }
    // For each register, the step from which it may be overwritten.
    let mut free_from = Vec::new();
    let registers = (0..in_output).map(|index| {
        let register = free_from.iter().position(|&from| from <= index).unwrap_or_else(|| {
            free_from.push(0);
            free_from.len() - 1
        });
        free_from[register] = last_reader[index];
        register
    });
    (registers.collect(), free_from.len())
}
