//! Backends: what a device must provide in order to run parts of a graph.
//!
//! The seam is at the segment, not at the kernel. A backend says which nodes it takes, adds its own
//! passes to the portable ones, packs the weights of its nodes, makes a [`Plan`] for each segment and
//! set of shapes, and runs plans on a [`Stream`]. Between segments, values stay in a device's
//! memory until the host reads them.

pub mod cpu;
pub mod cuda;
mod device;
pub mod external;
mod hints;
mod open_axes;
mod options;
mod tuner;

use std::fmt::Debug;
use std::sync::Arc;

pub use device::{DeviceName, locate};
pub use hints::{Hint, Hints, KernelHint};
pub use open_axes::OpenAxes;
pub use options::{Options, Precision};
pub use tuner::{Journal, Position, Tuner, Winners};

use crate::error::{Result, invalid};
use crate::graph::{Graph, Node, Packed};
use crate::passes::Point;
use crate::plan::{Launch, Plan};
use crate::tensor::{Buffer, Location, Parts, Tensor};

/// A device, and the way to compile for it.
pub trait Backend: Debug + Send + Sync {
    /// Tells it from any backend that could not use its packed weights or its tuning.
    fn name(&self) -> String;

    /// Whether it takes a node. It must decline one whose weights another backend has packed, and
    /// go on taking one whose weights it has packed itself.
    fn supports(&self, graph: &Graph, node: &Node) -> bool;

    /// Its own passes for one point among the portable ones. At the last, it packs weights.
    fn prepare(&self, _point: Point, graph: Graph, _options: &Options) -> Result<Graph> {
        Ok(graph)
    }

    /// The node that joins the weights of `node`, if those are better packed from their pieces.
    fn packs_pieces<'a>(&self, _: &'a Graph, _node: &Node, _: &Options) -> Option<&'a Node> {
        None
    }

    /// Makes the weights of its nodes usable in a prepared graph that was stored.
    fn restore(&self, _graph: &mut Graph, _options: &Options) -> Result<()> {
        Ok(())
    }

    /// A segment of its own nodes, in terms of those that it has kernels for.
    fn legalise(&self, graph: Graph, _options: &Options) -> Result<Graph> {
        Ok(graph)
    }

    /// The plan for a graph of its own nodes, in which every shape is known and nothing is a string.
    fn plan(&self, graph: &Graph, open: &OpenAxes, options: &Options) -> Result<Plan>;

    /// The memory besides the host's in which its streams take operands.
    fn memory(&self) -> Location {
        None
    }

    /// The kind of its device, as a configuration names it.
    fn kind(&self) -> &'static str {
        "cpu"
    }

    /// What compilation info says of it.
    fn description(&self) -> String {
        self.name()
    }

    /// The code that it has compiled for its plans.
    fn binaries(&self) -> Vec<Binary> {
        Vec::new()
    }

    /// Offers it code from a stored executable. Unless that `is_trusted`, it is a last resort.
    fn offer_binaries(&self, _binaries: Vec<Binary>, _is_trusted: bool) {}

    /// A stream for one session.
    fn stream(self: Arc<Self>) -> Result<Box<dyn Stream>>;
}

/// A device's code, with a digest of its source.
pub type Binary = (u64, Tensor);

/// Runs a backend's plans, one at a time, and owns the device's memory for that.
pub trait Stream: Debug + Send + Sync {
    /// Runs some steps. When it returns, the outputs that they complete have been written.
    fn run(&mut self, launch: Launch) -> Result<()>;

    /// The bytes of working memory that it holds on its device.
    fn arena_size(&self) -> usize {
        0
    }
}

/// Stands for packed weights from a file, until [`Backend::restore`] has seen what reads them.
#[derive(Debug)]
pub struct Unassembled(pub Parts<Buffer<u8>>);

impl Packed for Unassembled {
    fn unpack(&self) -> Result<Tensor> {
        Err(invalid!("packed weights are read by a node that cannot read them"))
    }
}
