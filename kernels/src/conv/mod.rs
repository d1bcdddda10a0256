//! Two-dimensional convolution of channels-last images.

mod depthwise;
mod direct;
mod geometry;
mod gradient;
mod loose;
mod patches;
mod planar;
mod saving;
mod single;
mod winograd;

use depthwise::Depthwise;
pub use depthwise::Expansion;
use geometry::Geometry;
pub use geometry::{Convolution, Filter};
pub use gradient::FilterGradient;
pub use loose::LooseConvolution;
pub use planar::PlanarConvolution;
use single::Single;
use winograd::Winograd;

use crate::matmul::product::Right;
use crate::matmul::stored::Stored;
use crate::{
    Blocks, Disjoint, Epilogue, Exec, Form, Isa, Load, OutOfMemory, Precision, Target, Team, Values,
};

/// The input that an algorithm is chosen for when nothing is known of the real one.
const TYPICAL_INPUT: Convolution = Convolution {
    batch: 1,
    size: [32, 32],
    pads_before: [0, 0],
    pads_after: [0, 0],
    gap: 0,
    blocks: Blocks { tile: 0, rows: 0, depth: 0 },
};

/// How a convolution is computed, which decides how its weights are packed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// As a product of patches and weights.
    Direct,
    /// With a vector of channels at a time, where each group has few.
    Depthwise,
    /// With fewer multiplications, for a plain 3 by 3 filter.
    Winograd,
}

impl Algorithm {
    /// Every algorithm.
    pub const ALL: [Self; 3] = [Self::Direct, Self::Depthwise, Self::Winograd];
    /// With several groups and at most this many weights for an output, every algorithm sums the
    /// plain products. It is then exact on whole numbers whose sums fit a float.
    pub const PLAIN_GROUP_DEPTH: usize = 31 * 9;

    /// The one that is likely to be fastest for the `expected` input.
    pub fn usual(isa: Isa, filter: &Filter, expected: Option<&Convolution>) -> Self {
        filter.check();
        if depthwise::pays(isa, filter) && depthwise::is_compact(filter) {
            Self::Depthwise
        } else if winograd::pays(isa, &Geometry::new(filter, expected.unwrap_or(&TYPICAL_INPUT))) {
            Self::Winograd
        } else {
            Self::Direct
        }
    }

    /// Like [`Self::usual`], where only a direct one can use the unit for a precision.
    pub fn at_precision(
        isa: Isa,
        filter: &Filter,
        expected: Option<&Convolution>,
        precision: Precision,
    ) -> Self {
        // Winograd's algorithm gains a little over 2, and much less on a small image.
        let is_small = expected.is_some_and(|images| {
            images.batch.saturating_mul(images.size[0]).saturating_mul(images.size[1]) < 100
        });
        match Self::usual(isa, filter, expected) {
            Self::Winograd if isa.gain(precision) > if is_small { 1 } else { 2 } => Self::Direct,
            usual => usual,
        }
    }

    /// Whether it can compute convolutions with `filter`.
    pub fn suits(self, isa: Isa, filter: &Filter) -> bool {
        match self {
            Self::Direct => true,
            Self::Depthwise => depthwise::pays(isa, filter),
            Self::Winograd => winograd::suits(filter),
        }
    }

    /// Where it wants the weight of an output channel, an input channel and a tap.
    fn index(self, isa: Isa, filter: &Filter, [output, input, tap]: [usize; 3]) -> usize {
        match self {
            Self::Direct => direct::index(isa, filter, output, input, tap),
            Self::Depthwise => depthwise::index(isa, filter, output, input, tap),
            Self::Winograd => winograd::index(isa, filter, output, input, tap),
        }
    }

    /// The floats in the packed weights.
    fn packed_len(self, isa: Isa, filter: &Filter) -> usize {
        match self {
            Self::Direct => direct::layout(isa, filter).len().saturating_mul(filter.groups),
            Self::Depthwise => depthwise::packed_len(isa, filter),
            Self::Winograd => winograd::layout(isa, filter).len().saturating_mul(filter.groups),
        }
    }

    fn scratch_len(self, isa: Isa, geometry: &Geometry, threads: usize) -> usize {
        let per_task = match self {
            Self::Direct => {
                let single = Single::new(isa, geometry).map_or(0, |own| own.task_scratch_len());
                direct::blocking(isa, geometry).task_scratch_len().max(single)
            }
            Self::Depthwise => Depthwise::new(isa, geometry, None).task_scratch_len(),
            Self::Winograd => return Winograd::new(isa, geometry).scratch_len(threads),
        };
        Exec::slots_len(per_task, threads)
    }

    /// Convolves an input with weights of 32 bits.
    ///
    /// # Safety
    /// The weights were packed for this algorithm, and [`Geometry::check`] accepts the rest.
    unsafe fn run(
        self,
        exec: &mut Exec,
        isa: Isa,
        geometry: &Geometry,
        (input, weights): (Values, &[f32]),
        epilogue: Epilogue,
        out: Target,
    ) {
        if self == Self::Depthwise {
            // SAFETY: the caller's contract.
            return unsafe {
                Depthwise::new(isa, geometry, None).run(exec, (input, weights), epilogue, out)
            };
        }
        if let Some(single) = Single::new(isa, geometry).filter(|_| self == Self::Direct) {
            // SAFETY: the caller's contract.
            return unsafe { single.run(exec, [input.floats(), weights], epilogue, out.share()) };
        }
        let (input, out) = (input.floats(), Disjoint::new(out.floats()));
        let matrix = |start| Right::Packed(&weights[start..]);
        // SAFETY: the caller's contract.
        unsafe {
            match self {
                Self::Direct => direct::run(exec, isa, geometry, (input, matrix), epilogue, out),
                _ => Winograd::new(isa, geometry).run(exec, [input, weights], epilogue, out),
            }
        }
    }

    /// `direct`, `depthwise` or `winograd`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Depthwise => "depthwise",
            Self::Winograd => "winograd",
        }
    }
}

/// The weights of a convolution, in the order that its algorithm reads them.
#[derive(Debug)]
pub struct PackedFilter {
    isa: Isa,
    filter: Filter,
    algorithm: Algorithm,
    values: Stored,
}

impl PackedFilter {
    /// Packs `weights`, given as `[out_channels, in_channels / groups, height, width]`.
    ///
    /// # Panics
    /// If the filter is not valid, the algorithm does not suit it, or `weights` has another length.
    pub fn pack(
        isa: Isa,
        team: &Team,
        weights: &[f32],
        filter: &Filter,
        algorithm: Algorithm,
    ) -> Result<Self, OutOfMemory> {
        filter.check();
        assert_eq!(weights.len(), filter.weights_len(), "length of the weights");
        assert!(algorithm.suits(isa, filter), "{algorithm:?} for {filter:?}");
        let values = match algorithm {
            Algorithm::Direct => direct::pack(isa, team, weights, filter)?,
            Algorithm::Depthwise => depthwise::pack(isa, weights, filter)?,
            Algorithm::Winograd => winograd::pack(isa, team, weights, filter)?,
        };
        Ok(Self { isa, filter: *filter, algorithm, values: Stored::Floats(values) })
    }

    /// Rounds the weights to `precision`, if the algorithm is `direct` and none would overflow.
    /// They can then no longer be an [`Expansion`].
    pub fn narrow(&mut self, precision: Precision) -> Result<(), OutOfMemory> {
        match self.algorithm {
            Algorithm::Direct => {
                self.values.narrow(direct::lined_layout(self.isa, &self.filter), precision)
            }
            _ => Ok(()),
        }
    }

    /// The precision that its products run at, if they use a unit for bfloat16.
    pub fn arithmetic(&self) -> Option<Precision> {
        self.values.arithmetic()
    }

    /// Whether its convolutions can have an input, a residual and an output of this form.
    pub fn takes(&self, form: Form) -> bool {
        let Filter { in_channels, out_channels, .. } = self.filter;
        self.values.takes(form)
            || self.algorithm == Algorithm::Depthwise && in_channels == out_channels
    }

    /// How the weights are held.
    pub fn precision(&self) -> Precision {
        self.values.precision()
    }

    /// Writes the weights to `out` in the order in which they were given.
    ///
    /// # Panics
    /// If `out` does not have their length.
    pub fn unpack(&self, out: &mut [f32]) {
        let Self { isa, ref filter, .. } = *self;
        assert_eq!(out.len(), filter.weights_len(), "length of the output");
        let (taps, depth) = (filter.taps(), filter.group_inputs() * filter.taps());
        for (at, value) in out.iter_mut().enumerate() {
            let (output, row) = (at / depth, at % depth);
            let place = [output, row / taps, row % taps];
            *value = self.values.get(self.algorithm.index(isa, filter, place));
        }
    }

    /// The sizes that it was packed with.
    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    /// The algorithm that it was packed for.
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }
}

impl Convolution {
    /// The ways to cut it that are worth timing with an algorithm that suits `filter`, its own
    /// first.
    pub fn candidates(&self, isa: Isa, filter: &Filter, algorithm: Algorithm) -> Vec<Blocks> {
        let geometry = &Geometry::new(filter, self);
        match algorithm {
            Algorithm::Direct => direct::blocking(isa, geometry).candidates(),
            Algorithm::Depthwise => Depthwise::new(isa, geometry, None).candidates(),
            Algorithm::Winograd => Winograd::candidates(isa, geometry),
        }
    }

    /// The scratch that a run on `threads` threads needs.
    pub fn scratch_len(&self, filter: &PackedFilter, threads: usize) -> usize {
        let geometry = &Geometry::new(&filter.filter, self);
        match &filter.values {
            Stored::Bfloats(words) => words.scratch_len(geometry.windows(), self.blocks, threads),
            _ => filter.algorithm.scratch_len(filter.isa, geometry, threads),
        }
    }

    /// How a run loads `threads` threads, with the expansion of [`Self::run_expanded`] or without.
    pub fn load(
        &self,
        expansion: Option<Expansion>,
        filter: &PackedFilter,
        threads: usize,
    ) -> Load {
        let (isa, geometry) = (filter.isa, &Geometry::new(&filter.filter, self));
        match (&filter.values, filter.algorithm) {
            (Stored::Bfloats(words), _) => {
                words.blocking(geometry.windows(), self.blocks).work().load(threads)
            }
            (values, Algorithm::Direct) => {
                let has_panels = values.precision() == Precision::F32;
                direct::blocking(isa, geometry)
                    .in_place(geometry.is_pointwise(), has_panels)
                    .work()
                    .load(threads)
            }
            (_, Algorithm::Depthwise) => {
                Depthwise::new(isa, geometry, expansion).work().load(threads)
            }
            (_, Algorithm::Winograd) => Winograd::new(isa, geometry).load(threads),
        }
    }

    /// Computes `out = epilogue(input * filter)`, in forms that the filter [takes](PackedFilter::takes).
    pub fn run(
        &self,
        exec: &mut Exec,
        input: Values,
        filter: &PackedFilter,
        epilogue: Epilogue,
        out: Target,
    ) {
        let (isa, geometry) = (filter.isa, &Geometry::new(&filter.filter, self));
        geometry.check(input.len(), epilogue, out.len());
        if out.bytes.is_empty() {
            return;
        }
        // SAFETY: the lengths were checked above, and the weights were packed for the algorithm.
        // Only those of a direct one are ever narrowed.
        unsafe {
            match &filter.values {
                Stored::Floats(weights) => {
                    filter.algorithm.run(exec, isa, geometry, (input, weights), epilogue, out)
                }
                values @ Stored::Halves { .. } => {
                    let (operands, out) = (
                        (input.floats(), |start| values.operand(start)),
                        Disjoint::new(out.floats()),
                    );
                    direct::run(exec, isa, geometry, operands, epilogue, out);
                }
                Stored::Bfloats(words) => {
                    let left = (input, geometry.windows(), self.blocks);
                    words.multiply(exec, left, epilogue, (out.share(), geometry.output_stride()));
                }
            }
        }
    }

    /// The scratch that [`Self::run_expanded`] needs on `threads` threads.
    pub fn expanded_scratch_len(
        &self,
        expansion: Expansion,
        filter: &PackedFilter,
        threads: usize,
    ) -> usize {
        let geometry = Geometry::new(&filter.filter, self);
        let depthwise = Depthwise::new(filter.isa, &geometry, Some(expansion));
        Exec::slots_len(depthwise.task_scratch_len(), threads)
    }

    /// Computes `out = epilogue(expansion(input) * filter)`, without storing the expanded input.
    pub fn run_expanded(
        &self,
        exec: &mut Exec,
        input: &[f32],
        expansion: Expansion,
        filter: &PackedFilter,
        epilogue: Epilogue,
        out: Target,
    ) {
        let geometry = Geometry::new(&filter.filter, self);
        assert!(
            expansion.filter.filter.can_expand(&filter.filter)
                && expansion.filter.isa == filter.isa
        );
        let algorithms = [expansion.filter.algorithm, filter.algorithm];
        assert_eq!(algorithms, [Algorithm::Direct, Algorithm::Depthwise]);
        let before = expansion.geometry();
        assert_eq!((before.input.batch, before.output), (self.batch, self.size), "expanded images");
        before.check_input(input.len());
        geometry.check_output(epilogue, out.len());
        if !out.bytes.is_empty() {
            let depthwise = Depthwise::new(filter.isa, &geometry, Some(expansion));
            // SAFETY: the lengths and the algorithms were checked above.
            unsafe {
                depthwise.run(exec, (Values::of(input), filter.values.floats()), epilogue, out)
            };
        }
    }
}
