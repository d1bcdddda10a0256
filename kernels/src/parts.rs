//! Packed weights taken apart, so that they can be stored and later used where they lie.
//!
//! Parts hold no sizes. Whoever restores weights says what sizes they have, and a buffer of any
//! other length is refused, so no parts can make a kernel read out of bounds.

use std::collections::VecDeque;

use bytemuck::Pod;

use crate::Buffer;

/// The choices that were made in packing some weights, and their buffers. Both are taken out in the
/// order in which they were put in.
#[derive(Clone, Debug, Default)]
pub struct Parts<B> {
    /// Such as the algorithm and the precision.
    pub choices: VecDeque<String>,
    /// Borrowed bytes when saving, and [views](Buffer::view) when restoring.
    pub buffers: VecDeque<B>,
}

impl<'a> Parts<&'a [u8]> {
    /// Notes a choice.
    pub fn choose(&mut self, choice: impl ToString) {
        self.choices.push_back(choice.to_string());
    }

    /// Adds a buffer.
    pub fn put<T: Pod>(&mut self, values: &'a [T]) {
        self.buffers.push_back(bytemuck::cast_slice(values));
    }
}

impl Parts<Buffer<u8>> {
    /// The next choice.
    pub fn choice(&mut self) -> Option<String> {
        self.choices.pop_front()
    }

    /// The next buffer, if it has `len` elements.
    pub fn take<T: Pod>(&mut self, len: usize) -> Option<Buffer<T>> {
        self.buffers.pop_front()?.share().filter(|buffer| buffer.len() == len)
    }
}
