//! Optimised plans against the reference evaluator.

mod api;
mod elementwise;
mod expected;
mod generate;
mod gradients;
mod lines;
mod memory;
mod merging;
mod options;
mod plans;
mod portable_graph;
mod precision;
mod programs;
mod quantized;
mod random;
mod statics;
mod stored;
mod support;
