//! A software model of the registers. With denormals flushed, it adds in the hardware's order.

use std::slice;

use super::Tiles;
use crate::units::{Element, RUN, add_products, bfloat, float};

#[derive(Default)]
pub struct Model([[[i32; RUN]; RUN]; 8]);

impl Tiles for Model {
    fn zero<const T: usize>(&mut self) {
        self.0[T] = [[0; RUN]; RUN];
    }

    #[inline(never)]
    unsafe fn load<const T: usize>(&mut self, from: *const i32, stride: usize) {
        for (row, words) in self.0[T].iter_mut().enumerate() {
            // SAFETY: the caller's contract.
            words.copy_from_slice(unsafe { slice::from_raw_parts(from.add(row * stride), RUN) });
        }
    }

    unsafe fn stream<const T: usize>(&mut self, from: *const i32, stride: usize) {
        // SAFETY: the caller's contract.
        unsafe { self.load::<T>(from, stride) };
    }

    #[inline(never)]
    unsafe fn store<const T: usize>(&mut self, to: *mut i32, stride: usize) {
        for (row, words) in self.0[T].iter().enumerate() {
            // SAFETY: the caller's contract.
            unsafe { slice::from_raw_parts_mut(to.add(row * stride), RUN) }.copy_from_slice(words);
        }
    }

    fn dot<const C: usize, const A: usize, const B: usize>(&mut self, element: Element) {
        let [sums, left, right] = self.0.get_disjoint_mut([C, A, B]).expect("three registers");
        sums.iter_mut().zip(left).for_each(|(sums, left)| add_row(element, sums, left, right));
    }
}

#[inline(never)]
fn add_row(element: Element, sums: &mut [i32; RUN], left: &[i32; RUN], right: &[[i32; RUN]; RUN]) {
    if element == Element::Byte {
        for (&a, right) in left.iter().zip(right) {
            sums.iter_mut()
                .zip(right)
                .for_each(|(sum, &b)| *sum = add_products(element, *sum, a, b));
        }
        return;
    }
    // The lower and the upper halves are summed apart.
    let [lower, upper] = [0, 1].map(|half| {
        left.iter().zip(right).fold([0.0; RUN], |sums, (&a, right)| {
            std::array::from_fn(|at| sums[at] + bfloat(a, half) * bfloat(right[at], half))
        })
    });
    for (at, sum) in sums.iter_mut().enumerate() {
        *sum = (float(*sum) + (lower[at] + upper[at])).to_bits().cast_signed();
    }
}
