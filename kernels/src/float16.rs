//! Conversions between `f32` and `f16`. Those of the crate `half` make a call for every eight numbers.

use half::f16;
use half::slice::HalfFloatSliceExt;

/// Fills `floats` with the numbers of `halves`, of which there must be as many.
pub fn widen_f16(halves: &[f16], floats: &mut [f32]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("f16c") {
        // SAFETY: this CPU has the instructions.
        return unsafe { f16c::widen(halves, floats) };
    }
    halves.convert_to_f32_slice(floats);
}

/// Fills `halves` with the numbers nearest to `floats`, of which there must be as many.
pub fn narrow_f16(floats: &[f32], halves: &mut [f16]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("f16c") {
        // SAFETY: this CPU has the instructions.
        return unsafe { f16c::narrow(floats, halves) };
    }
    halves.convert_from_f32_slice(floats);
}

#[cfg(target_arch = "x86_64")]
mod f16c {
    use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

    use bytemuck::cast;
    use half::f16;
    use half::slice::HalfFloatSliceExt;

    #[target_feature(enable = "f16c")]
    pub fn widen(halves: &[f16], floats: &mut [f32]) {
        for (&from, to) in halves.as_chunks::<8>().0.iter().zip(floats.as_chunks_mut::<8>().0) {
            *to = cast(_mm256_cvtph_ps(cast(from)));
        }
        let done = halves.len() / 8 * 8;
        halves[done..].convert_to_f32_slice(&mut floats[done..]);
    }

    #[target_feature(enable = "f16c")]
    pub fn narrow(floats: &[f32], halves: &mut [f16]) {
        for (&from, to) in floats.as_chunks::<8>().0.iter().zip(halves.as_chunks_mut::<8>().0) {
            *to = cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(from)));
        }
        let done = floats.len() / 8 * 8;
        halves[done..].convert_from_f32_slice(&floats[done..]);
    }
}
