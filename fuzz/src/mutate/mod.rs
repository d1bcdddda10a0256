//! Mutations that keep an input well formed, so that it reaches what lies behind the parser.

mod json;
mod protobuf;

use std::collections::HashMap;
use std::hash::Hash;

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

/// What libFuzzer makes of `bytes`.
pub fn blindly(bytes: &[u8]) -> Vec<u8> {
    let (mut mutated, room) = ([bytes, &[0; 16]].concat(), bytes.len() + 16);
    let len = libfuzzer_sys::fuzzer_mutate(&mut mutated, bytes.len(), room);
    mutated.truncate(len);
    mutated
}

/// The elements of tensors with one of them changed. Their type has to be guessed.
pub fn elements(bytes: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let new = match random.u8(..4) {
        0 => random.choice(FLOAT_EDGES)?.to_le_bytes().to_vec(),
        1 => (integer(1, random) as i32).to_le_bytes().to_vec(),
        _ => integer(1, random).to_le_bytes().to_vec(),
    };
    let mut mutated = bytes.to_vec();
    // Padding is passed over, and so are zeros unless they are all there is.
    let used = |word: &&mut [u8]| word.iter().any(|&byte| byte != 0) || bytes.len() < 64;
    let words: Vec<_> = mutated.chunks_exact_mut(new.len()).filter(used).collect();
    random.choice(words)?.copy_from_slice(&new);
    Some(mutated)
}

/// A position among `weights`, each of which is as likely as it is large.
fn weighted(weights: impl Iterator<Item = usize>, random: &mut Rng) -> Option<usize> {
    let weights: Vec<usize> = weights.collect();
    let mut left = random.choice(0..weights.iter().sum())?;
    weights.iter().position(|&weight| left.checked_sub(weight).map(|n| left = n).is_none())
}

/// Some of the parts of earlier inputs, by the place where each was.
struct Seen<Place, Part>(HashMap<Place, Vec<Part>>);

impl<Place, Part> Default for Seen<Place, Part> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<Place: Eq + Hash, Part: Clone> Seen<Place, Part> {
    /// Remembers `part`, and gives one that was in the same place.
    fn exchange(&mut self, place: Place, part: Part, random: &mut Rng) -> Part {
        const KEPT: usize = 500;
        let known = self.0.entry(place).or_default();
        if known.len() == KEPT {
            known.swap_remove(random.usize(..KEPT));
        }
        known.push(part);
        known[random.usize(..known.len())].clone()
    }
}
