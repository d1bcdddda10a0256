//! Mutations that keep an input well formed, so that it reaches what lies behind the parser.

mod json;
mod protobuf;

use fastrand::Rng;
pub use json::json;
pub use protobuf::protobuf;

/// Gives an input that differs a little, or None if this one is not of the format.
pub type Mutator = fn(&[u8], &mut Rng) -> Option<Vec<u8>>;

/// Integers at which sizes, axes and counts tend to go wrong.
pub const EDGES: [i64; 16] = [
    -1,
    -2,
    17,
    33,
    64,
    1000,
    1 << 16,
    1 << 30,
    i32::MAX as i64,
    i32::MIN as i64,
    u32::MAX as i64,
    1 << 32,
    1 << 40,
    1 << 62,
    i64::MAX,
    i64::MIN,
];

/// The same among floats.
pub const FLOAT_EDGES: [f32; 8] = [0.0, 0.5, -1.0, 1e-40, 1e9, 3e38, f32::INFINITY, f32::NAN];

/// A number to put in the place of `old`.
pub fn integer(old: i64, random: &mut Rng) -> i64 {
    match random.u8(..4) {
        0 => EDGES[random.usize(..EDGES.len())],
        1 => old.wrapping_add(random.i64(-2..=2)),
        2 => random.i64(0..=2),
        _ => random.i64(-4..=20),
    }
}
