//! Keeps what was made for recent operands, so that a run with the same ones makes nothing.

use std::sync::{Arc, Weak};

use crate::error::Result;
use crate::sys::Mutex;
use crate::tensor::{DType, Shape, Tensor};

/// An operand of a block, wherever it lies.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
    /// Its tensor, or else its bytes in the caller's memory.
    pub elements: Result<&'a Tensor, &'a [u8]>,
}

impl Operand<'_> {
    pub fn to_tensor(self) -> Result<Tensor> {
        let copy = |bytes| Tensor::from_bytes(self.dtype, self.shape, bytes);
        self.elements.map_or_else(copy, Tensor::to_kept)
    }

    fn fits(self, (shape, elements): &(Shape, Option<Tensor>)) -> bool {
        let holds = |known: &Tensor| {
            self.elements.map_or_else(|bytes| bytes == known.bytes(), |own| own == known)
        };
        **shape == *self.shape && elements.as_ref().is_none_or(holds)
    }
}

/// The shape of each operand, and its elements if they matter.
pub type Key = [(Shape, Option<Tensor>)];

/// What was made, and the operands that it was made for.
#[derive(Debug)]
pub struct Entry<T> {
    pub key: Box<Key>,
    pub made: T,
}

/// The most recently used entries, shared by all sessions.
#[derive(Debug)]
pub struct Cache<T> {
    /// For each operand, whether its elements are part of the key.
    by_value: Vec<bool>,
    capacity: usize,
    /// Oldest first.
    entries: Mutex<Vec<Arc<Entry<T>>>>,
}

impl<T> Cache<T> {
    pub fn new(by_value: Vec<bool>, capacity: usize) -> Self {
        Self { by_value, capacity, entries: Mutex::default() }
    }

    /// The entry for these operands, which is left in `last` for the next run to try first.
    /// That link is weak, so that a session which outlives its program keeps no weights alive.
    pub fn get<'a>(
        &self,
        last: &mut Weak<Entry<T>>,
        operands: impl Iterator<Item = Operand<'a>> + Clone,
        make: impl FnOnce(&Key) -> Result<T>,
    ) -> Result<Arc<Entry<T>>> {
        let fits = |key: &Key| operands.clone().zip(key).all(|(operand, own)| operand.fits(own));
        if let Some(entry) = last.upgrade().filter(|entry| fits(&entry.key)) {
            return Ok(entry);
        }
        let entry = match self.find(fits) {
            Some(entry) => entry,
            None => {
                let part = |(operand, &by_value): (Operand, &bool)| {
                    Ok((operand.shape.into(), by_value.then(|| operand.to_tensor()).transpose()?))
                };
                let key = operands.zip(&self.by_value).map(part).collect::<Result<Box<Key>>>()?;
                let entry = Arc::new(Entry { made: make(&key)?, key });
                // Freeing it takes time, which other runs need not wait for.
                let _oldest = self.insert(entry.clone());
                entry
            }
        };
        *last = Arc::downgrade(&entry);
        Ok(entry)
    }

    /// The latest entry whose key `fits`, which becomes the latest of all.
    pub fn find(&self, fits: impl Fn(&Key) -> bool) -> Option<Arc<Entry<T>>> {
        let mut entries = self.entries.lock();
        let position = entries.iter().rposition(|entry| fits(&entry.key))?;
        entries[position..].rotate_left(1);
        entries.last().cloned()
    }

    /// The entry that was last made or looked for.
    pub fn latest(&self) -> Option<Arc<Entry<T>>> {
        self.find(|_| true)
    }

    /// Whether the shapes of the operands alone choose an entry.
    pub fn is_keyed_by_shapes(&self) -> bool {
        !self.by_value.contains(&true)
    }

    fn insert(&self, entry: Arc<Entry<T>>) -> Option<Arc<Entry<T>>> {
        let mut entries = self.entries.lock();
        entries.push(entry);
        (entries.len() > self.capacity).then(|| entries.remove(0))
    }
}
