//! Element types of a byte or less, which weights may have. They are widened as they are read.

use crate::error::Result;
use crate::tensor::{DType, Tensor};

/// An element type that the library does not compute in.
#[derive(Clone, Copy)]
pub struct Narrow {
    /// The bits of an element. The first element of a byte has its lowest bits.
    pub bits: usize,
    /// A type that holds every value exactly.
    wide: DType,
    value: fn(u8) -> f64,
}

impl Narrow {
    /// The narrow type with this code, if there is one.
    pub fn of(code: i32) -> Option<Self> {
        let (bits, wide, value): (_, _, fn(u8) -> f64) =
            match code {
                17 => {
                    (8, DType::F32, |n| if n & 0x7f == 0x7f { f64::NAN } else { float(n, 4, 3, 7) })
                }
                18 => (8, DType::F32, |n| if n == 0x80 { f64::NAN } else { float(n, 4, 3, 8) }),
                19 => (8, DType::F32, |n| half::f16::from_bits(u16::from(n) << 8).into()),
                20 => (8, DType::F32, |n| if n == 0x80 { f64::NAN } else { float(n, 5, 2, 16) }),
                21 => (4, DType::U8, f64::from),
                22 => (4, DType::I8, |n| ((n << 4).cast_signed() >> 4).into()),
                23 => (4, DType::F32, |n| float(n, 2, 1, 1)),
                24 => (8, DType::F32, |n| {
                    if n == 0xff { f64::NAN } else { 2_f64.powi(i32::from(n) - 127) }
                }),
                25 => (2, DType::U8, f64::from),
                26 => (2, DType::I8, |n| ((n << 6).cast_signed() >> 6).into()),
                _ => return None,
            };
        Some(Self { bits, wide, value })
    }

    /// The tensor whose elements are packed in `packed`, which has enough bytes.
    pub fn widen(self, packed: &[u8], shape: &[usize]) -> Result<Tensor> {
        // What each byte becomes.
        let (count, mask) = (8 / self.bits, u8::MAX >> (8 - self.bits));
        let number = |at: &[usize]| (self.value)((at[0] >> (at[1] * self.bits)) as u8 & mask);
        let table = Tensor::from_fn(self.wide, &[256, count], |at| Ok(number(at).into()))?;
        let (table, len) = (table.bytes(), count * self.wide.size());
        Tensor::build(self.wide, shape, |bytes| {
            for (to, &byte) in bytes.chunks_mut(len).zip(packed) {
                to.iter_mut().zip(&table[usize::from(byte) * len..]).for_each(|(to, &x)| *to = x);
            }
            Ok(())
        })
    }
}

/// A finite float with a sign bit, and so many bits of exponent and of fraction.
fn float(bits: u8, exponent_bits: u8, fraction_bits: u8, bias: i32) -> f64 {
    let (fraction, high) = (bits % (1 << fraction_bits), bits >> fraction_bits);
    let (exponent, negative) = (i32::from(high % (1 << exponent_bits)), high >> exponent_bits == 1);
    let significand = f64::from(exponent > 0) + f64::from(fraction) / f64::from(1 << fraction_bits);
    significand * 2_f64.powi(exponent.max(1) - bias) * if negative { -1.0 } else { 1.0 }
}
