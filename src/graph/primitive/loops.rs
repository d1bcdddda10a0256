//! The elementwise primitives over dense elements.
//!
//! Each loop is written once, in terms of `Scalar`. For the common functions and element types it
//! is compiled again with those as constants, which leaves plain arithmetic that uses vectors.

use bytemuck::{cast_slice, cast_slice_mut};
use half::bf16;
use half::slice::HalfFloatSliceExt;
use odla_kernels::{narrow_f16, vectorized, widen_f16};

use super::{Binary, Cast, Unary};
use crate::error::Result;
use crate::tensor::DType;

/// `when!(let NAME: Enum = value, A | B => body)` runs `body` if `value` is one of those variants,
/// with the constant `NAME` equal to it.
macro_rules! when {
    (let $name:ident: $kind:ident = $value:expr, $($variant:ident)|+ => $body:expr) => {
        $(if matches!($value, $kind::$variant) {
            const $name: $kind = $kind::$variant;
            $body
        })+
    };
}

impl Unary {
    /// Fills `out` with the function of each element of `x`, which are of type `dtype`.
    pub fn apply_all(self, dtype: DType, x: &[u8], out: &mut [u8]) {
        when!(let T: DType = dtype, I32 | I64 | F64 => {
            when!(let OP: Unary = self, Abs | Neg | Sign => return vectorized!(OP.each(T, x, out)));
            if let Self::Clamp { low, high } = self {
                return vectorized!(Self::Clamp { low, high }.each(T, x, out));
            }
        });
        match (self, dtype) {
            (Self::Not, DType::Bool) => vectorized!(Self::Not.each(DType::Bool, x, out)),
            _ => self.each(dtype, x, out),
        }
    }

    #[inline(always)]
    fn each(self, dtype: DType, x: &[u8], out: &mut [u8]) {
        let result = self.result_dtype(dtype);
        for (out, x) in out.chunks_exact_mut(result.size()).zip(x.chunks_exact(dtype.size())) {
            result.write(out, 0, self.apply(dtype.read(x, 0)));
        }
    }
}

impl Binary {
    /// Fills `out` with the function of each pair from `operands`, whose elements are of the types
    /// `dtypes`. It stops at the first pair that fails.
    pub fn apply_all(self, dtypes: [DType; 2], operands: [&[u8]; 2], out: &mut [u8]) -> Result<()> {
        macro_rules! specialize {
            ($($dtype:ident)|+: $($op:ident)|+) => {
                when!(let T: DType = dtypes[0], $($dtype)|+ => {
                    when!(let OP: Binary = self, $($op)|+ => {
                        return vectorized!(OP.each([T; 2], operands, out));
                    });
                });
            };
        }
        specialize!(U8 | I32 | I64 | F64: Add | Sub | Mul | Div);
        specialize!(Bool | U8 | I32 | I64 | F64: Max | Min | Equal | Less | LessOrEqual);
        specialize!(Bool | U8 | I32 | I64: And | Or | Xor);
        specialize!(I32 | I64 | F32: Rem | Mod);
        specialize!(U8 | U32 | U64: ShiftLeft | ShiftRight);
        self.each(dtypes, operands, out)
    }

    #[inline(always)]
    fn each(self, dtypes: [DType; 2], [a, b]: [&[u8]; 2], out: &mut [u8]) -> Result<()> {
        let result = self.result_dtype(dtypes[0]);
        let pairs = a.chunks_exact(dtypes[0].size()).zip(b.chunks_exact(dtypes[1].size()));
        for (out, (a, b)) in out.chunks_exact_mut(result.size()).zip(pairs) {
            result.write(out, 0, self.apply(dtypes[0].read(a, 0), dtypes[1].read(b, 0))?);
        }
        Ok(())
    }
}

impl Cast {
    /// Converts the numbers in `source` into `target`. Both are aligned for their elements.
    pub fn convert(self, from: DType, source: &[u8], target: &mut [u8]) {
        const BLOCK: usize = 256;
        if from != DType::F32 || !self.to.is_integer() {
            return self.convert_directly(from, source, target);
        }
        // Rust's conversion saturates, which keeps it from vectors. Small floats go by way of `i32`.
        let mut wholes = [0; BLOCK];
        let targets = target.chunks_mut(BLOCK * self.to.size());
        for (source, target) in source.chunks(BLOCK * from.size()).zip(targets) {
            let wholes = &mut wholes[..source.len() / from.size()];
            match vectorized!(truncate_small(cast_slice(source), wholes)) {
                true => self.convert_directly(DType::I32, cast_slice(wholes), target),
                false => self.convert_directly(from, source, target),
            }
        }
    }

    fn convert_directly(self, from: DType, source: &[u8], target: &mut [u8]) {
        when!(let FROM: DType = from, Bool | U8 | I8 | I16 | I32 | I64 | F32 | F64 => {
            when!(let TO: DType = self.to, Bool | U8 | I8 | I32 | I64 | F32 | F64 => {
                return vectorized!(Self { to: TO }.each(FROM, source, target));
            });
        });
        match (from, self.to) {
            _ if source.is_empty() => {}
            (DType::F16, DType::F32) => widen_f16(cast_slice(source), cast_slice_mut(target)),
            (DType::BF16, DType::F32) => {
                cast_slice::<_, bf16>(source).convert_to_f32_slice(cast_slice_mut(target));
            }
            (DType::F32, DType::F16) => narrow_f16(cast_slice(source), cast_slice_mut(target)),
            _ => self.each(from, source, target),
        }
    }

    #[inline(always)]
    fn each(self, from: DType, source: &[u8], target: &mut [u8]) {
        for (out, x) in
            target.chunks_exact_mut(self.to.size()).zip(source.chunks_exact(from.size()))
        {
            self.to.write(out, 0, from.read(x, 0));
        }
    }
}

/// Rounds `floats` towards zero into `wholes`, and tells whether all were small enough for that.
#[inline(always)]
fn truncate_small(floats: &[f32], wholes: &mut [i32]) -> bool {
    /// Adding this to a smaller float leaves a neighbouring integer in the low bits of the sum.
    const LIMIT: f32 = (1 << 23) as f32;
    let mut all_small = true;
    for (whole, &x) in wholes.iter_mut().zip(floats) {
        let sum = x.abs() + LIMIT;
        let neighbour = sum.to_bits().wrapping_sub(LIMIT.to_bits()).cast_signed();
        let size = neighbour.wrapping_sub((sum - LIMIT > x.abs()).into());
        *whole = if x < 0.0 { size.wrapping_neg() } else { size };
        all_small &= x.abs() < LIMIT;
    }
    all_small
}
