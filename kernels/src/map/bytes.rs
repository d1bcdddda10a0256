//! Maps whose results are stored as bytes, which is how tensors are quantised.

use super::zip::Lines;
use super::{Access, Binary, Chunk, Comparison, Map, MapInput, MapStep, Operand, Pass, Unary};
use crate::isa::dispatch;
use crate::simd::*;
use crate::vector::inlined;
use crate::{Activation, Exec, Isa, math};

/// A [`Map`] whose results, which must fit `i8` or `u8`, are rounded towards zero and stored as
/// such. NaN gives 0.
#[derive(Clone, Debug, PartialEq)]
pub struct ByteMap {
    map: Map,
    ending: Option<Ending>,
}

/// The last steps of a map, where the loop that stores the bytes can do them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ending {
    /// `saturate(round(x / scale) + zero_point)` of those three operands, with these bounds.
    Quantize([Operand; 3], [f32; 2]),
    /// A comparison of two operands that selects one of two numbers.
    Compare(Comparison, [Operand; 2], [f32; 2]),
}

impl Ending {
    /// The last of `passes`, if they have such a form. It does not look at how operands are read.
    pub fn of(passes: &[(Pass, usize)]) -> Option<Self> {
        if let (
            Pass::Step(MapStep::Select(
                test,
                [a, b, Operand::Constant(yes), Operand::Constant(no)],
            )),
            _,
        ) = *passes.last()?
        {
            return Some(Self::Compare(test, [a, b], [yes, no]));
        }
        let last = passes.last_chunk()?;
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
        (is_chain && are_whole).then_some(Self::Quantize([x, scale, zero_point], [low, high]))
    }

    /// The passes that it stands for.
    pub fn len(self) -> usize {
        if let Self::Quantize(..) = self { 4 } else { 1 }
    }

    fn operands(&self) -> &[Operand] {
        match self {
            Self::Quantize(operands, _) => operands,
            Self::Compare(_, operands, _) => operands,
        }
    }
}

impl From<Map> for ByteMap {
    fn from(map: Map) -> Self {
        let has_rows = |x: &Operand| matches!(*x, Operand::Input(at) if matches!(map.inputs[at].0, Access::Rows(_)));
        let ending = Ending::of(&map.passes).filter(|own| !own.operands().iter().any(has_rows));
        // The last register takes the results.
        Self { ending, map: Map { registers: map.registers + 1, ..map } }
    }
}

impl ByteMap {
    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, threads: usize) -> usize {
        self.map.scratch_len(threads)
    }

    /// Evaluates the steps for every element of `output`.
    pub fn run(&self, isa: Isa, exec: &mut Exec, inputs: &[MapInput], output: &mut [u8]) {
        let Self { map, ending } = self;
        let passes = &map.passes[..map.passes.len() - ending.map_or(0, Ending::len)];
        map.for_each_chunk(isa, exec, inputs, output, |starts, registers, output| {
            let (registers, results) = registers.split_at_mut(registers.len() - map.register_len());
            let results = &mut results[..output.len()];
            let mut operands = [Chunk::Uniform(0.0); 3];
            {
                let read = map.evaluate(isa, passes, inputs, starts, registers, results);
                for (chunk, &x) in operands.iter_mut().zip(ending.as_ref().map_or(&[][..], Ending::operands)) {
                    *chunk = read(x);
                }
            }
            // SAFETY: the results and every dense operand have as many floats as there are bytes.
            dispatch!(isa, simd => unsafe {
                match (*ending, operands) {
                    (Some(Ending::Quantize(_, bounds)), [Chunk::Dense(x), Chunk::Uniform(scale), Chunk::Uniform(zero_point)])
                        if f32::from(zero_point as i16) == zero_point =>
                    {
                        let grid = (scale, zero_point as i16, bounds);
                        narrow(simd, [Chunk::Dense(x)], output, inlined!(|x| quantize_evenly(simd, x, grid)));
                    }
                    (Some(Ending::Quantize(_, bounds)), _) => {
                        narrow(simd, operands, output, inlined!(|all| quantize(simd, all, bounds)));
                    }
                    (Some(Ending::Compare(test, _, results)), [a, b, _]) => {
                        narrow(simd, [a, b], output, inlined!(|pair| compare(simd, test, pair, results)));
                    }
                    (None, _) => narrow(simd, [Chunk::Dense(results.as_ptr())], output, inlined!(|all| truncate(simd, all))),
                }
            });
        });
    }
}

#[inline(always)]
fn truncate<S: Simd>(_: S, [x]: [S::f32s; 1]) -> S::i32s {
    x.to_int()
}

#[inline(always)]
fn compare<S: Simd>(
    simd: S,
    test: Comparison,
    [a, b]: [S::f32s; 2],
    [yes, no]: [f32; 2],
) -> S::i32s {
    test.choose(simd, [a, b, math::splat(simd, yes), math::splat(simd, no)]).to_int()
}

/// A sum with it is rounded to a whole number, whose bits it ends in.
const ROUNDER: f32 = (3 << 22) as f32;

/// Like [`quantize`], with one scale and one whole zero point, which saves a rounding.
#[inline(always)]
fn quantize_evenly<S: Simd>(
    simd: S,
    [x]: [S::f32s; 1],
    (scale, zero_point, [low, high]): (f32, i16, [f32; 2]),
) -> S::i32s {
    let shift = f32::from(zero_point);
    (math::saturate(simd, x / scale, low - shift, high - shift) + ROUNDER).to_bits()
        + i32::from(zero_point)
}

/// The results are in the low bytes.
#[inline(always)]
fn quantize<S: Simd>(
    simd: S,
    [x, scale, zero_point]: [S::f32s; 3],
    [low, high]: [f32; 2],
) -> S::i32s {
    let shifted = (x / scale).round_ties_even() + zero_point;
    (math::saturate(simd, shifted, low, high) + ROUNDER).to_bits()
}

/// Stores the low byte of a function of the operands at each position.
///
/// # Safety
/// Each operand is uniform, or has as many floats as `output` has bytes.
#[inline(always)]
unsafe fn narrow<S: Simd, const N: usize>(
    simd: S,
    operands: [Chunk; N],
    output: &mut [u8],
    function: impl Fn([S::f32s; N]) -> S::i32s,
) {
    let mut lines = Lines::<N>::default();
    let sources = lines.sources(operands, 0);
    let bytes = inlined!(|first: usize, len: usize| {
        let mut vectors = [S::i32s::splat(simd, 0); 4];
        for (index, vector) in vectors.iter_mut().enumerate() {
            let at = len.min(index * S::f32s::LEN);
            // SAFETY: the caller's contract.
            *vector = function(unsafe { sources.read(simd, first + at, 0, len - at) });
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
