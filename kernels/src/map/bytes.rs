//! Maps whose results are stored as bytes, which is how tensors are quantised.

use super::{Access, Binary, Chunk, Map, MapInput, MapStep, Operand, Pass, Unary};
use crate::isa::dispatch;
use crate::raw::read_some;
use crate::simd::*;
use crate::vector::inlined;
use crate::{Activation, Exec, Isa, math};

/// A [`Map`] whose results, which must fit `i8` or `u8`, are rounded towards zero and stored as
/// such. NaN gives 0.
#[derive(Clone, Debug, PartialEq)]
pub struct ByteMap {
    map: Map,
    quantizer: Option<Quantizer>,
}

/// The last steps of a map, where they are `saturate(round(x / scale) + zero_point)` with one scale and
/// zero point for each chunk. The loop that stores the bytes does them all.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Quantizer {
    /// `x`, the scale and the zero point.
    operands: [Operand; 3],
    bounds: [f32; 2],
}

impl Quantizer {
    const STEPS: usize = 4;

    /// The last of `passes`, if they have that form. It does not look at what their operands are.
    fn ending(passes: &[(Pass, usize)]) -> Option<Self> {
        let last = passes.last_chunk::<{ Self::STEPS }>()?;
        let [
            Pass::Step(MapStep::Binary(Binary::Div, x, scale)),
            Pass::Step(MapStep::Unary(Unary::Round, quotient)),
            Pass::Step(MapStep::Binary(Binary::Add, whole, zero_point)),
            Pass::Step(MapStep::Unary(
                Unary::Activation(Activation::Snap { step: 1.0, low, high }),
                sum,
            )),
        ] = last.map(|(pass, _)| pass)
        else {
            return None;
        };
        let is_chain = [quotient, whole, sum] == [0, 1, 2].map(|at| Operand::Step(last[at].1));
        let are_whole = [low, high].iter().all(|bound| bound.fract() == 0.0);
        (is_chain && are_whole)
            .then_some(Self { operands: [x, scale, zero_point], bounds: [low, high] })
    }

    fn of(map: &Map) -> Option<Self> {
        let access = |operand| match operand {
            Operand::Input(index) => &map.inputs[index].0,
            Operand::Constant(_) => &Access::Uniform,
            Operand::Step(_) => &Access::Dense,
        };
        Self::ending(&map.passes).filter(|own| {
            use Access::{Dense, Gathered, Uniform};
            matches!(own.operands.map(access), [Dense | Gathered(..), Uniform, Uniform])
        })
    }
}

/// Whether a [`Quantizer`] may be all of these.
pub(super) fn is_only_quantizing(passes: &[(Pass, usize)]) -> bool {
    passes.len() == Quantizer::STEPS && Quantizer::ending(passes).is_some()
}

impl From<Map> for ByteMap {
    fn from(map: Map) -> Self {
        // The last register takes the results.
        Self { quantizer: Quantizer::of(&map), map: Map { registers: map.registers + 1, ..map } }
    }
}

impl ByteMap {
    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, threads: usize) -> usize {
        self.map.scratch_len(threads)
    }

    /// Evaluates the steps for every element of `output`.
    pub fn run(&self, isa: Isa, exec: &mut Exec, inputs: &[MapInput], output: &mut [u8]) {
        let Self { map, quantizer } = self;
        let passes = &map.passes[..map.passes.len() - quantizer.map_or(0, |_| Quantizer::STEPS)];
        map.for_each_chunk(isa, exec, inputs, output, |starts, registers, output| {
            let (registers, results) = registers.split_at_mut(registers.len() - map.register_len());
            let results = &mut results[..output.len()];
            let quantizing = {
                let read = map.evaluate(isa, passes, inputs, starts, registers, results);
                quantizer.map(|own| (own.operands.map(read), own.bounds))
            };
            // SAFETY: the results and every dense operand have as many floats as there are bytes.
            dispatch!(isa, simd => unsafe {
                match quantizing {
                    Some(([Chunk::Dense(x), Chunk::Uniform(scale), Chunk::Uniform(zero_point)], [low, high])) => {
                        narrow(simd, x, output, inlined!(|x| quantize(simd, x, [scale, zero_point, low, high])));
                    }
                    _ => narrow(simd, results.as_ptr(), output, Singles::to_int),
                }
            });
        });
    }
}

/// The results are in the low bytes.
#[inline(always)]
fn quantize<S: Simd>(simd: S, x: S::f32s, [scale, zero_point, low, high]: [f32; 4]) -> S::i32s {
    /// A sum with it is rounded to a whole number, whose bits it ends in.
    const ROUNDER: f32 = (3 << 22) as f32;
    let shifted = (x / scale).round_ties_even() + zero_point;
    (math::saturate(simd, shifted, low, high) + ROUNDER).to_bits()
}

/// Stores the low byte of a function of each value.
///
/// # Safety
/// As many floats can be read at `values` as `output` has bytes.
#[inline(always)]
unsafe fn narrow<S: Simd>(
    simd: S,
    values: *const f32,
    output: &mut [u8],
    function: impl Fn(S::f32s) -> S::i32s,
) {
    let bytes = inlined!(|first: usize, len: usize| {
        let mut vectors = [S::i32s::splat(simd, 0); 4];
        for (index, vector) in vectors.iter_mut().enumerate() {
            let at = len.min(index * S::f32s::LEN);
            // SAFETY: the caller's contract.
            *vector = function(unsafe { read_some(simd, values.add(first + at), len - at) });
        }
        S::i32s::low_bytes(vectors)
    });
    let (group, whole) = (S::i32s::BYTES, output.len() - output.len() % S::i32s::BYTES);
    for first in (0..whole).step_by(group) {
        bytes(first, group).store_bytes(&mut output[first..][..group]);
    }
    if let rest @ [_, ..] = &mut output[whole..] {
        bytes(whole, rest.len()).store_partial_bytes(rest);
    }
}
