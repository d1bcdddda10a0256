//! The discrete Fourier transform.

use std::any::Any;
use std::f64::consts::TAU;
use std::fmt;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use num_complex::Complex32;
use rustfft::{Fft, FftDirection, FftPlanner};
use serde::{Deserialize, Serialize};

use super::Builder;
use crate::error::{Result, ensure};
use crate::graph::onnx::OnnxWriter;
use crate::graph::stored::Stored;
use crate::graph::{
    Dim, Fact, GradientSite, Graph, Opaque, Primitive, RowKernel, Value, ValueType, operands,
};
use crate::tensor::{DType, Tensor, try_collect};

impl Builder {
    /// Transforms complex signals of [.., length, 2]. The inverse is divided by the length.
    pub fn fourier(&mut self, x: Value, inverse: bool) -> Result<Value> {
        self.apply(Fourier { inverse }, &[x])
    }
}

/// See [`Builder::fourier`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fourier {
    /// Whether it goes from frequencies to time.
    pub inverse: bool,
}

/// The longest signal that has a kernel.
const MAX_PLANNED: usize = 1 << 24;
/// Signals that are evaluated side by side.
const SIGNALS: usize = 4;

/// The real and the imaginary part of one sample of each signal.
type Samples = [[f64; SIGNALS]; 2];

impl Primitive for Fourier {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x] = operands(inputs)?;
        x.expect_float()?;
        let complex = x.rank() >= 2 && x.dims[x.rank() - 1].may_equal(Dim::int(2));
        ensure!(complex, "expected complex signals of [.., length, 2], found {}", x.ty);
        Ok(vec![x.ty.clone()])
    }

    fn eval(&self, inputs: &[&Tensor], _: &[ValueType]) -> Result<Vec<Tensor>> {
        let x = inputs[0];
        let length = x.shape()[x.shape().len() - 2].min(x.len());
        let (turn, divisor) = if self.inverse { (TAU, length as f64) } else { (-TAU, 1.0) };
        let roots = try_collect((0..length).map(|k| {
            let (sin, cos) = (turn * k as f64 / length as f64).sin_cos();
            Ok([cos, sin])
        }))?;
        let zeros = || try_collect((0..length).map(|_| Ok(Samples::default())));
        let (mut data, mut spare, len) = (zeros()?, zeros()?, x.len());
        let result = Tensor::build(x.dtype(), x.shape(), |bytes| {
            for first in (0..len).step_by(2 * length.max(1) * SIGNALS) {
                let starts = (first..len).step_by(2 * length).take(SIGNALS).enumerate();
                for (signal, start) in starts.clone() {
                    for (at, part) in (start..).zip(data.as_flattened_mut()) {
                        part[signal] = x.get(at).float();
                    }
                }
                transform(&mut data, &mut spare, &roots);
                for (signal, start) in starts {
                    for (at, part) in (start..).zip(data.as_flattened()) {
                        x.dtype().write(bytes, at, (part[signal] / divisor).into());
                    }
                }
            }
            Ok(())
        })?;
        Ok(vec![result])
    }
}

impl Stored for Fourier {
    const TAG: &str = "fourier";
}

impl Opaque for Fourier {
    fn name(&self) -> &'static str {
        "Fourier"
    }

    fn gradient(
        &self,
        graph: &mut Graph,
        GradientSite { g, .. }: GradientSite,
    ) -> Result<Option<Value>> {
        Builder::extend(graph, |b| {
            let (back, length) = (b.fourier(g, !self.inverse)?, b.size_value(b.dim(g, -2)?)?);
            let length = b.cast(length, b[g].dtype)?;
            b.compute(if self.inverse { back / length } else { back * length }, g).map(Some)
        })
    }

    fn kernel(&self, types: &[&ValueType]) -> Result<Option<Box<dyn Any>>> {
        let (shape, is_single) = (types[0].shape()?, types[0].dtype == DType::F32);
        let direction = if self.inverse { FftDirection::Inverse } else { FftDirection::Forward };
        // Planning allocates, and cannot fail gently.
        let length =
            Some(shape[shape.len() - 2]).filter(|&length| is_single && length <= MAX_PLANNED);
        Ok(length.map(|length| Planned(FftPlanner::new().plan_fft(length, direction)).into_any()))
    }

    fn keeps_apart(&self, axis: usize, rank: usize) -> bool {
        axis + 2 < rank
    }

    /// `DFT` needs a batch axis, which may be all that is missing.
    fn export(&self, w: &mut dyn OnnxWriter, x: &[String], _: &[&Fact]) -> Result<Vec<String>> {
        let batch = w.constant(Tensor::from_slice(&[1], &[0_i64])?);
        let axis = w.constant(Tensor::from_slice(&[], &[-2_i64])?);
        let signals = w.node("Unsqueeze", &[x[0].clone(), batch.clone()], &[], 1).remove(0);
        let attributes = [("inverse", self.inverse.into())];
        let spectra = w.node("DFT", &[signals, String::new(), axis], &attributes, 1).remove(0);
        Ok(w.node("Squeeze", &[spectra, batch], &[], 1))
    }
}

/// The transform of float32 signals of one length.
struct Planned(Arc<dyn Fft<f32>>);

impl fmt::Debug for Planned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Planned({})", self.0.len())
    }
}

impl RowKernel for Planned {
    fn task(&self) -> [usize; 2] {
        [self.0.len() * size_of::<Complex32>(), 4096_usize.div_ceil(self.0.len())]
    }

    fn scratch_len(&self) -> usize {
        2 * self.0.get_immutable_scratch_len()
    }

    fn run(
        &self,
        inputs: &[&[u8]],
        first: usize,
        out: &mut [u8],
        scratch: &mut [f32],
    ) -> Result<()> {
        let signals = cast_slice(&inputs[0][first * self.task()[0]..][..out.len()]);
        let scratch = cast_slice_mut(&mut scratch[..self.scratch_len()]);
        self.0.process_immutable_with_scratch(signals, cast_slice_mut(out), scratch);
        if self.0.fft_direction() == FftDirection::Inverse {
            let length = self.0.len() as f32;
            cast_slice_mut::<_, f32>(out).iter_mut().for_each(|part| *part /= length);
        }
        Ok(())
    }
}

/// Stockham's algorithm, with one pass for each prime factor of the length.
///
/// Between passes, `data` is [done, rest]: for each of the `rest` interleaved subsequences, its
/// transform of length `done`.
fn transform(data: &mut Vec<Samples>, spare: &mut Vec<Samples>, roots: &[[f64; 2]]) {
    let (length, mut done) = (data.len(), 1);
    while let Some(factor) = (2..=length / done).find(|factor| (length / done) % factor == 0) {
        let rest = length / done / factor;
        let groups = data.chunks_exact(factor * rest).cycle();
        for (frequency, (sums, group)) in spare.chunks_exact_mut(rest).zip(groups).enumerate() {
            let (first, others) = group.split_at(rest);
            sums.copy_from_slice(first);
            let mut turn = 0;
            for part in others.chunks_exact(rest) {
                turn += frequency * rest;
                turn -= if turn >= length { length } else { 0 };
                let [c, d] = roots[turn];
                for ([re, im], [a, b]) in sums.iter_mut().zip(part) {
                    for signal in 0..SIGNALS {
                        re[signal] += a[signal] * c - b[signal] * d;
                        im[signal] += a[signal] * d + b[signal] * c;
                    }
                }
            }
        }
        std::mem::swap(data, spare);
        done *= factor;
    }
}
