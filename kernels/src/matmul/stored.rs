//! Packed weights in 32 or in 16 bits. Sums always have 32.

use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use half::{bf16, f16};

use super::bfloats::Bfloats;
use super::panels::PanelLayout;
use super::product::Right;
use crate::isa::dispatch;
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

// Without an early exit, a loop uses vectors.
impl HalfType {
    fn overflows(self, values: &[f32]) -> bool {
        let most = if self == Self::F16 { f16::MAX.to_f32() } else { bf16::MAX.to_f32() };
        values.iter().fold(false, |any, x| any | (x.is_finite() & (x.abs() > most)))
    }

    fn holds(self, values: &[f32]) -> bool {
        const RUN: usize = 1024;
        let (mut halves, mut widened) = ([f16::ZERO; RUN], [0.0; RUN]);
        values.chunks(RUN).all(|run| match self {
            Self::BF16 => run.iter().fold(0, |bits, x| bits | x.to_bits()) as u16 == 0,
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
            HalfType::F16 => bits.reinterpret_cast_mut::<f16>().convert_from_f32_slice(values),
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
    ty: HalfType,
}

impl Halves<'_> {
    /// Fills `to` with the weights from index `start` on.
    pub fn widen(self, isa: Isa, start: usize, to: &mut [f32]) {
        let bits = &self.bits[start..][..to.len()];
        if self.ty == HalfType::BF16 {
            return dispatch!(isa, _simd => for (to, &bits) in to.iter_mut().zip(bits) {
                *to = f32::from_bits(u32::from(bits) << 16);
            });
        }
        #[cfg(target_arch = "x86_64")]
        if isa.lanes() >= 8 && is_x86_feature_detected!("f16c") {
            // SAFETY: the feature was just detected.
            return unsafe { widen_with_f16c(bits, to) };
        }
        bits.reinterpret_cast::<f16>().convert_to_f32_slice(to);
    }
}

/// `half` makes a call for each vector, which takes longer than a few rows' multiplications.
/// Panels are whole vectors, so there is no tail.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx,f16c")]
fn widen_with_f16c(bits: &[u16], to: &mut [f32]) {
    for (to, &bits) in to.as_chunks_mut::<8>().0.iter_mut().zip(bits.as_chunks::<8>().0) {
        *to = bytemuck::cast(std::arch::x86_64::_mm256_cvtph_ps(bytemuck::cast(bits)));
    }
}
