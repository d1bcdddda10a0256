//! Loops over slices, a vector at a time, that take care of the tail.

use std::marker::PhantomData;

use crate::raw::{read_some, write_some};
use crate::simd::*;

/// The vector that starts at `values[at]`.
#[inline(always)]
pub(crate) fn load<S: Simd>(simd: S, values: &[f32], at: usize) -> S::f32s {
    S::f32s::from_slice(simd, &values[at..][..S::f32s::LEN])
}

/// Stores `x` from `values[at]` on.
#[inline(always)]
pub(crate) fn store<S: Simd>(_: S, x: S::f32s, values: &mut [f32], at: usize) {
    x.store_slice(&mut values[at..][..S::f32s::LEN]);
}

/// Up to one vector's worth of positions in a slice; see [`for_spans`].
#[derive(Clone, Copy)]
pub(crate) struct Span<S> {
    pub simd: S,
    pub at: usize,
    /// The length, if it is less than a vector's.
    pub partial: Option<usize>,
}

impl<S: Simd> Span<S> {
    /// These positions of `values`, and zero in any other lanes.
    #[inline(always)]
    pub fn load(self, values: &[f32]) -> S::f32s {
        self.load_or(values, 0.0)
    }

    /// These positions of `values`, and `fill` in any other lanes.
    #[inline(always)]
    pub fn load_or(self, values: &[f32], fill: f32) -> S::f32s {
        match self.partial {
            None => load(self.simd, values, self.at),
            Some(len) => S::f32s::from_partial(self.simd, &values[self.at..][..len], fill),
        }
    }

    /// Stores `x` at these positions of `values`.
    #[inline(always)]
    pub fn store(self, x: S::f32s, values: &mut [f32]) {
        match self.partial {
            None => store(self.simd, x, values, self.at),
            Some(len) => x.store_partial(&mut values[self.at..][..len]),
        }
    }
}

/// Lanes of a vector.
#[inline(always)]
pub(crate) fn lanes<S: Simd>(_: S) -> usize {
    S::f32s::LEN
}

/// `for_spans!(simd, span in range => body)` runs `body` for each [`Span`] of the range.
///
/// The body is compiled twice: for whole vectors, and for the tail.
macro_rules! for_spans {
    ($simd:ident, $span:ident in $range:expr => $body:expr) => {{
        let std::ops::Range { start: mut at, end } = $range;
        let lanes = $crate::vector::lanes($simd);
        while end - at >= lanes {
            let $span = $crate::vector::Span { simd: $simd, at, partial: None };
            $body;
            at += lanes;
        }
        if at < end {
            let $span = $crate::vector::Span { simd: $simd, at, partial: Some(end - at) };
            $body;
        }
    }};
}
pub(crate) use for_spans;

/// `map_in_place!(simd, values, x => result)` replaces each vector `x` of `values`.
macro_rules! map_in_place {
    ($simd:ident, $values:ident, $x:ident => $result:expr) => {
        $crate::vector::for_spans!($simd, span in 0..$values.len() => {
            let $x = span.load($values);
            span.store($result, $values);
        })
    };
}
pub(crate) use map_in_place;

/// Floats to replace by a function of some others, which may be the same ones.
#[derive(Clone, Copy)]
pub(crate) struct Mapping<'a> {
    from: *const f32,
    to: *mut f32,
    len: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

impl<'a> Mapping<'a> {
    pub fn in_place(values: &'a mut [f32]) -> Self {
        let to = values.as_mut_ptr();
        Self { from: to, to, len: values.len(), borrow: PhantomData }
    }

    /// # Safety
    /// While it lives, `len` floats can be read at `from` and written at `to`, which are the same or apart.
    pub unsafe fn new(from: *const f32, to: *mut f32, len: usize) -> Self {
        Self { from, to, len, borrow: PhantomData }
    }

    #[inline(always)]
    pub fn apply<S: Simd>(self, simd: S, function: impl Fn(S::f32s) -> S::f32s) {
        for_spans!(simd, span in 0..self.len => {
            let len = span.partial.unwrap_or(S::f32s::LEN);
            // SAFETY: the contract of `new`.
            unsafe { write_some(simd, function(read_some(simd, self.from.add(span.at), len)), self.to.add(span.at), len) };
        });
    }
}

/// `map!(simd, mapping, x => result)` applies a [`Mapping`].
macro_rules! map {
    ($simd:ident, $mapping:ident, $x:ident => $result:expr) => {
        $mapping.apply(
            $simd,
            #[inline(always)]
            |$x| $result,
        )
    };
}
pub(crate) use map;

/// A closure that is always inlined, for places where the attribute is not allowed. It will not do
/// for a `FnOnce`, which would be called through a shim that lacks the set's instructions.
macro_rules! inlined {
    ($($closure:tt)*) => {
        std::convert::identity(#[inline(always)] $($closure)*)
    };
}
pub(crate) use inlined;

/// Folds `values`, padded with `fill`, into four running vectors that start as `start`.
///
/// Four chains hide the latency of `step`, and shorten the chains of rounding errors.
#[inline(always)]
pub(crate) fn fold<S: Simd>(
    simd: S,
    values: &[f32],
    (start, fill): (f32, f32),
    step: impl Fn(S::f32s, S::f32s) -> S::f32s,
) -> [S::f32s; 4] {
    let mut chains = [S::f32s::splat(simd, start); 4];
    let mut groups = values.chunks_exact(4 * S::f32s::LEN);
    for group in &mut groups {
        for (index, chain) in chains.iter_mut().enumerate() {
            *chain = step(*chain, load(simd, group, index * S::f32s::LEN));
        }
    }
    let rest = groups.remainder();
    for_spans!(simd, span in 0..rest.len() => chains[0] = step(chains[0], span.load_or(rest, fill)));
    chains
}

/// The sum of all lanes of a [`fold`].
#[inline(always)]
pub(crate) fn total<S: Simd>(_: S, [a, b, c, d]: [S::f32s; 4]) -> f32 {
    ((a + b) + (c + d)).reduce_sum()
}
