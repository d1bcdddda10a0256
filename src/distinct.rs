//! The distinct items of an iterator.

use std::collections::BTreeMap;

/// The items in ascending order, each once. Collecting into a `BTreeSet` gives the same, and
/// compiles a sort of its own for each type of iterator.
pub fn distinct<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort_unstable();
    items.dedup();
    items
}

/// The last value of each key. `collect` gives the same, and likewise compiles a sort.
pub fn by_key<K: Ord, V>(entries: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, V> {
    let mut map = BTreeMap::new();
    map.extend(entries);
    map
}
