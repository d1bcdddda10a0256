//! The kernels, on every instruction set of this CPU, against naive references.

mod attention;
mod balance;
mod bfloats;
mod blockwise;
mod conv;
mod copy;
mod doubles;
mod extremes;
mod forms;
mod integer;
mod isa;
mod map;
mod matmul;
mod pool;
mod pooling;
mod recurrent;
mod rows;
mod sampling;
mod sums;
mod support;
