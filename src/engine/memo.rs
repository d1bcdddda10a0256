//! Keeps what is made once for each of a few keys.

use std::sync::Arc;

use crate::sys::Mutex;

/// The cells of the last `CAPACITY` keys. They are filled outside its lock.
#[derive(Debug)]
pub struct Memo<K, V, const CAPACITY: usize>(Mutex<Vec<(Vec<K>, Arc<V>)>>);

impl<K, V, const CAPACITY: usize> Default for Memo<K, V, CAPACITY> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + PartialEq, V: Default, const CAPACITY: usize> Memo<K, V, CAPACITY> {
    /// The cell for a key, which is empty at first.
    pub fn cell(&self, key: &[K]) -> Arc<V> {
        let mut all = self.0.lock();
        let known = all.iter().rposition(|(known, _)| known == key);
        let entry = known.map_or_else(|| (key.into(), Arc::default()), |at| all.remove(at));
        let cell = all.push_mut(entry).1.clone();
        // Freeing it takes time, which others need not wait for.
        let _oldest = (all.len() > CAPACITY).then(|| all.remove(0));
        drop(all);
        cell
    }
}
