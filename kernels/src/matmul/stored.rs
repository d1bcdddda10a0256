//! Packed weights in 32 or in 16 bits. Sums always have 32.

use bytemuck::cast_slice;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use half::{bf16, f16};

use super::bfloats::Bfloats;
use super::panels::PanelLayout;
use super::product::Right;
use crate::float16::{narrow_f16, widen_f16};
use crate::isa::dispatch;
use crate::simd::*;
use crate::vector::{lanes, store};
use crate::{Buffer, Form, Isa, OutOfMemory, Parts};

/// How weights are held in memory, and so how they are multiplied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precision {
    /// As they are.
    #[default]
    F32,
    /// As two bfloat16 parts, where three products of those are faster than one of floats.
    High,
    /// Rounded to IEEE half precision.
    F16,
    /// Rounded to bfloat16. With a unit for that, so are the values that they multiply.
    BF16,
}

/// The floating-point types of 16 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HalfType {
    F16,
    BF16,
}

impl HalfType {
    /// Whether [`Self::read`] is quick on an instruction set.
    pub fn is_read_quickly(self, isa: Isa) -> bool {
        self == Self::BF16 || cfg!(target_arch = "x86_64") && isa.lanes() >= 8
    }

    /// A vector of them, as floats.
    ///
    /// # Safety
    /// So many can be read at `from`.
    #[inline(always)]
    pub unsafe fn read<S: Simd>(self, simd: S, from: *const u16) -> S::f32s {
        let mut floats = [0.0; MAX_LANES];
        // SAFETY: the caller's contract.
        let bits = unsafe { std::slice::from_raw_parts(from, S::f32s::LEN) };
        match (self, bits.len()) {
            (Self::BF16, _) => {
                return (S::i32s::from_unsigned::<2>(simd, cast_slice(bits)) << 16).reinterpret();
            }
            // SAFETY: vectors so wide prove F16C.
            #[cfg(target_arch = "x86_64")]
            (_, 8) => floats[..8].copy_from_slice(cast_slice(&[unsafe {
                std::arch::x86_64::_mm256_cvtph_ps(bytemuck::pod_read_unaligned(cast_slice(bits)))
            }])),
            // SAFETY: vectors so wide prove AVX-512.
            #[cfg(target_arch = "x86_64")]
            (_, 16) => floats.copy_from_slice(cast_slice(&[unsafe {
                std::arch::x86_64::_mm512_cvtph_ps(bytemuck::pod_read_unaligned(cast_slice(bits)))
            }])),
            (_, len) => widen_f16(bits.reinterpret_cast(), &mut floats[..len]),
        }
        S::f32s::from_slice(simd, &floats[..bits.len()])
    }
}

// Without an early exit, a loop uses vectors.
impl HalfType {
    fn overflows(self, values: &[f32]) -> bool {
        let most = if self == Self::F16 { f16::MAX.to_f32() } else { bf16::MAX.to_f32() };
        values.iter().fold(false, |any, x| any | (x.is_finite() & (f32::abs(*x) > most)))
    }

    fn holds(self, values: &[f32]) -> bool {
        const RUN: usize = 1024;
        let (mut halves, mut widened) = ([f16::ZERO; RUN], [0.0; RUN]);
        values.chunks(RUN).all(|run| match self {
            Self::BF16 => run.iter().fold(0, |bits, x| bits | f32::to_bits(*x)) as u16 == 0,
            Self::F16 => {
                halves[..run.len()].convert_from_f32_slice(run);
                halves.convert_to_f32_slice(&mut widened);
                bytemuck::cast_slice::<_, u32>(run)
                    == bytemuck::cast_slice::<_, u32>(&widened[..run.len()])
            }
        })
    }
}

/// Packed weights.
#[derive(Debug)]
pub(crate) enum Stored {
    Floats(Buffer<f32>),
    /// In the same order, to be widened.
    Halves {
        bits: Buffer<u16>,
        ty: HalfType,
    },
    Bfloats(Bfloats),
}

impl Stored {
    /// Rounds 32-bit matrices of this layout, whose depth is so many lines of a filter, unless a
    /// finite weight would overflow. At any precision, those that 16 bits hold exactly are kept so.
    pub fn narrow(
        &mut self,
        layout: (PanelLayout, usize),
        precision: Precision,
    ) -> Result<(), OutOfMemory> {
        self.make_words(layout, precision)?;
        let Self::Floats(values) = self else { return Ok(()) };
        let rounded = match precision {
            Precision::F16 => Some(HalfType::F16),
            Precision::BF16 => Some(HalfType::BF16),
            Precision::High | Precision::F32 => None,
        };
        let exact = || [HalfType::BF16, HalfType::F16].into_iter().find(|ty| ty.holds(values));
        let Some(ty) = rounded.filter(|ty| !ty.overflows(values)).or_else(exact) else {
            return Ok(());
        };
        let mut bits = Buffer::<u16>::to_overwrite(values.len())?;
        match ty {
            HalfType::F16 => narrow_f16(values, bits.reinterpret_cast_mut()),
            HalfType::BF16 => bits.reinterpret_cast_mut::<bf16>().convert_from_f32_slice(values),
        }
        *self = Self::Halves { bits, ty };
        Ok(())
    }

    /// Like [`Self::narrow`], but only for a unit for bfloat16.
    pub fn make_words(
        &mut self,
        layout: (PanelLayout, usize),
        precision: Precision,
    ) -> Result<(), OutOfMemory> {
        if let Self::Floats(values) = self
            && layout.0.isa.gain(precision) > 1
            && !HalfType::BF16.overflows(values)
            && let Some(bfloats) = Bfloats::new(layout, values, precision)?
        {
            *self = Self::Bfloats(bfloats);
        }
        Ok(())
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<&'a [u8]>) {
        let form = if let Self::Bfloats(_) = self { " words" } else { "" };
        parts.choose(format_args!("{:?}{form}", self.precision()));
        match self {
            Self::Floats(values) => parts.put(values),
            Self::Halves { bits, .. } => parts.put(bits),
            Self::Bfloats(bfloats) => bfloats.save(parts),
        }
    }

    /// The weights that were saved, if they have `len` floats. They can be words only if they are
    /// matrices of a `layout`.
    pub fn restore(
        len: usize,
        layout: Option<(PanelLayout, usize)>,
        parts: &mut Parts<Buffer<u8>>,
    ) -> Option<Self> {
        let count = || len.checked_div(layout?.0.len());
        Some(match &*parts.choice()? {
            "F32" => Self::Floats(parts.take(len)?),
            "F16" => Self::Halves { bits: parts.take(len)?, ty: HalfType::F16 },
            "BF16" => Self::Halves { bits: parts.take(len)?, ty: HalfType::BF16 },
            "BF16 words" => {
                Self::Bfloats(Bfloats::restore(layout?, count()?, Precision::BF16, parts)?)
            }
            "High words" => {
                Self::Bfloats(Bfloats::restore(layout?, count()?, Precision::High, parts)?)
            }
            _ => return None,
        })
    }

    /// The precision of the values in a product too, if that is not float32.
    pub fn arithmetic(&self) -> Option<Precision> {
        matches!(self, Self::Bfloats(_)).then(|| self.precision())
    }

    /// Whether its product reads and writes values of this form.
    pub fn takes(&self, form: Form) -> bool {
        form == Form::Floats || form == Form::Bfloats && self.arithmetic() == Some(Precision::BF16)
    }

    pub fn precision(&self) -> Precision {
        match self {
            Self::Floats(_) => Precision::F32,
            Self::Halves { ty: HalfType::F16, .. } => Precision::F16,
            Self::Halves { ty: HalfType::BF16, .. } => Precision::BF16,
            Self::Bfloats(bfloats) => bfloats.precision(),
        }
    }

    /// The weights, for kernels that read only 32 bits.
    ///
    /// # Panics
    /// If they were narrowed.
    #[inline]
    pub fn floats(&self) -> &[f32] {
        match self {
            Self::Floats(values) => values,
            _ => panic!("this kernel needs weights of 32 bits"),
        }
    }

    /// The matrix that starts at index `start`.
    ///
    /// # Panics
    /// If they are words.
    #[inline]
    pub fn operand(&self, start: usize) -> Right<'_> {
        match *self {
            Self::Floats(ref values) => Right::Packed(&values[start..]),
            Self::Halves { ref bits, ty } => Right::Halves(Halves { bits: &bits[start..], ty }),
            Self::Bfloats(_) => panic!("words have a product of their own"),
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> f32 {
        match self {
            Self::Floats(values) => values[index],
            Self::Halves { bits, ty: HalfType::F16 } => f16::from_bits(bits[index]).to_f32(),
            Self::Halves { bits, ty: HalfType::BF16 } => bf16::from_bits(bits[index]).to_f32(),
            Self::Bfloats(bfloats) => bfloats.get(index),
        }
    }
}

/// Borrowed 16-bit weights.
#[derive(Clone, Copy)]
pub(crate) struct Halves<'a> {
    pub bits: &'a [u16],
    pub ty: HalfType,
}

impl Halves<'_> {
    /// Fills `to` with the weights from index `start` on.
    pub fn widen(self, isa: Isa, start: usize, to: &mut [f32]) {
        let bits = &self.bits[start..][..to.len()];
        if !self.ty.is_read_quickly(isa) {
            return widen_f16(bits.reinterpret_cast(), to);
        }
        // Panels are whole vectors, so there is no tail.
        dispatch!(isa, simd => for (to, bits) in to.chunks_exact_mut(lanes(simd)).zip(bits.chunks_exact(lanes(simd))) {
            // SAFETY: the chunk is a vector.
            store(simd, unsafe { self.ty.read(simd, bits.as_ptr()) }, to, 0);
        });
    }
}
