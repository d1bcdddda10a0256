//! Fourier transforms, and the windows and filters that go with them.

use std::f64::consts::TAU;

use super::{Call, Operator, of_rank, one, same_rank};
use crate::error::{Result, ensure};
use crate::formats::onnx::model::size;
use crate::graph::primitive::{Binary, Pad};
use crate::graph::{Dim, Value, ValueType};
use crate::ops::Builder;
use crate::tensor::DType;

pub const OPERATORS: &[Operator] = &[
    one("BlackmanWindow", |b, n| window(b, n, &[0.42, -0.5, 0.08])).foreseen(|_, n| table(n, 1)),
    one("DFT", dft).foreseen(same_rank),
    one("HammingWindow", hamming).foreseen(|_, n| table(n, 1)),
    one("HannWindow", |b, n| window(b, n, &[0.5, -0.5])).foreseen(|_, n| table(n, 1)),
    one("MelWeightMatrix", mel_weights).foreseen(|_, n| table(n, 2)),
    one("STFT", stft).foreseen(|b, n| of_rank(b, n, 4)),
];

fn output_type(n: &Call) -> Result<DType> {
    n.or("output_datatype", DType::F32)
}

fn table(n: &Call, rank: usize) -> Result<Vec<ValueType>> {
    Ok(vec![ValueType::new(output_type(n)?, vec![Dim::UNKNOWN; rank])])
}

/// A sum of cosines, with a coefficient for each harmonic.
fn window(b: &mut Builder, n: &Call, coefficients: &[f64]) -> Result<Value> {
    let length = size(b.known_int(n.input(0)?)?)?;
    let period = length as f64 - f64::from(!n.or("periodic", true)?);
    b.tabulate(output_type(n)?, &[length], |at| {
        let angle = TAU * at[0] as f64 / period;
        (0..).zip(coefficients).map(|(k, c)| c * (f64::from(k) * angle).cos()).sum::<f64>()
    })
}

fn hamming(b: &mut Builder, n: &Call) -> Result<Value> {
    let alpha: f32 = if n.opset < 29 { 25.0 / 46.0 } else { 0.54 };
    window(b, n, &[n.or("alpha", alpha)?, -n.or("beta", 1.0 - alpha)?].map(f64::from))
}

/// Triangles whose corners are evenly spaced in mels, and then moved down to whole frequency bins.
fn mel_weights(b: &mut Builder, n: &Call) -> Result<Value> {
    let [bands, length, rate, low, high] = n.first()?;
    let (bands, length) = (size(b.known_int(bands)?)?, size(b.known_int(length)?)?);
    let (rate, low, high) = (b.known_int(rate)? as f64, hertz(b, low)?, hertz(b, high)?);
    // The factor of the mel scale cancels out.
    let [low, high] = [low, high].map(|hertz| (hertz / 700.0).ln_1p());
    let corner = |at: usize| {
        let hertz = 700.0 * (low + (high - low) * at as f64 / (bands + 2) as f64).exp_m1();
        ((length + 1) as f64 * hertz / rate).floor()
    };
    b.tabulate(output_type(n)?, &[length / 2 + 1, bands], |at| {
        let (bin, [left, peak, right]) = (at[0] as f64, [0, 1, 2].map(|next| corner(at[1] + next)));
        let foot = if bin < peak { left } else { right };
        if bin == peak { 1.0 } else { (1.0 - ((bin - peak) / (foot - peak)).abs()).max(0.0) }
    })
}

fn hertz(b: &Builder, x: Value) -> Result<f64> {
    b[x].expect_float()?;
    Ok(b.known_single(x, "a frequency")?.float())
}

/// Signals of [.., samples, 1 or 2] as complex ones, cut or filled with zeros to `length`.
fn complex(b: &mut Builder, x: Value, length: usize) -> Result<Value> {
    let (samples, parts) = (b.size(x, -2)? as i64, b.size(x, -1)? as i64);
    ensure!(parts == 1 || parts == 2, "a sample must have 1 or 2 parts, found {parts}");
    let amounts = b.ints(&[0, 0, length as i64 - samples, 2 - parts])?;
    b.pad(Pad::Constant, [x, amounts], None, Some(&[-2, -1]))
}

fn spectrum(b: &mut Builder, x: Value, length: usize, one_sided: bool) -> Result<Value> {
    let signal = complex(b, x, length)?;
    let spectrum = b.fourier(signal, false)?;
    if one_sided { b.slice(spectrum, -2, [0, length as i64 / 2 + 1, 1]) } else { Ok(spectrum) }
}

/// The real signal that has these first frequencies. The others are their conjugates.
fn real_signal(b: &mut Builder, half: Value, length: usize) -> Result<Value> {
    let half = complex(b, half, length / 2 + 1)?;
    let counts = b.tabulate(b[half].dtype, &[length / 2 + 1, 1], |at| {
        if at[0] == 0 || 2 * at[0] == length { 1 } else { 2 }
    })?;
    let doubled = b.mul(half, counts)?;
    let full = complex(b, doubled, length)?;
    let signal = b.fourier(full, true)?;
    b.slice(signal, -1, [0, 1, 1])
}

fn dft(b: &mut Builder, n: &Call) -> Result<Value> {
    let (x, inverse, one_sided) = (n.input(0)?, n.flag("inverse")?, n.flag("onesided")?);
    let default = n.or("axis", if n.opset < 20 { 1 } else { -2 })?;
    let axis = n.optional(2).map_or(Ok(default), |axis| b.known_int(axis))?;
    ensure!(b.axis(x, axis)? + 1 < b.rank(x)?, "the last axis holds the parts of a sample");
    let samples = b.size(x, axis)? as i64;
    let default = if inverse && one_sided { 2 * (samples - 1) } else { samples };
    let length = size(n.optional(1).map_or(Ok(default), |length| b.known_int(length))?)?;
    let x = b.move_axis(x, axis, -2)?;
    let result = match (inverse, one_sided) {
        (false, _) => spectrum(b, x, length, one_sided)?,
        (true, false) => complex(b, x, length).and_then(|x| b.fourier(x, true))?,
        (true, true) => real_signal(b, x, length)?,
    };
    b.move_axis(result, -2, axis)
}

fn stft(b: &mut Builder, n: &Call) -> Result<Value> {
    let (mut x, step) = (n.input(0)?, size(b.known_int(n.input(1)?)?)?);
    if b.rank(x)? == 2 {
        x = b.along_axis(x, 1)?;
    }
    let samples = b.size(x, -2)?;
    let length = match (n.optional(3), n.optional(2)) {
        (Some(length), _) => size(b.known_int(length)?)?,
        (None, Some(window)) => b.size(window, 0)?,
        (None, None) => samples,
    };
    let fits = step > 0 && length <= samples;
    ensure!(fits, "cannot take frames of {length} every {step} from {samples} samples");
    let starts = b.positions(((samples - length) / step + 1).into(), 1)?;
    let (starts, within) =
        (b.with_scalar(Binary::Mul, starts, step)?, b.positions(length.into(), 0)?);
    let positions = b.add(starts, within)?;
    let frames = b.gather(x, positions, -2)?;
    let window = n.optional(2).map(|window| b.along_axis(window, 1)).transpose()?;
    let frames = b.affine(frames, window, None)?;
    spectrum(b, frames, length, n.or("onesided", true)?)
}
