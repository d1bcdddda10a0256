//! The CPU's backend, which takes every node.

mod cores;
mod kernel;
pub mod kernels;
mod lower;
mod machine;
mod passes;
mod waves;

use std::sync::Arc;

use bytemuck::cast_slice_mut;
pub use kernel::Kernel;
pub use lower::{CONV_KERNELS, Choice};
pub(super) use machine::pool;
pub use machine::{MAX_THREADS, for_each, instruction_set, peak_flops, seat, size_pool, threads};
use odla_kernels::{Blocks, Exec, Isa, Pool};

use self::lower::Chooser;
use super::{Backend, OpenAxes, Options, Position, Stream};
use crate::error::Result;
use crate::graph::{Graph, Node};
use crate::passes::{Point, unfold};
use crate::plan::{Launch, Plan};
use crate::sys::Lazy;

/// Kernels for one instruction set, on one pool of threads.
#[derive(Clone, Copy)]
pub struct Cpu {
    /// The instruction set.
    pub isa: Isa,
    /// Gives the pool, which need not exist before it is wanted.
    pub pool: fn() -> &'static Pool,
    /// What a tuner starts from, in place of the kernels' own formulas.
    pub blocks: Blocks,
}

impl Default for Cpu {
    fn default() -> Self {
        Self { isa: machine::isa(), pool, blocks: Blocks::default() }
    }
}

impl std::fmt::Debug for Cpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name())
    }
}

impl Cpu {
    /// The one that the environment asks for.
    pub fn of_process() -> Arc<dyn Backend> {
        static CPU: Lazy<Arc<dyn Backend>> = Lazy::new(|| Arc::new(Cpu::default()));
        CPU.clone()
    }

    /// Calls `work` with all that packing and lowering consult.
    fn compiling<T>(&self, options: &Options, work: impl FnOnce(Chooser) -> T) -> T {
        let team = &(self.pool)().team(options.threads);
        work(Chooser { cpu: self, options, team, position: Position::default() })
    }
}

impl Backend for Cpu {
    fn name(&self) -> String {
        self.isa.name().into()
    }

    fn supports(&self, _: &Graph, _: &Node) -> bool {
        true
    }

    fn prepare(&self, point: Point, mut graph: Graph, options: &Options) -> Result<Graph> {
        match point {
            Point::Source => passes::widen_halves(graph, options),
            Point::Quantized => passes::multiply_bytes(graph, self.isa, options),
            Point::Windows => passes::reshape_windows(graph, self.isa, options),
            Point::Weights => {
                self.compiling(options, |chooser| lower::pack_weights(&mut graph, chooser))?;
                Ok(graph)
            }
        }
    }

    fn packs_pieces<'a>(&self, graph: &'a Graph, node: &Node, with: &Options) -> Option<&'a Node> {
        lower::joined_weights(graph, node, self.isa, with)
    }

    fn restore(&self, graph: &mut Graph, options: &Options) -> Result<()> {
        self.compiling(options, |chooser| lower::assemble_weights(graph, chooser))
    }

    fn legalise(&self, graph: Graph, options: &Options) -> Result<Graph> {
        unfold(graph, |graph, node| {
            lower::lacks_packing(graph, node) && !options.hints.wants_reference(&node.source)
        })
    }

    fn plan(&self, graph: &Graph, _: &OpenAxes, options: &Options) -> Result<Plan> {
        self.compiling(options, |chooser| lower::lower(graph, chooser))
    }

    fn stream(self: Arc<Self>) -> Result<Box<dyn Stream>> {
        Ok(Box::new(CpuStream((self.pool)())))
    }
}

/// Runs steps on the calling thread, and on the workers of this pool that are idle.
#[derive(Debug)]
struct CpuStream(&'static Pool);

impl Stream for CpuStream {
    fn run(&mut self, launch: Launch) -> Result<()> {
        let team = &self.0.team(launch.threads);
        launch.in_host_memory(|step, inputs, outputs, scratch| {
            let exec = &mut Exec { team, scratch: cast_slice_mut(scratch) };
            kernel::of(&*step.kernel).run(exec, inputs, outputs)
        })
    }
}
