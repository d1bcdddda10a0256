//! Keeps what was made for recent operands, so that a run with the same ones makes nothing.

use std::sync::{Arc, Weak};

use super::Operand;
use crate::error::Result;
use crate::sys::{Mutex, OnceCell};
use crate::tensor::{Shape, Tensor};

/// What was made, and the operands that it was made for.
#[derive(Debug)]
pub struct Entry<T> {
    /// The shape of each operand, and its elements if they matter.
    key: Vec<(Shape, Option<Tensor>)>,
    pub made: T,
}

impl<T> Entry<T> {
    fn fits<'a>(&self, operands: impl Iterator<Item = Operand<'a>>) -> bool {
        self.key.iter().zip(operands).all(|((shape, elements), operand)| {
            **shape == *operand.shape && elements.as_ref().is_none_or(|known| operand.holds(known))
        })
    }
}

/// The most recently used entries, shared by all contexts.
#[derive(Debug)]
pub struct Cache<T> {
    /// For each operand, whether its elements are part of the key.
    by_value: Vec<bool>,
    capacity: usize,
    /// Oldest first.
    entries: Mutex<Vec<Arc<Entry<T>>>>,
    /// The entries of a cache that can make no more.
    frozen: OnceCell<Vec<Arc<Entry<T>>>>,
}

impl<T> Cache<T> {
    pub fn new(by_value: Vec<bool>, capacity: usize) -> Self {
        Self { by_value, capacity, entries: Mutex::default(), frozen: OnceCell::new() }
    }

    /// The entry for these operands, which is left in `last` for the next run to try first.
    /// That link is weak, so that a context which outlives its program keeps no weights alive.
    /// `make` is given the key.
    pub fn get<'a>(
        &self,
        last: &mut Weak<Entry<T>>,
        operands: impl Iterator<Item = Operand<'a>> + Clone,
        make: impl FnOnce(&[(Shape, Option<Tensor>)]) -> Result<T>,
    ) -> Result<Arc<Entry<T>>> {
        let fits = |entry: &Arc<Entry<T>>| entry.fits(operands.clone());
        if let Some(entry) = last.upgrade().filter(fits) {
            return Ok(entry);
        }
        let entry = match self.find(fits) {
            Some(entry) => entry,
            None => {
                let part = |(operand, &by_value): (Operand, &bool)| {
                    Ok((operand.shape.into(), by_value.then(|| operand.to_tensor()).transpose()?))
                };
                let key = operands.zip(&self.by_value).map(part).collect::<Result<Vec<_>>>()?;
                let entry = Arc::new(Entry { made: make(&key)?, key });
                self.insert(entry.clone());
                entry
            }
        };
        *last = Arc::downgrade(&entry);
        Ok(entry)
    }

    /// The entry that was last made or looked for.
    pub fn latest(&self) -> Option<Arc<Entry<T>>> {
        self.entries.lock().last().cloned()
    }

    /// Whether the shapes of the operands alone choose an entry.
    pub fn is_keyed_by_shapes(&self) -> bool {
        !self.by_value.contains(&true)
    }

    /// Keeps the present entries for good.
    pub fn freeze(&self) {
        self.frozen.get_or_init(|| self.entries.lock().clone());
    }

    /// What a frozen cache has for all operands of these shapes.
    pub fn frozen_for(&self, shapes: &[Shape]) -> Option<&T> {
        let fits = |entry: &&Arc<Entry<T>>| entry.key.iter().map(|(shape, _)| shape).eq(shapes);
        let entries = self.frozen.get().filter(|_| self.is_keyed_by_shapes())?;
        Some(&entries.iter().find(fits)?.made)
    }

    fn find(&self, fits: impl Fn(&Arc<Entry<T>>) -> bool) -> Option<Arc<Entry<T>>> {
        if let Some(entries) = self.frozen.get() {
            return entries.iter().find(|entry| fits(entry)).cloned();
        }
        let mut entries = self.entries.lock();
        let position = entries.iter().rposition(fits)?;
        entries[position..].rotate_left(1);
        entries.last().cloned()
    }

    fn insert(&self, entry: Arc<Entry<T>>) {
        let mut entries = self.entries.lock();
        let _oldest = (entries.len() == self.capacity).then(|| entries.remove(0));
        entries.push(entry);
        // Freeing it takes time, which other runs need not wait for.
        drop(entries);
    }
}
