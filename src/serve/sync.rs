//! The locks of the handshake, in whose place its test puts those of loom.

pub use std::sync::{Condvar, Mutex, MutexGuard};
