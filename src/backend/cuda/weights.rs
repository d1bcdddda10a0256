//! A model's constants on the GPU: uploaded once, and shared by all its plans.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use bytemuck::{cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::arithmetic::Arithmetic;
use super::driver::{Allocation, Gpu};
use crate::backend::{Options, cpu};
use crate::error::Result;
use crate::graph::primitive::Transpose;
use crate::passes::Target;
use crate::sys::{Lock, Mutex};
use crate::tensor::{Buffer, DType, Shape, StorageId, Tensor};

/// The depths that are split and interleaved together.
const OCTET: usize = 8;
/// The rows that one task packs.
const BAND: usize = 32;

/// How a constant is seen as [columns, taps, channels], where the columns are those of a product.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// A shape for its elements.
    pub shape: [usize; 3],
    /// The transposition of that.
    pub order: [usize; 3],
    /// What the channels are padded to with zeros.
    pub channels: usize,
}

/// A constant on the GPU. Packed, it has a row for each column of a product.
#[derive(Debug)]
pub struct Uploaded {
    pub memory: Allocation,
    /// What it was packed for.
    pub arithmetic: Option<Arithmetic>,
    /// The elements in a packed row.
    pub step: usize,
    /// For [`Arithmetic::F16X3`], where each column has its scale and its floor, after the rows.
    pub scales: usize,
}

/// What is made of a constant.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Form {
    Plain,
    Transposed([usize; 2]),
    Packed(Layout, Arithmetic),
}

/// A constant stays on the GPU for as long as a plan reads it.
pub struct Weights {
    gpu: &'static Gpu,
    uploaded: Lock<HashMap<(StorageId, Form), Weak<Uploaded>>>,
}

impl Weights {
    pub fn new(gpu: &'static Gpu) -> Self {
        Self { gpu, uploaded: Lock::default() }
    }

    fn get(
        &self,
        of: &Tensor,
        form: Form,
        make: impl FnOnce() -> Result<Uploaded>,
    ) -> Result<Arc<Uploaded>> {
        let (mut all, key) = (self.uploaded.lock(), (of.storage_id(), form));
        if let Some(known) = all.get(&key).and_then(Weak::upgrade) {
            return Ok(known);
        }
        // Before the table grows, it loses what is gone.
        if all.len() == all.capacity() {
            all.retain(|_, own| own.strong_count() > 0);
            let live = all.len();
            all.reserve(live);
        }
        let new = Arc::new(make()?);
        all.insert(key, Arc::downgrade(&new));
        Ok(new)
    }

    fn upload(&self, bytes: &[u8]) -> Result<Uploaded> {
        Ok(Uploaded {
            memory: Allocation::upload(self.gpu, bytes)?,
            arithmetic: None,
            step: 0,
            scales: 0,
        })
    }

    /// A constant as it is.
    pub fn plain(&self, tensor: &Tensor) -> Result<Arc<Uploaded>> {
        self.get(tensor, Form::Plain, || self.upload(tensor.fetch()?))
    }

    /// The transpose of a constant, seen as a matrix of this shape.
    pub fn transposed(
        &self,
        tensor: &Tensor,
        shape: [usize; 2],
        with: &Options,
    ) -> Result<Arc<Uploaded>> {
        self.get(tensor, Form::Transposed(shape), || {
            self.upload(transpose(tensor, &shape, &[1, 0], with)?.bytes())
        })
    }

    /// Weights of `f32` for the tensor cores. If `wanted` cannot hold them, they are packed for
    /// [`Arithmetic::TF32X3`].
    pub fn packed(
        &self,
        tensor: &Tensor,
        layout: Layout,
        wanted: Arithmetic,
        with: &Options,
    ) -> Result<Arc<Uploaded>> {
        self.get(tensor, Form::Packed(layout.clone(), wanted), || {
            let rows = transpose(tensor, &layout.shape, &layout.order, with)?;
            let step = (rows.shape()[1] * layout.channels).next_multiple_of(OCTET);
            for arithmetic in [wanted, Arithmetic::TF32X3] {
                if let Some(bytes) = pack(&rows, layout.channels, step, arithmetic)? {
                    let scales = rows.shape()[0] * step * arithmetic.stored().size();
                    let memory = Allocation::upload(self.gpu, &bytes)?;
                    return Ok(Uploaded { memory, arithmetic: Some(arithmetic), step, scales });
                }
            }
            unreachable!("float32 holds any weights")
        })
    }
}

fn transpose(
    tensor: &Tensor,
    shape: &[usize],
    order: &[usize],
    options: &Options,
) -> Result<Tensor> {
    let (transpose, tensor) = (Transpose { order: order.into() }, tensor.reshaped(shape)?);
    match order.iter().filter(|&&axis| shape[axis] > 1).is_sorted() {
        true => tensor.reshaped(&transpose.permute::<_, Shape>(shape)),
        false => Ok(options.evaluate(&transpose.into(), &[&tensor])?.remove(0)),
    }
}

/// The bytes for weights of [columns, taps, channels], unless `arithmetic` cannot hold them.
fn pack(
    weights: &Tensor,
    padded: usize,
    step: usize,
    arithmetic: Arithmetic,
) -> Result<Option<Buffer<u8>>> {
    debug_assert_eq!(weights.dtype(), DType::F32);
    let &[columns, taps, channels] = weights.shape() else { unreachable!("a layout has 3 axes") };
    let row_size = step * arithmetic.stored().size();
    let mut bytes = Buffer::<u8>::zeroed(columns * (row_size + size_of::<[f32; 2]>()))?;
    let (rows, scales) = bytes.split_at_mut(columns * row_size);
    let sources = cast_slice::<_, f32>(weights.bytes()).chunks(BAND * taps * channels);
    let targets = rows
        .chunks_mut(BAND * row_size)
        .zip(cast_slice_mut::<_, [f32; 2]>(scales).chunks_mut(BAND));
    let (bands, fits) = (Mutex::new(sources.zip(targets)), AtomicBool::new(true));
    cpu::for_each(columns.div_ceil(BAND), |_| {
        let Some((sources, (targets, scales))) = bands.lock().next() else { return };
        let mut row = vec![0.0; step];
        for ((source, target), scale) in
            sources.chunks(taps * channels).zip(targets.chunks_mut(row_size)).zip(scales)
        {
            row.fill(0.0);
            row.chunks_mut(padded)
                .zip(source.chunks(channels))
                .for_each(|(to, from)| to[..channels].copy_from_slice(from));
            fits.fetch_and(pack_row(&mut row, target, scale, arithmetic), Ordering::Relaxed);
        }
    });
    drop(bands);
    Ok(fits.into_inner().then_some(bytes))
}

/// Says whether `arithmetic` holds the row.
fn pack_row(
    row: &mut [f32],
    target: &mut [u8],
    scale: &mut [f32; 2],
    arithmetic: Arithmetic,
) -> bool {
    let greatest = row.iter().fold(0.0_f32, |most, weight| most.max(weight.abs()));
    match arithmetic {
        Arithmetic::TF32X3 => target.copy_from_slice(cast_slice(row)),
        Arithmetic::BF16 => cast_slice_mut::<_, bf16>(target).convert_from_f32_slice(row),
        Arithmetic::F16 => {
            cast_slice_mut::<_, f16>(target).convert_from_f32_slice(row);
            return greatest <= f16::MAX.to_f32();
        }
        Arithmetic::BF16X3 => {
            return split::<bf16>(row, cast_slice_mut(target), 1.0, [2e-5, f32::MIN_POSITIVE]);
        }
        Arithmetic::F16X3 => {
            if greatest != 0.0 && !(1e-20..1e20).contains(&greatest) {
                return false;
            }
            // A power of two takes the greatest weight to the top of float16's range.
            let factor =
                if greatest == 0.0 { 1.0 } else { (14.0 - greatest.log2().floor()).exp2() };
            // Parts hold a value to 2^-36 at worst, so a sum above this floor is within 4e-6.
            let norm = row.iter().map(|&weight| f64::from(weight).powi(2)).sum::<f64>().sqrt();
            *scale = [factor.recip(), norm as f32 / (1 << 19) as f32];
            row.iter_mut().for_each(|weight| *weight *= factor);
            return split::<f16>(
                row,
                cast_slice_mut(target),
                2048.0,
                [1e-6, f32::MIN_POSITIVE * factor],
            );
        }
    }
    true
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
    let (mut parts, mut back) =
        ([vec![H::default(); row.len()], vec![H::default(); row.len()]], vec![0.0; row.len()]);
    let allowed: Vec<_> =
        row.iter().map(|weight| (weight.abs() * relative).max(absolute) * low_scale).collect();
    for (part, factor) in parts.iter_mut().zip([low_scale, 1.0]) {
        part.convert_from_f32_slice(row);
        part.convert_to_f32_slice(&mut back);
        row.iter_mut().zip(&back).for_each(|(rest, held)| *rest = (*rest - held) * factor);
    }
    for (at, octet) in target.as_chunks_mut::<OCTET>().0.iter_mut().enumerate() {
        let source = &parts[at % 2][at / 2 * OCTET..];
        *octet = [0, 4, 1, 5, 2, 6, 3, 7].map(|depth| source[depth]);
    }
    row.iter().zip(allowed).all(|(lost, allowed)| lost.abs() <= allowed)
}
