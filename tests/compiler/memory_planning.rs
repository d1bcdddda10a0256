//! Orders, recomputation and swapping: less memory, and the same bits.

use std::sync::Arc;

use odla_kernels::Isa;
use odla_rs::backend::Options;
use odla_rs::engine::Program;
use odla_rs::error::{ErrorKind, Result};
use odla_rs::graph::primitive::{Reduction, Unary};
use odla_rs::graph::{Graph, Value, ValueType};
use odla_rs::ops::{Builder, Distribution};
use odla_rs::plan::{Memory, Order, Plan, Saving, Watcher};
use odla_rs::tensor::{DType, Tensor};

use crate::support::{Dice, cpu, results_of, whole, workspace_of};

const SHAPE: [usize; 2] = [32, 16];
/// The bytes of one value of that shape.
const VALUE: usize = 32 * 16 * 4;

/// What came of one run.
#[derive(Default)]
struct Outcome {
    outputs: Vec<Tensor>,
    arena: usize,
    /// The most bytes of values that were alive at once.
    peak: usize,
    kernels: Vec<String>,
    sources: Vec<String>,
}

impl Watcher for Outcome {
    fn planned(&mut self, plan: &Plan) -> Result<()> {
        self.peak = plan.usage().into_iter().fold(self.peak, usize::max);
        self.kernels.extend(plan.steps().iter().map(|step| step.kernel.name()));
        self.sources.extend(plan.steps().iter().map(|step| step.source.to_string()));
        Ok(())
    }
}

fn run(graph: &Graph, inputs: &[Tensor], options: &Options) -> Result<Outcome> {
    let program = Program::compile(graph.clone(), options)?;
    let (mut workspace, mut outcome) = (workspace_of(inputs), Outcome::default());
    program.run(&mut workspace, whole(1), &mut outcome)?;
    outcome.outputs = results_of(&workspace);
    Ok(Outcome { arena: workspace.arena_size(), ..outcome })
}

/// Runs a graph of one input of [`SHAPE`].
fn run_one(graph: &Graph, options: &Options) -> Result<Outcome> {
    run(graph, &[Dice::new(1).tensor(&SHAPE, 1.0)], options)
}

fn saving(saving: Saving, budget: Option<usize>) -> Options {
    Options { memory: Memory { saving, budget, shared: None }, ..Options::default() }
}

fn ordered(order: Order) -> Options {
    Options { order: Arc::new(order), ..Options::default() }
}

fn swap() -> Saving {
    Saving::Swap(std::env::temp_dir().into())
}

/// The budget that a refusal names.
fn smallest(refused: &odla_rs::error::Error) -> usize {
    assert_eq!(refused.kind(), ErrorKind::OutOfMemory, "{refused}");
    refused.to_string().rsplit(' ').next().unwrap().parse().unwrap()
}

fn graph(build: impl FnOnce(&mut Builder, Value) -> Result<Vec<Value>>) -> Graph {
    let mut b = Builder::default();
    let x = b.input("x", &ValueType::fixed(DType::F32, &SHAPE)).unwrap();
    for output in build(&mut b, x).unwrap() {
        b.output("y", output);
    }
    b.finish()
}

/// What the way back through a residual network reads of each layer.
#[derive(Clone, Copy, PartialEq)]
enum Kept {
    Trunk,
    Branch,
    Noise,
}

/// A residual network and a way back through it, with an output for each layer, as in training.
fn there_and_back(layers: usize, kept: Kept) -> Graph {
    graph(|b, mut x| {
        let (mut dice, mut saved) = (Dice::new(2), Vec::new());
        for layer in 0..layers {
            let weights = b.constant(dice.tensor(&[16, 16], 0.2));
            let product = b.matmul(x, weights)?;
            let mut branch = b.apply(Unary::Tanh, &[product])?;
            if kept == Kept::Noise {
                let (uniform, dims) = (Distribution::Uniform { low: 0.0, high: 1.0 }, b.dims(x)?);
                let noise = b.random(uniform, DType::F32, &dims, Some(layer as f32))?;
                branch = b.mul(branch, noise)?;
                saved.push((noise, weights));
            }
            saved.push((if kept == Kept::Trunk { x } else { branch }, weights));
            x = b.add(x, branch)?;
        }
        let mut outputs = Vec::new();
        for (value, weights) in saved.into_iter().rev() {
            let gated = b.mul(x, value)?;
            outputs.push(b.gemm([(value, true), (gated, false)], None, [1.0; 2])?);
            x = b.gemm([(gated, false), (weights, true)], Some(x), [1.0; 2])?;
        }
        Ok(outputs)
    })
}

#[test]
fn outputs_are_finished_early_and_nothing_is_wasted() {
    // Wider vectors need more scratch than the margin for these small values.
    let options = Options { host: cpu(Isa::available()[0]), ..Options::default() };
    let plain = run_one(&there_and_back(40, Kept::Trunk), &options).unwrap();
    assert!(plain.peak <= 44 * VALUE, "{} values", plain.peak / VALUE);
    assert!(plain.arena <= plain.peak + plain.peak / 10, "{} for {}", plain.arena, plain.peak);
}

#[test]
fn branches_that_were_built_side_by_side_run_one_after_another() {
    let graph = graph(|b, x| {
        let mut dice = Dice::new(3);
        let mut layer = |b: &mut Builder, x, shape: [usize; 2]| {
            let weights = b.constant(dice.tensor(&shape, 0.2));
            let product = b.matmul(x, weights)?;
            b.softmax(product, 1, false)
        };
        let own = (0..8).map(|n| b.scale(x, n as f32 + 2.0).and_then(|x| b.softmax(x, 0, false)));
        let mut branches = own.collect::<Result<Vec<_>>>()?;
        for shape in [[16, 64], [64, 256]] {
            branches = branches.into_iter().map(|x| layer(b, x, shape)).collect::<Result<_>>()?;
        }
        let sums = branches.into_iter().map(|x| b.reduce(Reduction::Max, x, &[1], true));
        let sums = sums.collect::<Result<Vec<_>>>()?;
        Ok(vec![b.concat(&sums, 1)?])
    });
    let built = run_one(&graph, &ordered(Order { as_built: true, ..Order::default() })).unwrap();
    let chosen = run_one(&graph, &Options::default()).unwrap();
    assert!(chosen.peak * 4 <= built.peak, "{} against {}", chosen.peak, built.peak);
    assert_eq!(chosen.outputs, built.outputs);
}

/// Three chains of two nodes each: a1, a2, b1, b2, c1, c2.
fn chains() -> Graph {
    graph(|b, x| {
        let chain = |(name, axis, log)| {
            (1..=2).try_fold(x, |x, link| {
                b.set_source(format!("{name}{link}"));
                b.softmax(x, axis, log)
            })
        };
        [("a", 1, false), ("b", 1, true), ("c", 0, false)].into_iter().map(chain).collect()
    })
}

fn nodes_in(order: Order) -> Result<String> {
    let mut sources = run_one(&chains(), &Options { threads: 3, ..ordered(order) })?.sources;
    sources.dedup();
    Ok(sources.join(" "))
}

#[test]
fn priorities_and_edges_decide_the_order() {
    let priorities = [("c2".into(), -1), ("a1".into(), 5)].into();
    assert_eq!(nodes_in(Order { priorities, ..Order::default() }).unwrap(), "c1 c2 b1 b2 a1 a2");
    let with = |pairs: &[(&str, &str)]| {
        let edges = pairs.iter().map(|&(first, then)| (first.into(), then.into())).collect();
        nodes_in(Order { edges, ..Order::default() })
    };
    assert_eq!(with(&[("b2", "c1"), ("c2", "a1")]).unwrap(), "b1 b2 c1 c2 a1 a2");
    let cycle = with(&[("b1", "c1"), ("a2", "a1")]).unwrap_err();
    assert!(cycle.to_string().contains("\"a2\" cannot run before \"a1\""), "{cycle}");
}

#[test]
fn each_way_of_saving_needs_a_third_and_gives_the_same_bits() {
    for kept in [Kept::Trunk, Kept::Branch, Kept::Noise] {
        // Each run has a graph of its own, so that its random numbers start their series.
        let run = |options: Options| run_one(&there_and_back(100, kept), &options).unwrap();
        let plain = run(Options::default());
        let products = |outcome: &Outcome| {
            outcome.kernels.iter().filter(|name| name.contains("matmul")).count()
        };
        for (how, more) in [(Saving::Sublinear, 100), (Saving::Evict, 150), (swap(), 0)] {
            let frugal = run(saving(how.clone(), Some(plain.arena / 3)));
            assert!(frugal.arena <= plain.arena / 3, "{how:?}");
            assert!(products(&frugal) <= products(&plain) + more, "{how:?} {}", products(&frugal));
            assert!(frugal.outputs == plain.outputs, "{how:?}");
            assert_eq!(frugal.kernels.contains(&"prefetch".into()), more == 0);
        }
    }
}

#[test]
fn a_refusal_names_the_smallest_budget() {
    let graph = there_and_back(24, Kept::Branch);
    let plain = run_one(&graph, &Options::default()).unwrap();
    for how in [Saving::None, Saving::Sublinear, Saving::Evict, swap()] {
        let within = |budget| run_one(&graph, &saving(how.clone(), Some(budget)));
        let least = smallest(&within(1).err().unwrap());
        assert_eq!(smallest(&within(least - 1).err().unwrap()), least, "{how:?}");
        let frugal = within(least).unwrap();
        assert_eq!((frugal.arena, least == plain.arena), (least, how == Saving::None));
        assert!(frugal.outputs == plain.outputs, "{how:?}");
    }
}

/// Steps of every kind, whose operands may come from anywhere before them.
fn tangle(seed: u64) -> Graph {
    graph(|b, x| {
        let (mut dice, mut values) = (Dice::new(seed), vec![x]);
        for _ in 0..40 {
            let (near, far) = (values[values.len() - 1], dice.pick(&values));
            let value = match dice.below(5) {
                0 => b.softmax(near, 1, false)?,
                1 => {
                    let both = b.concat(&[near, far], 1)?;
                    values.push(b.slice(both, 1, [4, 20, 1])?);
                    b.slice(both, 1, [12, 28, 1])?
                }
                2 => {
                    let count = b.ints(&[16])?;
                    let sorted = b.top_k(near, count, 1, true)?;
                    values.push(b.cast(sorted[1], DType::F32)?);
                    sorted[0]
                }
                3 => b.sub(far, near)?,
                _ => {
                    let weights = b.constant(dice.tensor(&[16, 16], 0.3));
                    b.gemm([(near, false), (weights, false)], Some(far), [1.0; 2])?
                }
            };
            values.push(value);
        }
        Ok(vec![dice.pick(&values), values[values.len() - 1]])
    })
}

#[test]
fn tangled_graphs_give_the_same_bits_in_the_least_memory() {
    let mut saved = [0; 3];
    for graph in (0..12).map(tangle) {
        let plain = run_one(&graph, &Options::default()).unwrap();
        for (how, saved) in [Saving::Sublinear, Saving::Evict, swap()].iter().zip(&mut saved) {
            let within = |budget| run_one(&graph, &saving(how.clone(), Some(budget)));
            let frugal = within(smallest(&within(0).err().unwrap())).unwrap();
            assert!(frugal.outputs == plain.outputs, "{how:?}\n{graph:?}");
            *saved += usize::from(frugal.arena < plain.arena);
        }
    }
    assert!(saved.iter().all(|&count| count > 0), "{saved:?}");
}
