//! Settles the algorithm and the blocks of products and convolutions: by a hint, by the tuner, or
//! else by the kernels' own formulas.
//!
//! The algorithm decides how weights are packed, so it is settled once, for the expected image.
//! The tile and the blocks are settled for each plan.

use std::cell::RefCell;
use std::sync::Arc;

use odla_kernels::{Algorithm, BatchedMatmul, Blocks, Convolution, Filter, Form, Matmul, Team};

use super::race::{self, Choice, Problem};
use crate::backend::Options;
use crate::backend::cpu::Cpu;
use crate::backend::cpu::Kernel;
use crate::backend::cpu::kernels::{
    Batched, Conv, Epilogue, ExpandedConv, MatMul, PackedConv, PackedMatMul,
};
use crate::backend::{Hints, KernelHint, Position, Precision, Tuner};
use crate::error::{Result, invalid};

/// The kernels that a hint can name: each an algorithm, perhaps with its tile.
const HINTED: [(&str, Algorithm, Option<usize>); 5] = [
    ("direct", Algorithm::Direct, None),
    ("depthwise", Algorithm::Depthwise, None),
    ("winograd", Algorithm::Winograd, None),
    ("winograd_2x2", Algorithm::Winograd, Some(2)),
    ("winograd_4x4", Algorithm::Winograd, Some(4)),
];

/// The names that a [`KernelHint::Conv`] can have.
pub const CONV_KERNELS: [&str; 5] =
    [HINTED[0].0, HINTED[1].0, HINTED[2].0, HINTED[3].0, HINTED[4].0];

/// Makes the choices for one node.
#[derive(Clone, Copy)]
pub struct Chooser<'a> {
    pub cpu: &'a Cpu,
    pub options: &'a Options,
    pub team: &'a Team<'a>,
    pub position: Position<'a>,
}

impl Chooser<'_> {
    /// How weights are packed.
    pub fn precision(&self) -> odla_kernels::Precision {
        match self.options.precision {
            Precision::Exact => odla_kernels::Precision::F32,
            Precision::High => odla_kernels::Precision::High,
            Precision::F16 => odla_kernels::Precision::F16,
            Precision::BF16 => odla_kernels::Precision::BF16,
        }
    }

    /// The algorithm that a hint asks for, and its tile.
    pub(super) fn hinted(&self) -> Option<(Algorithm, Option<usize>)> {
        let KernelHint::Conv(name) = self.options.hints.kernel(self.position.node)? else {
            return None;
        };
        HINTED.iter().find(|known| known.0 == name).map(|&(_, algorithm, tile)| (algorithm, tile))
    }

    fn hinted_tile(&self) -> Option<usize> {
        self.hinted()?.1
    }

    /// Refuses a hinted algorithm that does not suit the filter.
    fn expect_suitable(&self, hinted: Algorithm, filter: &Filter) -> Result<Algorithm> {
        let suits = |algorithm: &Algorithm| algorithm.suits(self.cpu.isa, filter);
        if suits(&hinted) {
            return Ok(hinted);
        }
        let expected: Vec<_> =
            Algorithm::ALL.into_iter().filter(suits).map(Algorithm::name).collect();
        let found = hinted.name();
        let error = invalid!("expected a kernel of {expected:?} for this filter, found {found:?}");
        Err(Hints::blame(self.position.node, error))
    }

    /// The algorithm for a convolution. `pack` packs its weights for a trial.
    pub fn algorithm(
        &self,
        filter: &Filter,
        expected: Option<Convolution>,
        pack: impl Fn(Algorithm) -> Result<PackedConv>,
    ) -> Result<Algorithm> {
        if let Some((hinted, _)) = self.hinted() {
            return self.expect_suitable(hinted, filter);
        }
        let usual =
            Algorithm::at_precision(self.cpu.isa, filter, expected.as_ref(), self.precision());
        let rivals = self.rivals(filter, usual);
        let (Some(tuner), Some(images), 2..) = (&self.options.tuner, expected, rivals.len()) else {
            return Ok(usual);
        };
        let packings = RefCell::new(Vec::<Arc<PackedConv>>::new());
        let kernel = |Choice { algorithm, blocks }| {
            let mut packings = packings.borrow_mut();
            let known = packings.iter().find(|weights| weights.algorithm() == algorithm).cloned();
            let weights = known.map_or_else(|| pack(algorithm).map(Arc::new), Ok)?;
            packings.push(weights.clone());
            Ok(conv_step(Convolution { blocks, ..images }, weights))
        };
        let candidates = |&algorithm| self.conv_candidates(filter, images, algorithm);
        let problem = Problem {
            description: self.describe(conv_description(filter, &images)),
            candidates: rivals.iter().flat_map(candidates).collect(),
            lens: &conv_lens(filter, &images),
            kernel: &kernel,
        };
        let winner = self.race(tuner, problem)?;
        Ok(winner.map_or(usual, |winner| winner.algorithm))
    }

    /// The algorithms that might be fastest for `filter`, with `first` first.
    fn rivals(&self, filter: &Filter, first: Algorithm) -> Vec<Algorithm> {
        // A product for each group of one channel would use one lane of each vector.
        let is_hopeless = first == Algorithm::Depthwise && filter.groups == filter.in_channels;
        let is_rival = |&other: &Algorithm| {
            !is_hopeless && other != first && other.suits(self.cpu.isa, filter)
        };
        [first].into_iter().chain(Algorithm::ALL.into_iter().filter(is_rival)).collect()
    }

    fn conv_candidates(
        &self,
        filter: &Filter,
        images: Convolution,
        algorithm: Algorithm,
    ) -> Vec<Choice> {
        let tile = self.hinted_tile();
        let defaults = self.cpu.blocks;
        let blocks = Blocks { tile: tile.unwrap_or(defaults.tile), ..defaults };
        let mut all = Convolution { blocks, ..images }.candidates(self.cpu.isa, filter, algorithm);
        all.retain(|blocks| tile.is_none_or(|tile| tile == blocks.tile));
        choices(algorithm, all)
    }

    /// `images`, with the blocks for a convolution by `weights`.
    pub fn conv(&self, images: Convolution, weights: &Arc<PackedConv>) -> Result<Convolution> {
        let (filter, algorithm) = (weights.filter(), weights.algorithm());
        let tile = self.hinted_tile();
        let mut blocks = self.tuned(|tuner| {
            let candidates = self.conv_candidates(filter, images, algorithm);
            let mut description = self.describe(conv_description(filter, &images));
            if let Some(overall) = tuner.recall(&description, &candidates) {
                return Ok(Some(overall));
            }
            // A race among some of the candidates says nothing of the others.
            if self.rivals(filter, algorithm).len() > 1 {
                let blocks = Blocks { tile: tile.unwrap_or(0), ..Blocks::default() };
                description = format!("{description}, only {}", Choice { algorithm, blocks });
            }
            let kernel = &|Choice { blocks, .. }| {
                Ok(conv_step(Convolution { blocks, ..images }, weights.clone()))
            };
            let lens = &conv_lens(filter, &images);
            self.race(tuner, Problem { description, candidates, lens, kernel })
        })?;
        blocks.tile = tile.unwrap_or(blocks.tile);
        Ok(Convolution { blocks, ..images })
    }

    /// `images`, with the blocks for a depthwise convolution that takes in `expansion`.
    pub fn expanded_conv(
        &self,
        images: Convolution,
        expansion: &Conv,
        weights: &Arc<PackedConv>,
    ) -> Result<Convolution> {
        let (first, filter) = (expansion.weights.filter(), weights.filter());
        let kernel = &|Choice { blocks, .. }| {
            let (images, epilogue) = (Convolution { blocks, ..images }, Epilogue::default());
            let expansion = Conv { epilogue, ..expansion.clone() };
            boxed(ExpandedConv { expansion, images, weights: weights.clone(), epilogue })
        };
        let blocks = self.tuned(|tuner| {
            let both =
                [conv_description(first, &expansion.images), conv_description(filter, &images)];
            let description = self.describe(both.join(", then "));
            let candidates = self.conv_candidates(filter, images, Algorithm::Depthwise);
            let lens = &[conv_lens(first, &expansion.images)[0], conv_lens(filter, &images)[1]];
            self.race(tuner, Problem { description, candidates, lens, kernel })
        })?;
        Ok(Convolution { blocks, ..images })
    }

    /// A product of `m` rows by `weights`, with its blocks.
    pub fn matmul(
        &self,
        m: usize,
        row_stride: usize,
        weights: &Arc<PackedMatMul>,
    ) -> Result<Matmul> {
        let (matrix, rows) = (weights.matrix(), |blocks| Matmul { m, row_stride, blocks });
        let kernel = &|Choice { blocks, .. }| {
            boxed(MatMul {
                rows: rows(blocks),
                input: Form::Floats,
                weights: weights.clone(),
                epilogue: Epilogue::default(),
            })
        };
        let blocks = self.tuned(|tuner| {
            let (k, n) = (matrix.k(), matrix.n());
            let description = self.describe(format!("matmul {m}x{k}x{n}, stride {row_stride}"));
            let candidates = choices(Algorithm::Direct, rows(self.cpu.blocks).candidates(matrix));
            let lens = &[(m - 1) * row_stride + k, m * n];
            self.race(tuner, Problem { description, candidates, lens, kernel })
        });
        blocks.map(rows)
    }

    /// `product`, with its blocks. Its operands span `lens` floats.
    pub fn batched(&self, product: BatchedMatmul, lens: [usize; 2]) -> Result<BatchedMatmul> {
        let cut = |blocks| BatchedMatmul { blocks, ..product.clone() };
        let kernel = &|Choice { blocks, .. }| {
            boxed(Batched { product: cut(blocks), epilogue: Epilogue::default() })
        };
        let blocks = self.tuned(|tuner| {
            let BatchedMatmul { ref batch, m, k, n, ref left, ref right, .. } = product;
            let count: usize = batch.iter().product();
            let strides = [left.row, left.column, right.row, right.column];
            let description =
                self.describe(format!("{count} matmuls {m}x{k}x{n}, strides {strides:?}"));
            let candidates = choices(Algorithm::Direct, cut(self.cpu.blocks).candidates());
            let lens = &[lens[0], lens[1], count * m * n];
            self.race(tuner, Problem { description, candidates, lens, kernel })
        })?;
        Ok(BatchedMatmul { blocks, ..product })
    }

    /// The blocks of the winner that `choose` finds, if there is a tuner.
    fn tuned(&self, choose: impl FnOnce(&Tuner) -> Result<Option<Choice>>) -> Result<Blocks> {
        let Some(tuner) = &self.options.tuner else { return Ok(Blocks::default()) };
        Ok(choose(tuner)?.map_or(self.cpu.blocks, |winner| winner.blocks))
    }

    fn race(&self, tuner: &Tuner, problem: Problem) -> Result<Option<Choice>> {
        let Problem { description, candidates, .. } = &problem;
        tuner.choose(description, candidates, self.position, || race::fastest(&problem, self.team))
    }

    fn describe(&self, step: String) -> String {
        let Options { precision, threads, .. } = self.options;
        format!("{step}, {precision:?}, threads {threads}")
    }
}

fn choices(algorithm: Algorithm, blocks: Vec<Blocks>) -> Vec<Choice> {
    blocks.into_iter().map(|blocks| Choice { algorithm, blocks }).collect()
}

fn boxed(kernel: impl Kernel + 'static) -> Result<Box<dyn Kernel>> {
    Ok(Box::new(kernel))
}

fn conv_step(images: Convolution, weights: Arc<PackedConv>) -> Box<dyn Kernel> {
    Box::new(Conv { images, input: Form::Floats, weights, epilogue: Epilogue::default() })
}

/// The floats of an input with `channels`, and of the output.
fn conv_lens(filter: &Filter, images: &Convolution) -> [usize; 2] {
    [(images.size, filter.in_channels), (images.output_size(filter), filter.out_channels)]
        .map(|([height, width], channels)| images.batch * height * width * channels)
}

fn conv_description(filter: &Filter, images: &Convolution) -> String {
    let Filter { in_channels, out_channels, groups, kernel, strides, dilations } = filter;
    let Convolution { batch, size: [height, width], pads_before, pads_after, .. } = images;
    format!(
        "conv {batch}x{height}x{width}x{in_channels} to {out_channels}, groups {groups}, kernel \
         {kernel:?}, strides {strides:?}, dilations {dilations:?}, pads {pads_before:?} {pads_after:?}"
    )
}
