//! Lets the tuner choose among the formula's best tiles, by timing them on this GPU.

use std::time::Duration;

use super::Lowering;
use super::lazy::Lazy;
use super::product::{Product, Weights};
use super::tile::Tile;
use crate::backend::cuda::code::Expr;
use crate::backend::cuda::stream::CudaStream;
use crate::backend::{Options, Stream};
use crate::error::Result;
use crate::plan::{Arena, Launch, Operands, Sources, Step, View, Watcher};
use crate::tensor::DType;

const CANDIDATES: usize = 12;
const TURNS: usize = 8;
/// What another tile must save over the formula's. Less than this is noise.
const MARGIN: f64 = 0.03;

/// The best time of each candidate, whose steps have its index as their source.
struct Stopwatch(Vec<Duration>);

impl Watcher for Stopwatch {
    fn after(&mut self, step: &Step, time: Option<Duration>) {
        if let Some((index, time)) = step.source.parse::<usize>().ok().zip(time) {
            self.0[index] = self.0[index].min(time);
        }
    }

    fn times_steps(&self) -> bool {
        true
    }
}

impl Lowering<'_> {
    pub(super) fn choose_tile(&self, product: &Product, can_defer: bool) -> Result<Tile> {
        let problem = product.problem(can_defer);
        let mut tiles = problem.tiles(&self.cuda.gpu.card);
        let mut candidates = vec![tiles.next().expect("the smallest tile suits any product")];
        let Some(tuner) = &self.options.tuner else { return Ok(candidates[0]) };
        for tile in tiles {
            candidates.extend(
                (!candidates.contains(&tile) && candidates.len() < CANDIDATES).then_some(tile),
            );
        }
        let (groups, rows, columns, depth) =
            (problem.groups, problem.rows, problem.columns, problem.depth);
        let taps =
            product.shapes.window.map(|(sweeps, _)| sweeps.map(|own| [own.taps, own.stride]));
        let description = format!(
            "{} {} {groups}x{rows}x{columns}x{depth} window={taps:?} deferred={can_defer}",
            self.cuda.gpu.name,
            problem.arithmetic.label()
        );
        let race = || self.fastest(product, &candidates, can_defer);
        Ok(tuner.choose(&description, &candidates, self.position, race)?.unwrap_or(candidates[0]))
    }

    /// Runs a plan with a step for each candidate, on made-up operands.
    fn fastest(&self, product: &Product, candidates: &[Tile], can_defer: bool) -> Result<Tile> {
        let options = Options::default();
        let mut track = Lowering::new(self.cuda, self.graph, self.open, &options);
        let mut made_up = |view: &View| {
            let ones = Lazy::new(Expr::number(1, DType::F32), &[view.extent().end]);
            Result::<_>::Ok(View { buffer: track.copy(ones, view.dtype)?.buffer, ..view.clone() })
        };
        let mut product = Product { image: made_up(&product.image)?, ..product.clone() };
        if let Weights::View(view) = &mut product.weights {
            *view = made_up(view)?;
        }
        let count =
            product.shapes.groups.times(product.shapes.rows).times(product.shapes.columns).count;
        for (index, &tile) in candidates.iter().enumerate() {
            track.builder.sources = Sources::from_elem(index.to_string().into(), 1);
            let is_deferred = can_defer && tile.split > 1;
            let (parts, dtype) = if is_deferred {
                (tile.split, DType::F32)
            } else {
                (1, product.arithmetic.stored())
            };
            let kernel = track.product_kernel(&product, tile, is_deferred);
            track.copy(track.produced(kernel, (DType::F32, false), &[parts * count]), dtype)?;
        }
        let (plan, mut stream) = (&track.finish()?, CudaStream::new(self.cuda.gpu)?);
        let mut times = Stopwatch(vec![Duration::MAX; candidates.len()]);
        for _ in 0..TURNS {
            let (steps, arena) = (0..plan.steps().len(), &mut Arena::default());
            stream.run(Launch {
                plan,
                steps,
                operands: Operands::default(),
                arena,
                threads: 1,
                watcher: &mut times,
            })?;
        }
        times.0[0] = times.0[0].mul_f64(1.0 - MARGIN);
        let best = candidates.iter().zip(times.0).min_by_key(|(_, time)| *time);
        Ok(best.map_or(candidates[0], |(tile, _)| *tile))
    }
}
