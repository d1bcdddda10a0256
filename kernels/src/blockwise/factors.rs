//! The scales or the zero points of a matrix: for each panel, a row of them for each block.

use crate::matmul::stored::HalfType;
use crate::raw::read;
use crate::simd::*;
use crate::{Buffer, OutOfMemory, Parts};

/// They are a fifth of what 4-bit weights take, so they too are held in 16 bits if that is exact.
#[derive(Debug)]
pub(super) enum Factors {
    Floats(Buffer<f32>),
    Bfloats(Buffer<u16>),
}

/// Where the factors of one panel start.
#[derive(Clone, Copy)]
pub(super) enum Cursor {
    Floats(*const f32),
    Bfloats(*const u16),
}

impl Factors {
    pub fn new(values: Buffer<f32>) -> Result<Self, OutOfMemory> {
        if values.iter().fold(0, |bits, x| bits | f32::to_bits(*x)) as u16 != 0 {
            return Ok(Self::Floats(values));
        }
        let mut halves = Buffer::to_overwrite(values.len())?;
        halves
            .iter_mut()
            .zip(&*values)
            .for_each(|(half, x)| *half = (f32::to_bits(*x) >> 16) as u16);
        Ok(Self::Bfloats(halves))
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<&'a [u8]>) {
        match self {
            Self::Floats(values) => (parts.choose("F32"), parts.put(values)),
            Self::Bfloats(halves) => (parts.choose("BF16"), parts.put(halves)),
        };
    }

    pub fn restore(len: usize, parts: &mut Parts<Buffer<u8>>) -> Option<Self> {
        match &*parts.choice()? {
            "F32" => parts.take(len).map(Self::Floats),
            "BF16" => parts.take(len).map(Self::Bfloats),
            _ => None,
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> f32 {
        match self {
            Self::Floats(values) => values[index],
            Self::Bfloats(halves) => f32::from_bits(u32::from(halves[index]) << 16),
        }
    }

    #[inline]
    pub fn from(&self, index: usize) -> Cursor {
        match self {
            Self::Floats(values) => Cursor::Floats(values[index..].as_ptr()),
            Self::Bfloats(halves) => Cursor::Bfloats(halves[index..].as_ptr()),
        }
    }
}

impl Cursor {
    /// `N` vectors from `at` on.
    ///
    /// # Safety
    /// They exist.
    #[inline(always)]
    pub unsafe fn read<S: Simd, const N: usize>(self, simd: S, at: usize) -> [S::f32s; N] {
        let (lanes, mut vectors) = (S::f32s::LEN, [S::f32s::splat(simd, 0.0); N]);
        // SAFETY: the caller's contract.
        unsafe {
            match self {
                Self::Floats(values) => {
                    for (v, vector) in vectors.iter_mut().enumerate() {
                        *vector = read(simd, values.add(at + v * lanes));
                    }
                }
                Self::Bfloats(halves) => {
                    for (v, vector) in vectors.iter_mut().enumerate() {
                        *vector = HalfType::BF16.read(simd, halves.add(at + v * lanes));
                    }
                }
            }
        }
        vectors
    }

    /// The address of a factor, which need not exist.
    #[inline(always)]
    pub fn address(self, at: usize) -> *const u8 {
        match self {
            Self::Floats(values) => values.wrapping_add(at).cast(),
            Self::Bfloats(halves) => halves.wrapping_add(at).cast(),
        }
    }
}
