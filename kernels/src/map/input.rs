//! The inputs of a map, and how a chunk of one gets into a register.

use crate::Isa;
use crate::axes::{self, Axis};
use crate::isa::dispatch;

/// The elements of an input. Bytes stand for the whole numbers that they hold.
#[derive(Clone, Copy, Debug)]
pub enum MapInput<'a> {
    /// Of `f32`.
    Floats(&'a [f32]),
    /// Of `u8`.
    Unsigned(&'a [u8]),
    /// Of `i8`.
    Signed(&'a [i8]),
}

impl MapInput<'_> {
    pub(super) fn len(self) -> usize {
        match self {
            Self::Floats(all) => all.len(),
            Self::Unsigned(all) => all.len(),
            Self::Signed(all) => all.len(),
        }
    }

    #[inline]
    pub(super) fn get(self, at: usize) -> f32 {
        match self {
            Self::Floats(all) => all[at],
            Self::Unsigned(all) => all[at].into(),
            Self::Signed(all) => all[at].into(),
        }
    }

    /// Fills `target` by walking from `start`; the first axis may end early.
    pub(super) fn gather(self, isa: Isa, nest: &[Axis<1>], start: usize, target: &mut [f32]) {
        match self {
            Self::Floats(all) => gather(isa, nest, &all[start..], target),
            Self::Unsigned(all) => gather(isa, nest, &all[start..], target),
            Self::Signed(all) => gather(isa, nest, &all[start..], target),
        }
    }
}

fn gather<T: Copy + Into<f32>>(isa: Isa, nest: &[Axis<1>], source: &[T], target: &mut [f32]) {
    match *nest {
        [] => target.fill(source[0].into()),
        [columns] => dispatch!(isa, _simd => row(columns.strides[0] as usize, source, target)),
        [rows, columns] => dispatch!(isa, _simd => {
            let [down, along] = [rows, columns].map(|axis| axis.strides[0] as usize);
            for (index, target) in target.chunks_exact_mut(columns.len).enumerate() {
                row(along, &source[index * down..], target);
            }
        }),
        [axis, ref within @ ..] => {
            for (index, part) in target.chunks_exact_mut(axes::count(within)).enumerate() {
                gather(isa, within, &source[index * axis.strides[0] as usize..], part);
            }
        }
    }
}

/// Whole groups come first, since the compiler's own vector loop would leave short rows to scalars.
#[inline(always)]
fn row<T: Copy + Into<f32>>(stride: usize, source: &[T], target: &mut [f32]) {
    const GROUP: usize = 16;
    let groups = target.as_chunks_mut::<GROUP>().0;
    let done = match stride {
        0 => {
            groups.fill([source[0].into(); GROUP]);
            groups.len() * GROUP
        }
        1 => {
            for (group, source) in groups.iter_mut().zip(source.as_chunks::<GROUP>().0) {
                group.iter_mut().zip(*source).for_each(|(x, own)| *x = own.into());
            }
            target.len() - target.len() % GROUP
        }
        _ => 0,
    };
    for at in done..target.len() {
        target[at] = source[at * stride].into();
    }
}
