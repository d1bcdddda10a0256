//! Loops over slices, a vector at a time, that take care of the tail.

use fearless_simd::prelude::*;

/// Lanes of the widest vector.
pub(crate) const MAX_LANES: usize = 16;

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

/// The first lanes from `values`, which is no longer than a vector, and `fill` in the others.
#[inline(always)]
pub(crate) fn load_partial<S: Simd>(simd: S, values: &[f32], fill: f32) -> S::f32s {
    #[cfg(target_arch = "x86_64")]
    if S::f32s::LEN == 8
        && let Some(avx2) = simd.level().as_avx2()
    {
        return load(simd, &load_masked(avx2, values, fill), 0);
    }
    let mut lanes = [fill; MAX_LANES];
    copy_short(values, &mut lanes[..values.len()]);
    load(simd, &lanes, 0)
}

/// A vector that is read back from smaller stores has to wait for them; a masked load does not.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn load_masked(simd: fearless_simd::x86::Avx2, values: &[f32], fill: f32) -> [f32; 8] {
    use fearless_simd::{f32x8, i32x8};
    let inside = i32x8::load_array(simd, [0, 1, 2, 3, 4, 5, 6, 7]).simd_lt(values.len() as i32);
    // SAFETY: the token proves AVX2, and only the lanes inside the slice are read.
    let loaded = unsafe {
        std::arch::x86_64::_mm256_maskload_ps(values.as_ptr(), inside.to_vector().into())
    };
    *inside.select(f32x8::simd_from(simd, loaded), f32x8::splat(simd, fill))
}

/// Fills `values`, which is no longer than a vector, from the first lanes of `x`.
#[inline(always)]
pub(crate) fn store_partial<S: Simd>(simd: S, x: S::f32s, values: &mut [f32]) {
    let mut lanes = [0.0; MAX_LANES];
    store(simd, x, &mut lanes, 0);
    copy_short(&lanes[..values.len()], values);
}

/// Copies up to [`MAX_LANES`] values as two overlapping pieces; a call would spill every register.
#[inline(always)]
fn copy_short(from: &[f32], to: &mut [f32]) {
    #[inline(always)]
    fn ends<const N: usize>(from: &[f32], to: &mut [f32]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..][..N].copy_from_slice(&from[last..]);
    }
    match from.len() {
        0 => {}
        1 => to[0] = from[0],
        2..4 => ends::<2>(from, to),
        4..8 => ends::<4>(from, to),
        _ => ends::<8>(from, to),
    }
}

/// Four vectors of numbers that fit `i8` or `u8`, rounded towards zero. NaN gives 0.
#[inline(always)]
pub(crate) fn to_bytes<S: Simd>(_: S, [a, b, c, d]: [S::f32s; 4]) -> S::u8s {
    let [a, b, c, d]: [S::i32s; 4] = [a.to_int(), b.to_int(), c.to_int(), d.to_int()];
    a.narrow(b).narrow(c.narrow(d)).bitcast()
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
            Some(len) => load_partial(self.simd, &values[self.at..][..len], fill),
        }
    }

    /// Stores `x` at these positions of `values`.
    #[inline(always)]
    pub fn store(self, x: S::f32s, values: &mut [f32]) {
        match self.partial {
            None => store(self.simd, x, values, self.at),
            Some(len) => store_partial(self.simd, x, &mut values[self.at..][..len]),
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

/// A closure that is always inlined, for places where the attribute is not allowed.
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
