//! Optimised plans against the reference evaluator.

mod api;
mod backends;
mod elementwise;
mod executors;
mod expected;
mod generate;
mod gradients;
mod lines;
mod memory;
mod merging;
mod options;
mod pipeline_stages;
mod plans;
mod portable_graph;
mod precision;
mod programs;
mod quantized;
mod random;
mod reference_device;
mod statics;
mod stored;
mod support;
