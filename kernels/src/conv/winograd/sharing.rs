//! How threads share a Winograd convolution.
//!
//! As a rule each task transforms the inputs of its own tiles. A small image has too few tiles for
//! many threads, which would all repeat that. They then transform the inputs together, in a step of
//! its own, and may take half a panel each.

use super::task::Task;
use super::{FILTER_COST, IMAGE_COST, Winograd, layout};
use crate::exec::LINE;
use crate::matmul::claims::Claims;
use crate::matmul::grid::{CROSSING_COST, Cut, Load, Work, share};
use crate::matmul::tile::panel_width;
use crate::{Disjoint, Epilogue, Exec, FloatMode};

/// With fewer threads, what they repeat costs less than meeting once more.
const SHARED_FROM: usize = 4;

/// The blocks of tasks that share their transformed inputs.
struct Shared {
    work: Work,
    cut: Cut,
}

impl Shared {
    /// The sets of tiles that have their inputs in one place.
    fn bands(&self) -> usize {
        self.work.count * self.cut.rows
    }

    /// The most tiles in each.
    fn tiles(&self) -> usize {
        self.work.rows.div_ceil(self.cut.rows)
    }

    /// The tasks that transform the inputs of each, for `threads` threads.
    fn pieces(&self, threads: usize) -> usize {
        (threads / self.bands()).clamp(1, self.tiles())
    }
}

impl Winograd {
    fn work(&self) -> Work {
        let filter = &self.geometry.filter;
        Work {
            count: filter.groups,
            rows: self.tiles(),
            columns: filter.group_outputs(),
            depth: filter.group_inputs() * self.points(),
            panel_width: panel_width(self.isa),
            row_unit: 1,
            max_rows: self.max_tiles,
            row_cost: IMAGE_COST * self.isa.lanes() / 8,
            column_cost: FILTER_COST,
            preparing: [IMAGE_COST, FILTER_COST],
            // A tile has fewer pixels than points.
            crossing_cost: CROSSING_COST / 4,
        }
    }

    /// The blocks for sharing, if that is the faster way for `threads` threads.
    fn shared(&self, threads: usize) -> Option<Shared> {
        let (own, pair) = (self.work(), 2 * self.isa.lanes());
        if threads < SHARED_FROM {
            return None;
        }
        // A strip of one vector sums in an order of its own, so no half may be one.
        let can_halve = own.columns.next_multiple_of(self.isa.lanes()).is_multiple_of(pair);
        let widths = [own.panel_width].into_iter().chain(can_halve.then_some(pair));
        let ways = widths.map(|panel_width| {
            // Reading another core's transforms takes about half as long as making them.
            let work = Work {
                panel_width,
                row_cost: own.row_cost / 2,
                preparing: [0, FILTER_COST],
                ..own
            };
            let (cut, time) = work.best(threads);
            (time + own.row_cost * (own.count * own.rows).div_ceil(threads), Shared { work, cut })
        });
        let (time, shared) = ways.min_by_key(|(time, _)| *time)?;
        (time < own.best(threads).1 && shared.cut.columns > 1 && shared.bands() <= threads)
            .then_some(shared)
    }

    pub fn load(&self, threads: usize) -> Load {
        let own @ Work { depth, .. } = self.work();
        let Some(shared) = self.shared(threads) else { return own.load(threads) };
        let transforms = depth * IMAGE_COST * shared.tiles().div_ceil(shared.pieces(threads));
        Load { busiest: transforms + shared.work.load(threads).busiest, ..own.load(1) }
    }

    /// The floats of the inputs that are shared, and those of each thread.
    fn shared_lens(&self, shared: &Shared) -> [usize; 2] {
        [shared.bands() * self.inputs_len(shared.tiles()) + LINE, self.rest_len(shared.tiles())]
    }

    pub fn scratch_len(&self, threads: usize) -> usize {
        let own = Exec::slots_len(
            self.inputs_len(self.max_tiles) + self.rest_len(self.max_tiles),
            threads,
        );
        let [inputs, rest] =
            self.shared(threads).map_or([0; 2], |shared| self.shared_lens(&shared));
        own.max(inputs + Exec::slots_len(rest, threads))
    }

    /// # Safety
    /// The operands, the epilogue and the output have the lengths that the geometry implies.
    pub unsafe fn run(
        &self,
        exec: &mut Exec,
        [input, weights]: [&[f32]; 2],
        epilogue: Epilogue,
        out: Disjoint<f32>,
    ) {
        let (filter, threads) = (&self.geometry.filter, exec.team.threads());
        let task = |group: usize, tiles| Task {
            of: self,
            input: input.get(group * filter.group_inputs()..).unwrap_or_default(),
            weights: &weights[group * layout(self.isa, filter).len()..],
            epilogue,
            out,
            origin: group * filter.group_outputs(),
            tiles,
        };
        // The scratch may have been made for more threads, which share it in another way.
        let fits = |shared: &Shared| {
            let [inputs, rest] = self.shared_lens(shared);
            inputs + Exec::slots_len(rest, threads) <= exec.scratch.len()
        };
        let Some(shared @ Shared { work, cut }) = self.shared(threads).filter(fits) else {
            let inputs_len = self.inputs_len(self.max_tiles);
            return self.work().for_each_flushing(
                exec,
                inputs_len + self.rest_len(self.max_tiles),
                |block, scratch| {
                    let (task, (inputs, rest)) =
                        (task(block.output, block.rows), scratch.split_at_mut(inputs_len));
                    // SAFETY: the caller's contract, and each block goes to one task.
                    unsafe {
                        task.transform(0..task.tiles.len(), Disjoint::new(inputs), rest);
                        task.finish((block.columns, panel_width(self.isa)), inputs, rest);
                    }
                },
            );
        };
        let ([all, rest], each, pieces) =
            (self.shared_lens(&shared), self.inputs_len(shared.tiles()), shared.pieces(threads));
        let (inputs, scratch) = exec.scratch.split_at_mut(all);
        let (skip, exec) = (
            inputs.as_ptr().align_offset(LINE * size_of::<f32>()).min(LINE),
            &mut Exec { team: exec.team, scratch },
        );
        let inputs = &mut inputs[skip..];
        let all = Disjoint::new(inputs);
        exec.for_each(shared.bands() * pieces, rest, |index, scratch| {
            let (band, _mode) = (index / pieces, FloatMode::FLUSHING.enter());
            let (group, tiles, _) = work.block(cut, band * cut.columns);
            let own = share(tiles.len(), pieces, index % pieces);
            // SAFETY: the caller's contract, and each tile belongs to one piece.
            unsafe {
                task(group, tiles).transform(own, all.part(band * each..(band + 1) * each), scratch)
            };
        });
        exec.for_each(work.blocks(cut), rest, |index, scratch| {
            let ((group, tiles, columns), _mode) =
                (work.block(cut, index), FloatMode::FLUSHING.enter());
            let (columns, inputs) =
                ((Claims::whole(columns), work.panel_width), &inputs[index / cut.columns * each..]);
            // SAFETY: the caller's contract, and each block goes to one task.
            unsafe { task(group, tiles).finish(columns, inputs, scratch) };
        });
    }
}
