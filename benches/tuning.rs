//! How close tuning comes to the best candidate, when it starts from bad defaults.
//!
//! Each layer is compiled once for every candidate and timed as a whole program, apart from the
//! tuner. The best of those is then timed again beside what tuning chose.
//!
//! `cargo bench --bench tuning [-- THREADS]`

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::Instant;

use odla_kernels::{Algorithm, Blocks, Convolution, Filter, Isa, Pool, Team};
use odla_rs::compile::{
    Choice, Hint, Hints, Journal, KernelHint, Options, Position, Program, Tuner, Workspace,
};
use odla_rs::error::Result;
use odla_rs::graph::primitive::{Conv, MatMul, Padding, Window};
use odla_rs::graph::{Graph, Op, ValueType};
use odla_rs::plan::Input;
use odla_rs::tensor::{DType, Tensor};

const BAD_DEFAULTS: Blocks = Blocks { tile: 2, rows: 3, depth: 16 };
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

/// Passes the winner on.
struct Announcer(Sender<String>);

impl Journal for Announcer {
    fn begin(&self, _: Position) {}

    fn record(&self, _: &str, winner: &str) {
        self.0.send(winner.into()).expect("a listener");
    }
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
        let images = Convolution { batch: 1, size, pads_before: pads, pads_after: pads, blocks };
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

    fn compile(&self, tuner: Tuner, algorithm: Option<Algorithm>, team: &Team) -> Result<Program> {
        let kernel = algorithm.map(|algorithm| KernelHint::Conv(algorithm, None));
        let hints = Arc::new(Hints([(NODE.into(), Hint { kernel, ..Hint::default() })].into()));
        let (threads, tuner) = (team.threads(), Some(Arc::new(tuner)));
        let options = Options { threads, hints, tuner, ..Options::default() };
        let program = Program::compile(self.graph.clone(), &options, team)?;
        program.plan_ahead(team).map(|()| program)
    }

    /// The fastest run of each program, in seconds. They take turns.
    fn time(&self, programs: &[Program], turns: usize, team: &Team) -> Result<Vec<f64>> {
        let mut workspaces: Vec<_> = programs.iter().map(|_| Workspace::default()).collect();
        let mut times = vec![f64::MAX; programs.len()];
        for _ in 0..turns {
            for ((program, workspace), time) in programs.iter().zip(&mut workspaces).zip(&mut times)
            {
                for _ in 0..3 {
                    let start = Instant::now();
                    program.run(std::slice::from_ref(&self.input), &[], workspace, team)?;
                    *time = time.min(start.elapsed().as_secs_f64());
                }
            }
        }
        Ok(times)
    }

    /// The times with the bad defaults, the usual ones, tuning and the best candidate, and what
    /// the last two are.
    fn measure(&self, team: &Team) -> Result<(Vec<f64>, String)> {
        let fixed = |blocks| Tuner::new(Default::default(), None).starting_from(blocks);
        let force =
            |choice: &Choice| self.compile(fixed(choice.blocks), Some(choice.algorithm), team);
        let all = self.candidates.iter().map(force).collect::<Result<Vec<_>>>()?;
        let timed = self.time(&all, 3, team)?.into_iter().zip(&self.candidates);
        let mut ranking: Vec<_> = timed.collect();
        ranking.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (announce, winners) = channel();
        let timing = Tuner::new(Default::default(), Some(Box::new(Announcer(announce))));
        let mut programs = vec![
            self.compile(fixed(BAD_DEFAULTS), None, team)?,
            self.compile(fixed(Blocks::default()), None, team)?,
            self.compile(timing.starting_from(BAD_DEFAULTS), None, team)?,
        ];
        for (_, finalist) in ranking.iter().take(3) {
            programs.push(force(finalist)?);
        }
        let mut times = self.time(&programs, 25, team)?;
        let finalists =
            times.split_off(3).into_iter().zip(ranking.iter().map(|(_, choice)| choice));
        let (best, choice) = finalists.min_by(|a, b| a.0.total_cmp(&b.0)).expect("a candidate");
        times.push(best);
        Ok((times, format!("{} / {choice}", winners.try_iter().collect::<String>())))
    }
}

fn main() -> Result<()> {
    env_logger::init_from_env(env_logger::Env::new().filter("ODLA_LOG"));
    let threads = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(1);
    let pool = Pool::new(threads);
    let layers =
        CONVOLUTIONS.map(Layer::convolution).into_iter().chain(PRODUCTS.map(Layer::product));
    println!("Times over that of the best candidate, on {:?} with {threads} threads", Isa::best());
    println!("{:32} candidates  best, ms     bad   usual   tuned  tuned / best", "layer");
    for layer in layers {
        let layer = layer?;
        let (times, choices) = layer.measure(&pool.team(threads))?;
        let [bad, usual, tuned] = [0, 1, 2].map(|at| times[at] / times[3]);
        let (name, count, best) = (layer.name, layer.candidates.len(), times[3] * 1e3);
        println!("{name:32} {count:10} {best:9.3} {bad:7.2} {usual:7.2} {tuned:7.2}  {choices}");
    }
    Ok(())
}
