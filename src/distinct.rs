//! The distinct items of an iterator.

/// The items in ascending order, each once. Collecting into a `BTreeSet` gives the same, and
/// compiles a sort of its own for each type of iterator.
pub fn distinct<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort_unstable();
    items.dedup();
    items
}
