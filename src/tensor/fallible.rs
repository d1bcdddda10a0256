//! Lists and strings whose size an input decides. Where the standard ones abort, these fail.

use crate::error::Result;

/// An empty vector with room for `len` elements, or an error if memory has none.
pub fn try_with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(len)?;
    Ok(vector)
}

/// The items in a vector, or the first error among them.
pub fn try_collect<T>(items: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let items = items.into_iter();
    let mut vector = try_with_capacity(items.size_hint().0)?;
    for item in items {
        vector.try_reserve(1)?;
        vector.push(item?);
    }
    Ok(vector)
}

/// The parts, joined in a new string.
pub fn try_concat(parts: &[&str]) -> Result<String> {
    let mut joined = String::new();
    joined.try_reserve_exact(parts.iter().map(|part| part.len()).sum())?;
    joined.extend(parts.iter().copied());
    Ok(joined)
}

/// Fails unless `bytes` could be allocated.
///
/// For something that grows by many small allocations, any of which would abort.
pub fn expect_headroom(bytes: usize) -> Result<()> {
    // The compiler may otherwise remove an allocation that nothing reads.
    try_with_capacity::<u8>(bytes).map(|room| drop(std::hint::black_box(room)))
}
