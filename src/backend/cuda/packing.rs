//! Puts weights in the form that kernels/product.cu reads: a row for each column of the product.

use bytemuck::{cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::arithmetic::Arithmetic;
use crate::backend::cpu;
use crate::error::Result;
use crate::sys::Mutex;
use crate::tensor::{Buffer, Tensor};

/// The depths that are split and interleaved together.
const OCTET: usize = 8;
/// The rows that one task packs.
const BAND: usize = 32;
/// Float16 parts hold a value to 2^-36 at worst. So a sum that is above this share of the norm of
/// its weights is within 4e-6, and any other is computed again.
const FLOOR: f64 = 1.0 / (1 << 19) as f64;

/// Where the parts of packed weights are. Offsets are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Packing {
    pub arithmetic: Arithmetic,
    /// The elements in a row.
    pub step: usize,
    /// The scale and the floor of each column, for [`Arithmetic::F16X3`].
    pub scales: usize,
    /// The same rows in float32, for the guard, if float16 parts have lost some tiny weights.
    pub plain: Option<usize>,
}

/// How well an arithmetic holds some weights.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Whole,
    /// But for some that are so small that only a sum which the guard doubts could show it.
    Almost,
    Not,
}

/// Packs weights of [columns, taps, channels], whose channels are `padded` with zeros. If the
/// arithmetic that is `wanted` cannot hold them, they are for [`Arithmetic::TF32X3`].
pub fn pack(weights: &Tensor, padded: usize, wanted: Arithmetic) -> Result<(Buffer<u8>, Packing)> {
    let (columns, step) =
        (weights.shape()[0], (weights.shape()[1] * padded).next_multiple_of(OCTET));
    let scales = columns * step * wanted.stored().size();
    let packing = Packing { arithmetic: wanted, step, scales, plain: None };
    let mut bytes =
        Buffer::<u8>::zeroed(scales + (columns * size_of::<[f32; 2]>()).next_multiple_of(16))?;
    match fill(&mut bytes, weights, padded, packing) {
        Fit::Whole => Ok((bytes, packing)),
        Fit::Not => pack(weights, padded, Arithmetic::TF32X3),
        Fit::Almost => {
            let (plain, _) = pack(weights, padded, Arithmetic::TF32X3)?;
            let mut both = Buffer::<u8>::to_overwrite(bytes.len() + plain.len())?;
            both[..bytes.len()].copy_from_slice(&bytes);
            both[bytes.len()..].copy_from_slice(&plain);
            Ok((both, Packing { plain: Some(bytes.len()), ..packing }))
        }
    }
}

fn fill(bytes: &mut [u8], weights: &Tensor, padded: usize, packing: Packing) -> Fit {
    let &[columns, taps, channels] = weights.shape() else { unreachable!("a layout has 3 axes") };
    let (row_size, (rows, scales)) = (packing.scales / columns, bytes.split_at_mut(packing.scales));
    let sources = cast_slice::<_, f32>(weights.bytes()).chunks(BAND * taps * channels);
    let targets = rows
        .chunks_mut(BAND * row_size)
        .zip(cast_slice_mut::<_, [f32; 2]>(scales).chunks_mut(BAND));
    let (bands, worst) = (Mutex::new(sources.zip(targets)), Mutex::new(Fit::Whole));
    cpu::for_each(columns.div_ceil(BAND), |_| {
        let Some((sources, (targets, scales))) = bands.lock().next() else { return };
        let (mut row, mut fit) = (vec![0.0; packing.step], Fit::Whole);
        for ((source, target), scale) in
            sources.chunks(taps * channels).zip(targets.chunks_mut(row_size)).zip(scales)
        {
            row.fill(0.0);
            for (to, from) in row.chunks_mut(padded).zip(source.chunks(channels)) {
                to[..channels].copy_from_slice(from);
            }
            fit = fit.max(pack_row(&mut row, target, scale, packing.arithmetic));
        }
        let mut worst = worst.lock();
        *worst = fit.max(*worst);
    });
    *worst.lock()
}

fn pack_row(
    row: &mut [f32],
    target: &mut [u8],
    scale: &mut [f32; 2],
    arithmetic: Arithmetic,
) -> Fit {
    // The bits order magnitudes, with NaN above all, and compare in vectors.
    let greatest =
        f32::from_bits(row.iter().map(|weight| weight.abs().to_bits()).max().unwrap_or(0));
    let fit = |holds: bool| if holds { Fit::Whole } else { Fit::Not };
    match arithmetic {
        Arithmetic::TF32X3 => target.copy_from_slice(cast_slice(row)),
        Arithmetic::BF16 => cast_slice_mut::<_, bf16>(target).convert_from_f32_slice(row),
        Arithmetic::F16 => {
            cast_slice_mut::<_, f16>(target).convert_from_f32_slice(row);
            return fit(greatest <= f16::MAX.to_f32());
        }
        Arithmetic::BF16X3 => {
            return fit(split::<bf16>(row, cast_slice_mut(target), 1.0, [2e-5, f32::MIN_POSITIVE]));
        }
        Arithmetic::F16X3 if !greatest.is_finite() => return Fit::Not,
        Arithmetic::F16X3 => {
            // A power of two takes the greatest weight to the top of float16's range.
            let factor = (14.0 - greatest.log2().floor()).min(126.0).exp2();
            row.iter_mut().for_each(|weight| *weight *= factor);
            let norm = f64::from(sum_of_squares(row)).sqrt() / f64::from(factor);
            let is_whole = split::<f16>(
                row,
                cast_slice_mut(target),
                2048.0,
                [1e-6, f32::MIN_POSITIVE * factor],
            );
            // What is lost of a weight may meet a value of up to 65504.
            *scale = [factor.recip(), (norm * FLOOR * if is_whole { 1.0 } else { 8.0 }) as f32];
            return if is_whole { Fit::Whole } else { Fit::Almost };
        }
    }
    Fit::Whole
}

fn sum_of_squares(row: &[f32]) -> f32 {
    let add = |sums: [f32; OCTET], octet: &[f32; OCTET]| {
        std::array::from_fn(|at| sums[at] + octet[at] * octet[at])
    };
    row.as_chunks().0.iter().fold([0.0; OCTET], add).iter().sum()
}

/// Writes the high parts of each octet and then its low ones, which are scaled, each in the order
/// 0 4 1 5 2 6 3 7. Says whether they give each weight back, within a relative or an absolute error.
fn split<H: Copy + Default>(
    row: &mut [f32],
    target: &mut [H],
    low_scale: f32,
    [relative, absolute]: [f32; 2],
) -> bool
where
    [H]: HalfFloatSliceExt,
{
    let mut parts = [(); 2].map(|()| vec![H::default(); row.len()]);
    let mut held = vec![0.0; row.len()];
    let allowed: Vec<_> =
        row.iter().map(|weight| (weight.abs() * relative).max(absolute) * low_scale).collect();
    for (part, factor) in parts.iter_mut().zip([low_scale, 1.0]) {
        part.convert_from_f32_slice(row);
        part.convert_to_f32_slice(&mut held);
        row.iter_mut().zip(&held).for_each(|(rest, held)| *rest = (*rest - held) * factor);
    }
    for (at, octet) in target.as_chunks_mut::<OCTET>().0.iter_mut().enumerate() {
        let source = &parts[at % 2][at / 2 * OCTET..][..OCTET];
        *octet = [0, 4, 1, 5, 2, 6, 3, 7].map(|depth| source[depth]);
    }
    row.iter().zip(allowed).fold(true, |holds, (lost, allowed)| holds & (lost.abs() <= allowed))
}
