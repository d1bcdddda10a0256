//! The backend for NVIDIA's GPUs, from sm_80 on. docs/gpu-kernels.md describes it.
//!
//! `lower` fuses nodes into steps, and `code` writes the CUDA C of each around a file of `kernels`.
//! `binaries` has that compiled, and a `stream` runs a plan's steps as one CUDA graph.

mod arithmetic;
mod binaries;
mod code;
mod disk_cache;
mod driver;
mod lower;
mod packing;
mod stream;
mod weights;
mod work;

use std::fmt;
use std::sync::Arc;

use binaries::Binaries;
pub use driver::{Gpu, search_packages};
use stream::CudaStream;
use weights::Weights;

use super::{Backend, Binary, OpenAxes, Options, Stream};
use crate::error::Result;
use crate::graph::{Graph, Node, Op};
use crate::passes::{Point, apply_rule, unfold, unfold_patches};
use crate::plan::Plan;
use crate::tensor::Location;

/// One model's kernels and weights on one GPU.
pub struct Cuda {
    gpu: &'static Gpu,
    binaries: Binaries,
    weights: Weights,
}

impl Cuda {
    /// One with nothing on the GPU yet.
    pub fn new(gpu: &'static Gpu) -> Self {
        Self { gpu, binaries: Binaries::new(gpu), weights: Weights::new(gpu) }
    }
}

impl fmt::Debug for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())
    }
}

impl Backend for Cuda {
    fn name(&self) -> String {
        self.kind().into()
    }

    fn kind(&self) -> &'static str {
        "cuda"
    }

    fn description(&self) -> String {
        let Gpu { index, name, card, .. } = self.gpu;
        format!("cuda:{index} ({name}, sm_{})", card.architecture)
    }

    fn supports(&self, graph: &Graph, node: &Node) -> bool {
        lower::supports(graph, node)
    }

    fn prepare(&self, point: Point, graph: Graph, _: &Options) -> Result<Graph> {
        if point == Point::Windows { apply_rule(graph, unfold_patches) } else { Ok(graph) }
    }

    fn legalise(&self, graph: Graph, _: &Options) -> Result<Graph> {
        unfold(graph, |_, node| !matches!(node.op, Op::BlockMatMul(_)))
    }

    fn plan(&self, graph: &Graph, open: &OpenAxes, options: &Options) -> Result<Plan> {
        let _current = self.gpu.enter()?;
        lower::lower(self, graph, open, options)
    }

    fn stream(self: Arc<Self>) -> Result<Box<dyn Stream>> {
        Ok(Box::new(CudaStream::new(self.gpu)?))
    }

    fn memory(&self) -> Location {
        Some(self.gpu)
    }

    fn binaries(&self) -> Vec<Binary> {
        self.binaries.all()
    }

    fn offer_binaries(&self, binaries: Vec<Binary>, is_trusted: bool) {
        self.binaries.offer(binaries, is_trusted);
    }
}
