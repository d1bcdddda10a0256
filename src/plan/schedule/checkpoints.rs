//! Sublinear memory: what leads up to the peak is cut into stretches. Of the values that outlast
//! the peak, only those that one stretch hands to another are kept, and the rest are computed again.
//!
//! No step runs more than twice. This follows Chen et al., "Training deep nets with sublinear
//! memory cost", 2016.

use super::Schedule;
use super::replay::{History, Replay};
use crate::plan::usage;

/// The schedule with the lowest peak, of those for a range of numbers of stretches.
pub fn sublinear(schedule: Schedule) -> Schedule {
    let (histories, usage) = (History::all(&schedule), schedule.usage(0..schedule.steps.len()));
    let Some(peak) = (0..usage.len()).max_by_key(|&time| usage[time]) else { return schedule };
    let ascent = Ascent::new(&schedule, &histories, peak);
    let counts = std::iter::successors(Some(2), |count| Some(count + 1 + count / 3));
    let (mut best, mut lowest) = (None, schedule.peak());
    for count in counts.take_while(|&count| count <= 2 * peak.isqrt()) {
        let rival = ascent.replay(&ascent.cuts(count));
        let peak = rival.peak();
        if peak < lowest {
            (best, lowest) = (Some(rival), peak);
        }
    }
    best.unwrap_or(schedule)
}

/// The steps before the peak.
struct Ascent<'a> {
    schedule: &'a Schedule,
    histories: &'a [History],
    peak: usize,
    /// For each step, the bytes that earlier ones have made for use from the peak on.
    saved: Vec<usize>,
    /// For each step, the bytes that a cut before it would make checkpoints.
    crossing: Vec<usize>,
}

impl<'a> Ascent<'a> {
    fn new(schedule: &'a Schedule, histories: &'a [History], peak: usize) -> Self {
        let made = schedule.buffers.iter().zip(histories).filter_map(|(buffer, history)| {
            let born = *history.writers.first().filter(|&&step| step < peak)?;
            Some((buffer.room(), born + 1, history))
        });
        let outlasting = made.clone().filter(|(.., history)| history.next_read(peak).is_some());
        let saved = usage(peak, outlasting.map(|(room, from, _)| (room, from..peak)));
        let spans = made.map(|(room, from, history)| (room, from..last_use(history, peak) + 1));
        Self { schedule, histories, peak, saved, crossing: usage(peak, spans) }
    }

    /// The first steps of all but the first of `count` stretches that save about as much. Each lies
    /// where the least is handed on, near its ideal place.
    fn cuts(&self, count: usize) -> Vec<usize> {
        let total = self.saved.last().copied().unwrap_or(0);
        let reaching = |quarters: usize| {
            self.saved.partition_point(|&saved| saved < total / (4 * count) * quarters)
        };
        let cut = |number: usize| {
            let [from, ideal, to] = [4 * number - 1, 4 * number, 4 * number + 1].map(reaching);
            let near = from..self.peak.min(to + 1);
            near.min_by_key(|&step| (self.crossing[step], step.abs_diff(ideal)))
        };
        let mut cuts: Vec<_> = (1..count).filter_map(cut).collect();
        cuts.dedup();
        cuts
    }

    /// The schedule that forgets, at each cut, what only the stretch before it has used.
    fn replay(&self, cuts: &[usize]) -> Schedule {
        let Self { schedule, histories, peak, .. } = *self;
        let (mut replay, mut start) = (Replay::new(schedule, histories), 0);
        for step in 0..schedule.steps.len() {
            if cuts.binary_search(&step).is_ok() {
                for buffer in schedule.steps[start..step].iter().flat_map(|step| step.writes()) {
                    let history = &histories[buffer];
                    let is_local = history.is_written_by(step) && last_use(history, peak) < step;
                    if is_local && history.is_repeatable && schedule.buffers[buffer].room() > 0 {
                        replay.forget(buffer);
                    }
                }
                start = step;
            }
            replay.prerequisites(step).into_iter().for_each(|step| replay.repeat(step));
            replay.run(step);
        }
        replay.written
    }
}

/// The last step before `end` that uses a buffer.
fn last_use(history: &History, end: usize) -> usize {
    let uses = history.writers.iter().chain(&history.readers);
    uses.copied().filter(|&step| step < end).max().unwrap_or(0)
}
