//! Seeded inputs, guarded buffers, and the harness that runs a kernel in every setting.

use std::fmt::Debug;
use std::ops::{Deref, DerefMut, RangeInclusive};
use std::sync::LazyLock;

use odla_kernels::{Exec, Isa, Pool};

/// Large enough that tests which run side by side still get workers.
pub static POOL: LazyLock<Pool> = LazyLock::new(|| Pool::new(16));

/// A seeded linear congruential generator.
pub struct Random(pub u64);

impl Random {
    fn next(&mut self) -> u32 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 32) as u32
    }

    pub fn within(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.next() as usize % (range.end() - range.start() + 1)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.within(0..=choices.len() - 1)]
    }

    pub fn flip(&mut self) -> bool {
        self.pick(&[false, true])
    }

    /// Values between `-size` and `size`.
    pub fn floats(&mut self, len: usize, size: f32) -> Vec<f32> {
        (0..len).map(|_| self.next().cast_signed() as f32 / i32::MAX as f32 * size).collect()
    }

    /// The strides of a dense tensor whose dimensions lie in a random order, and its length.
    pub fn permuted_strides(&mut self, dims: &[usize]) -> (Vec<usize>, usize) {
        let mut order: Vec<usize> = (0..dims.len()).rev().collect();
        if self.flip() {
            (1..order.len()).for_each(|last| order.swap(last, self.within(0..=last)));
        }
        let (mut strides, mut len) = (vec![0; dims.len()], 1);
        for axis in order {
            strides[axis] = len;
            len *= dims[axis];
        }
        (strides, len)
    }
}

/// The offset of element number `flat` of a tensor of `dims`.
pub fn offset(dims: &[usize], stride: impl Fn(usize) -> isize, mut flat: usize) -> isize {
    let step = |axis: usize| {
        let index = flat % dims[axis];
        flat /= dims[axis];
        index as isize * stride(axis)
    };
    (0..dims.len()).rev().map(step).sum()
}

/// Odd, so that the values are not aligned to vectors.
const GUARD: usize = 37;
const SENTINEL: f32 = -7654.25;

/// Floats that start as NaN, between sentinels that are checked on drop.
pub struct Guarded(Vec<f32>);

impl Guarded {
    pub fn new(len: usize) -> Self {
        Self([vec![SENTINEL; GUARD], vec![f32::NAN; len], vec![SENTINEL; GUARD]].concat())
    }
}

impl Deref for Guarded {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.0[GUARD..self.0.len() - GUARD]
    }
}

impl DerefMut for Guarded {
    fn deref_mut(&mut self) -> &mut [f32] {
        let end = self.0.len() - GUARD;
        &mut self.0[GUARD..end]
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        let mut guards = self.0[..GUARD].iter().chain(&self.0[self.0.len() - GUARD..]);
        assert!(
            std::thread::panicking() || guards.all(|&x| x == SENTINEL),
            "written out of bounds"
        );
    }
}

/// Whether `found` is within `tolerance` of `expected`, relative to `floor` or more.
pub fn is_close(found: f32, expected: f64, tolerance: f64, floor: f64) -> bool {
    found == expected as f32
        || found.is_nan() && expected.is_nan()
        || (f64::from(found) - expected).abs() / expected.abs().max(floor) <= tolerance
}

/// Runs a kernel on every instruction set with 1 to 3 threads. Its output must be close to
/// `expected`, and have the same bits on any number of threads.
pub fn check(
    case: impl Debug,
    expected: &[f64],
    tolerance: f64,
    scratch_len: impl Fn(Isa, usize) -> usize,
    run: impl Fn(Isa, &mut Exec, &mut [f32]),
) {
    check_each(case, expected.len(), within(expected, tolerance), scratch_len, run);
}

/// Like [`check`], with a `judge` of each of `len` elements, which gives the right value if it
/// refuses one.
pub fn check_each(
    case: impl Debug,
    len: usize,
    judge: impl Fn(usize, f32) -> Result<(), f64>,
    scratch_len: impl Fn(Isa, usize) -> usize,
    run: impl Fn(Isa, &mut Exec, &mut [f32]),
) {
    for isa in Isa::available() {
        judge_on(
            isa,
            &case,
            len,
            &judge,
            |threads| scratch_len(isa, threads),
            |exec, out| run(isa, exec, out),
        );
    }
}

/// The sets of this CPU, and the software models of matrix units.
pub fn with_models() -> Vec<Isa> {
    [&Isa::available()[..], &Isa::models()].concat()
}

/// Like [`check`], on one set.
pub fn check_on(
    isa: Isa,
    case: impl Debug,
    expected: &[f64],
    tolerance: f64,
    scratch_len: impl Fn(usize) -> usize,
    run: impl Fn(&mut Exec, &mut [f32]),
) {
    judge_on(isa, case, expected.len(), within(expected, tolerance), scratch_len, run);
}

fn within(expected: &[f64], tolerance: f64) -> impl Fn(usize, f32) -> Result<(), f64> {
    move |at, found| is_close(found, expected[at], tolerance, 1.0).then_some(()).ok_or(expected[at])
}

fn judge_on(
    isa: Isa,
    case: impl Debug,
    len: usize,
    judge: impl Fn(usize, f32) -> Result<(), f64>,
    scratch_len: impl Fn(usize) -> usize,
    run: impl Fn(&mut Exec, &mut [f32]),
) {
    let outputs = [1, 2, 3].map(|threads| {
        let (mut scratch, mut output) = (Guarded::new(scratch_len(threads)), Guarded::new(len));
        run(&mut Exec { team: &POOL.team(threads), scratch: &mut scratch }, &mut output);
        output
    });
    for (at, &found) in outputs[0].iter().enumerate() {
        if let Err(expected) = judge(at, found) {
            panic!("{isa:?}, element {at}: expected {expected}, found {found} in {case:?}");
        }
        let is_same = |output: &Guarded| {
            output[at].to_bits() == found.to_bits() || output[at].is_nan() && found.is_nan()
        };
        assert!(outputs.iter().all(is_same), "{isa:?}: threads change {at} in {case:?}");
    }
}

/// The greater value, or NaN if either is.
pub fn maximum(a: f64, b: f64) -> f64 {
    if a.is_nan() || a > b { a } else { b }
}

/// The softmax of one row.
pub fn softmax(row: &[f64]) -> Vec<f64> {
    let peak = row.iter().copied().fold(f64::NEG_INFINITY, maximum);
    let total: f64 = row.iter().map(|x| (x - peak).exp()).sum();
    row.iter().map(|x| (x - peak).exp() / total).collect()
}

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}
