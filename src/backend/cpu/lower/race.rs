//! Finds the fastest candidate, on a machine that may be doing other things too.
//!
//! The candidates take turns, so that a slow spell hits them all. Each counts by its best time,
//! which is the one least disturbed, and after each heat the slower half drops out.

use std::fmt;
use std::time::{Duration, Instant};

use bytemuck::{cast_slice, cast_slice_mut};
use odla_kernels::{Algorithm, Blocks, Buffer, Exec, Team};

use crate::backend::cpu::Kernel;
use crate::error::Result;

/// The turns of each candidate in the first heat. Each later heat has twice as many.
const FIRST_TURNS: usize = 4;
/// Those that meet the usual candidate in the last heat, and their turns in it.
const FINALISTS: usize = 4;
const FINAL_TURNS: usize = 24;
/// A turn repeats a short kernel for this long, so that the clock's own cost does not count.
const TURN: Duration = Duration::from_micros(100);
/// What another candidate must save over the usual one. Less than this is noise.
const MARGIN: f64 = 0.02;

/// One way to compute a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    /// A matrix product is always direct.
    pub algorithm: Algorithm,
    /// Its tile and blocking.
    pub blocks: Blocks,
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.algorithm.name(), self.blocks)
    }
}

/// A step that can be computed in several ways.
pub(super) struct Problem<'a> {
    /// All that its time depends on, besides the machine.
    pub description: String,
    /// The usual one comes first.
    pub candidates: Vec<Choice>,
    /// The floats in each operand, and last in the result.
    pub lens: &'a [usize],
    pub kernel: &'a dyn Fn(Choice) -> Result<Box<dyn Kernel>>,
}

struct Runner {
    choice: Choice,
    kernel: Box<dyn Kernel>,
    /// In seconds.
    best: f64,
}

/// Made-up operands, and room for the result and the scratch.
struct Track {
    operands: Vec<Buffer<f32>>,
    result: Buffer<f32>,
    scratch: Buffer<f32>,
}

impl Track {
    fn take_turn(&mut self, runner: &mut Runner, team: &Team) -> Result<()> {
        let operands: Vec<&[u8]> = self.operands.iter().map(|floats| cast_slice(floats)).collect();
        let (results, mut runs) = (&mut [cast_slice_mut(&mut self.result)], 0);
        let start = Instant::now();
        while runs == 0 || start.elapsed() < TURN {
            runner.kernel.run(
                &mut Exec { team, scratch: &mut self.scratch },
                &operands,
                results,
            )?;
            runs += 1;
        }
        runner.best = runner.best.min(start.elapsed().as_secs_f64() / f64::from(runs));
        Ok(())
    }
}

/// Pages that were never written are all one page, which would never miss the cache.
fn touched(len: usize) -> Result<Buffer<f32>> {
    let mut buffer = Buffer::zeroed(len)?;
    buffer.fill(0.5);
    Ok(buffer)
}

/// The fastest of two or more candidates.
pub(super) fn fastest(problem: &Problem, team: &Team) -> Result<Choice> {
    let enter = |&choice| Ok(Runner { choice, kernel: (problem.kernel)(choice)?, best: f64::MAX });
    let mut others = problem.candidates.iter().map(enter).collect::<Result<Vec<_>>>()?;
    let scratch_len = others.iter().map(|runner| runner.kernel.scratch_len(team.threads())).max();
    let (operand_lens, result_len) = problem.lens.split_at(problem.lens.len() - 1);
    let mut track = Track {
        operands: operand_lens.iter().map(|&len| touched(len)).collect::<Result<_>>()?,
        result: touched(result_len[0])?,
        scratch: touched(scratch_len.unwrap_or(0))?,
    };
    let mut usual = others.remove(0);
    let mut turns = FIRST_TURNS;
    loop {
        let is_final = others.len() <= FINALISTS;
        for _ in 0..if is_final { FINAL_TURNS } else { turns } {
            track.take_turn(&mut usual, team)?;
            others.iter_mut().try_for_each(|runner| track.take_turn(runner, team))?;
            // What ran just before counts too, so none always follows the usual one.
            others.rotate_left(1);
        }
        others.sort_by(|a, b| a.best.total_cmp(&b.best));
        if is_final {
            break;
        }
        others.truncate(others.len().div_ceil(2).max(FINALISTS));
        turns *= 2;
    }
    for Runner { choice, best, .. } in [&usual].into_iter().chain(&others) {
        log::debug!("{}: {choice} takes {:.1} us", problem.description, best * 1e6);
    }
    let wins = others[0].best < usual.best * (1.0 - MARGIN);
    Ok(if wins { others[0].choice } else { usual.choice })
}
