//! How close tuning comes to the best candidate, when it starts from bad defaults.
//!
//! Each layer is compiled once for every candidate and timed as a whole program, apart from the
//! tuner. The best of those is then timed again beside what tuning chose.
//!
//! `cargo bench --bench tuning [-- THREADS]`

use std::sync::Arc;
use std::time::Instant;

use odla_kernels::{Algorithm, Blocks, Convolution, Filter, Isa};
use odla_rs::backend::cpu::{self, Choice, Cpu};
use odla_rs::backend::{Hint, Hints, Journal, KernelHint, Options, Position, Tuner, Winners};
use odla_rs::engine::{Extent, Program, Workspace};
use odla_rs::error::Result;
use odla_rs::graph::primitive::{Conv, MatMul, Padding, Window};
use odla_rs::graph::{Graph, Op, ValueType};
use odla_rs::plan::Input;
use odla_rs::tensor::{DType, Tensor};

const BAD_DEFAULTS: Blocks = Blocks { tile: 2, rows: 3, depth: 16 };
/// Where a program's memory happens to lie changes its time by up to a tenth, so each contender
/// is compiled this often and counts by the mean.
const COPIES: usize = 8;
const NODE: &str = "layer";

/// The side of the image, the channels in and out, and the side of the filter, as in ResNet-50.
const CONVOLUTIONS: [[usize; 4]; 6] = [
    [56, 64, 64, 3],
    [28, 128, 128, 3],
    [14, 256, 256, 3],
    [7, 512, 512, 3],
    [56, 64, 256, 1],
    [14, 1024, 256, 1],
];
/// The sizes of products in BERT, with 32 and 128 tokens.
const PRODUCTS: [[usize; 3]; 3] = [[32, 768, 768], [128, 768, 768], [128, 3072, 768]];

struct Silent;

impl Journal for Silent {
    fn begin(&self, _: Position) {}
    fn record(&self, _: &str, _: &str) {}
}

struct Layer {
    name: String,
    graph: Graph,
    input: Input,
    candidates: Vec<Choice>,
}

impl Layer {
    /// A product has the candidates of the pointwise convolution with the same sizes.
    fn new(
        name: String,
        op: Op,
        [input, weights]: [&[usize]; 2],
        sizes: [usize; 5],
    ) -> Result<Self> {
        let [height, width, in_channels, out_channels, taps] = sizes;
        let filled = |shape: &[usize]| {
            Tensor::from_bytes(
                DType::F32,
                shape,
                &0.5_f32.to_ne_bytes().repeat(shape.iter().product()),
            )
        };
        let mut graph = Graph::default();
        graph.set_source(NODE);
        let x = graph.input("x", &ValueType::fixed(DType::F32, input))?;
        let weights = graph.constant(filled(weights)?);
        let y = graph.apply(op, &[x, weights])?;
        graph.output("y", y);
        let (kernel, strides, pads) = ([taps; 2], [1; 2], [taps / 2; 2]);
        let filter =
            Filter { in_channels, out_channels, groups: 1, kernel, strides, dilations: strides };
        let (isa, size, blocks) = (Isa::best(), [height, width], Blocks::default());
        let images =
            Convolution { batch: 1, size, pads_before: pads, pads_after: pads, gap: 0, blocks };
        let algorithms = Algorithm::ALL.into_iter().filter(|each| each.suits(isa, &filter));
        let candidates = algorithms.flat_map(|algorithm| {
            let blocks = images.candidates(isa, &filter, algorithm).into_iter();
            blocks.map(move |blocks| Choice { algorithm, blocks })
        });
        Ok(Self {
            name,
            graph,
            input: Input::Owned(filled(input)?),
            candidates: candidates.collect(),
        })
    }

    fn convolution([side, inputs, outputs, taps]: [usize; 4]) -> Result<Self> {
        let padding = Padding::Same { extra_in_front: false };
        let conv = Conv { window: Window { padding, ..Window::dense(2) }, groups: 1 };
        let name = format!("conv {taps}x{taps}, {side}x{side}, {inputs} to {outputs}");
        let shapes = [&[1, side, side, inputs][..], &[outputs, inputs, taps, taps]];
        Self::new(name, conv.into(), shapes, [side, side, inputs, outputs, taps])
    }

    fn product([m, k, n]: [usize; 3]) -> Result<Self> {
        let op = MatMul { transposed: false }.into();
        Self::new(format!("matmul {m}x{k}x{n}"), op, [&[m, k], &[k, n]], [1, m, k, n, 1])
    }

    fn compile(
        &self,
        tuner: impl Into<Arc<Tuner>>,
        blocks: Blocks,
        algorithm: Option<Algorithm>,
        threads: usize,
    ) -> Result<Program> {
        let kernel = algorithm.map(|algorithm| KernelHint::Conv(algorithm.name()));
        let hints = Arc::new(Hints([(NODE.into(), Hint { kernel, ..Hint::default() })].into()));
        let (host, tuner) = (Arc::new(Cpu { blocks, ..Cpu::default() }), Some(tuner.into()));
        let options = Options { host, threads, hints, tuner, ..Options::default() };
        let program = Program::compile(self.graph.clone(), &options)?;
        program.plan_ahead().map(|()| program)
    }

    /// The fastest run of each program, in seconds. They take turns, in changing order.
    fn time(&self, programs: &[Program], turns: usize) -> Result<Vec<f64>> {
        let mut workspaces: Vec<_> = programs.iter().map(|_| Workspace::default()).collect();
        workspaces.iter_mut().for_each(|own| own.operands().0.push(self.input.clone()));
        let mut times = vec![f64::MAX; programs.len()];
        let mut order: Vec<_> = programs.iter().zip(&mut workspaces).zip(&mut times).collect();
        for turn in 0..turns {
            fastrand::Rng::with_seed(turn as u64).shuffle(&mut order);
            for ((program, workspace), time) in &mut order {
                for _ in 0..3 {
                    let start = Instant::now();
                    program.run(
                        workspace,
                        Extent { part: 0, progress: None, threads: usize::MAX },
                        &mut (),
                    )?;
                    **time = time.min(start.elapsed().as_secs_f64());
                }
            }
        }
        Ok(times)
    }

    /// A program that runs the choice of the formulas, or the given one.
    fn force(
        &self,
        algorithm: Option<Algorithm>,
        blocks: Blocks,
        threads: usize,
    ) -> Result<Program> {
        self.compile(Tuner::new(Winners::new(), None), blocks, algorithm, threads)
    }

    /// The candidates that a first timing finds fastest.
    fn finalists(&self, threads: usize) -> Result<Vec<Choice>> {
        let force = |choice: &Choice| self.force(Some(choice.algorithm), choice.blocks, threads);
        let programs = self.candidates.iter().map(force).collect::<Result<Vec<_>>>()?;
        let mut ranking: Vec<_> =
            self.time(&programs, 3)?.into_iter().zip(&self.candidates).collect();
        ranking.sort_by(|a, b| a.0.total_cmp(&b.0));
        Ok(ranking.into_iter().take(3).map(|(_, &choice)| choice).collect())
    }

    /// The times with the bad defaults, the formulas, tuning and the best candidate.
    fn measure(&self, threads: usize) -> Result<[f64; 4]> {
        let timing = Tuner::new(Winners::new(), Some(Box::new(Silent)));
        let tuner = Arc::new(timing);
        let (finalists, mut programs) = (self.finalists(threads)?, Vec::new());
        for _ in 0..COPIES {
            programs.push(self.force(None, BAD_DEFAULTS, threads)?);
            programs.push(self.force(None, Blocks::default(), threads)?);
            programs.push(self.compile(tuner.clone(), BAD_DEFAULTS, None, threads)?);
            for choice in &finalists {
                programs.push(self.force(Some(choice.algorithm), choice.blocks, threads)?);
            }
        }
        let (times, contenders) = (self.time(&programs, 5)?, 3 + finalists.len());
        let mean =
            |first: usize| times[first..].iter().step_by(contenders).sum::<f64>() / COPIES as f64;
        let best = (3..contenders).chain([1]).map(mean).fold(f64::MAX, f64::min);
        Ok([mean(0), mean(1), mean(2), best])
    }
}

fn main() -> Result<()> {
    let threads = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(1);
    cpu::size_pool(threads);
    let layers =
        CONVOLUTIONS.map(Layer::convolution).into_iter().chain(PRODUCTS.map(Layer::product));
    println!("Times over that of the best candidate, on {:?} with {threads} threads", Isa::best());
    println!("{:32} candidates  best, ms     bad   usual   tuned", "layer");
    for layer in layers {
        let layer = layer?;
        let times = layer.measure(threads)?;
        let [bad, usual, tuned] = [0, 1, 2].map(|at| times[at] / times[3]);
        let (name, count, best) = (layer.name, layer.candidates.len(), times[3] * 1e3);
        println!("{name:32} {count:10} {best:9.3} {bad:7.2} {usual:7.2} {tuned:7.2}");
    }
    Ok(())
}
