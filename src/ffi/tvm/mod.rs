//! The functions that have TVM's names. `include/ODLA/odlax_tvm.h` declares those for programs.

mod host;
mod micro;
