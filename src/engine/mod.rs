//! The engine runs a prepared graph: as segments on backends, with control flow between them.

mod cache;
mod memo;
mod merge;
mod partition;
mod program;
mod report;
mod run;
mod segment;
mod specialise;
mod split;
mod wiring;
mod workspace;

pub use memo::Memo;
pub use merge::Merger;
pub use program::Program;
pub use report::{Allocation, PlanReport, StepReport};
pub use run::Extent;
pub use specialise::shape_query;
pub use split::{Progress, StageSplit};
pub use workspace::{Listener, Workspace};
