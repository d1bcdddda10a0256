//! Optimised plans against the reference evaluator.

mod axis_kernels;
mod backends;
mod build_options;
mod case;
mod dynamic_batching;
mod elementwise;
mod execution;
mod executors;
mod expected;
mod fusion;
mod generate;
mod gpu;
mod gradients;
mod half_weights;
mod memory_planning;
mod pipeline_stages;
mod portable_graph;
mod quantized;
mod random_graphs;
mod reference_device;
mod rust_api;
mod static_arguments;
mod stored_executables;
mod support;
