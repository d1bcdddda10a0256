//! Seeded data, and the comparison of a program with the reference evaluator.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use odla_kernels::{Isa, Pool};
use odla_rs::backend::cpu::Cpu;
use odla_rs::backend::{Backend, DeviceName, Options};
use odla_rs::engine::{Extent, Program, Workspace};
use odla_rs::error::Result;
use odla_rs::graph::Graph;
use odla_rs::plan::{Input, Step, Watcher};
use odla_rs::tensor::{DType, Tensor};
use proptest::prelude::{Rng, RngExt};
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::expected::Expected;

/// A seeded source of choices and data.
pub struct Dice(TestRng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4)))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0.next_u32() as usize % limit.max(1)
    }

    pub fn flip(&mut self) -> bool {
        self.below(2) == 0
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    /// A number from `-size` to `size`.
    pub fn number(&mut self, size: f64) -> f64 {
        self.0.random_range(-size..size)
    }

    /// Numbers from `-size` to `size`.
    pub fn tensor(&mut self, shape: &[usize], size: f64) -> Tensor {
        Tensor::from_fn(DType::F32, shape, |_| Ok(self.number(size).into())).unwrap()
    }
}

/// Notes the name of each step.
#[derive(Default)]
pub struct Names(pub Vec<String>);

impl Watcher for Names {
    fn after(&mut self, step: &Step, _: Option<Duration>) {
        self.0.push(step.kernel.name());
    }
}

/// The CPU with one instruction set, and a pool of three threads however many cores there are.
pub fn cpu(isa: Isa) -> Arc<dyn Backend> {
    static POOL: LazyLock<Pool> = LazyLock::new(|| Pool::new(3));
    Arc::new(Cpu { isa, pool: || &POOL, ..Cpu::default() })
}

pub fn compile(graph: &Graph, isa: Isa) -> Program {
    Program::compile(graph.clone(), &Options { host: cpu(isa), threads: 3, ..Options::default() })
        .unwrap()
}

/// The program for the GPU that `ODLA_TEST_DEVICE` names, if it names one.
pub fn compile_for_gpu(graph: &Graph, options: Options) -> Option<Program> {
    let name: DeviceName = std::env::var("ODLA_TEST_DEVICE").ok()?.parse().unwrap();
    Some(
        Program::compile(graph.clone(), &Options { device: name.open().unwrap(), ..options })
            .unwrap(),
    )
}

/// The program for that GPU, or else for the CPU's best instruction set.
pub fn compile_for_device(graph: &Graph) -> Program {
    compile_for_gpu(graph, Options::default()).unwrap_or_else(|| compile(graph, Isa::best()))
}

/// A workspace with these inputs, and no output bound.
pub fn workspace_of(inputs: &[Tensor]) -> Workspace {
    let mut workspace = Workspace::default();
    workspace.operands().0.extend(inputs.iter().cloned().map(Input::Owned));
    workspace
}

/// All of a program, on up to so many threads.
pub fn whole(threads: usize) -> Extent<'static> {
    Extent { part: 0, progress: None, threads }
}

/// The outputs of the last run.
pub fn results_of(workspace: &Workspace) -> Vec<Tensor> {
    (0..).map_while(|output| workspace.result(output).cloned()).collect()
}

/// The outputs of a run, and the names of its steps.
pub fn run(
    program: &Program,
    inputs: &[Tensor],
    workspace: &mut Workspace,
    threads: usize,
) -> Result<(Vec<Tensor>, Vec<String>)> {
    *workspace.operands().0 = inputs.iter().cloned().map(Input::Owned).collect();
    let mut names = Names::default();
    program.run(workspace, whole(threads), &mut names)?;
    Ok((results_of(workspace), names.0))
}

/// Runs `graph` on each set of inputs in turn, with one thread and with three: on every instruction
/// set, or on the best and on a GPU. Gives the names of the CPU's steps in the last run.
pub fn check(graph: &Graph, runs: &[Vec<Tensor>]) -> Vec<String> {
    let expected: Vec<_> = runs.iter().map(|inputs| Expected::new(graph, inputs)).collect();
    let mut steps = Vec::new();
    let programs = match compile_for_gpu(graph, Options::default()) {
        Some(on_gpu) => vec![on_gpu, compile(graph, Isa::best())],
        None => Isa::available().into_iter().map(|isa| compile(graph, isa)).collect(),
    };
    for program in programs {
        let (target, workspace) = (program.options().target_name(), &mut Workspace::default());
        for (inputs, expected) in runs.iter().zip(&expected) {
            let (alone, _) = run(&program, inputs, workspace, 1).unwrap();
            let (together, names) = run(&program, inputs, workspace, 3).unwrap();
            let settled = |outputs: &[Tensor]| outputs.iter().map(with_one_nan).collect::<Vec<_>>();
            assert_eq!(
                settled(&alone),
                settled(&together),
                "the bits depend on the threads\n{graph:?}"
            );
            expected.check(&alone, || format!("{target}\n{:?}{names:?}", program.graph()));
            steps = names;
        }
    }
    steps
}

/// The sign of a NaN depends on the order of operands, which nothing promises.
fn with_one_nan(x: &Tensor) -> Tensor {
    if !x.dtype().is_float() {
        return x.clone();
    }
    let plain = x.scalars().map(|x| if x.is_nan() { f64::NAN } else { x.float() });
    Tensor::from_scalars(x.dtype(), x.shape(), plain).unwrap()
}
