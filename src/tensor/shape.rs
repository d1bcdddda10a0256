//! Concrete shapes, and the arithmetic of row-major indices.

use smallvec::SmallVec;

use crate::error::{Result, error, invalid};

/// The size of each dimension, or an index into each.
pub type Shape = SmallVec<[usize; 6]>;

/// No tensor has more elements, even with its empty dimensions counted as 1, so that no offset or
/// size in bytes can overflow.
const MAX_ELEMENTS: usize = isize::MAX as usize >> 8;

/// The number of elements of `shape`, or an error if no memory could hold them.
pub fn element_count(shape: &[usize]) -> Result<usize> {
    shape
        .iter()
        .try_fold(1_usize, |count, &size| count.checked_mul(size.max(1)))
        .filter(|&count| count <= MAX_ELEMENTS)
        .map(|_| shape.iter().product())
        .ok_or_else(|| error!(OutOfMemory, "the shape {shape:?} is too large for any memory"))
}

/// How many elements apart the neighbours along each dimension of a dense tensor lie.
pub fn dense_strides(shape: &[usize]) -> Shape {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

/// The position in a dense tensor of `index`, which may be an index into a broadcast of it.
#[inline]
pub fn offset(shape: &[usize], index: &[usize]) -> usize {
    let index = &index[index.len() - shape.len()..];
    shape.iter().zip(index).fold(0, |at, (&size, &i)| if size == 1 { at } else { at * size + i })
}

/// Calls `visit` with every index into `shape`, in row-major order.
pub fn for_each_index(
    shape: &[usize],
    mut visit: impl FnMut(&[usize]) -> Result<()>,
) -> Result<()> {
    if shape.contains(&0) {
        return Ok(());
    }
    let mut index = Shape::from_elem(0, shape.len());
    let index = index.as_mut_slice();
    loop {
        visit(index)?;
        if let (Some(last), Some(&size)) = (index.last_mut(), shape.last())
            && *last + 1 < size
        {
            *last += 1;
            continue;
        }
        let Some(axis) = (0..shape.len()).rfind(|&axis| index[axis] + 1 < shape[axis]) else {
            return Ok(());
        };
        index[axis] += 1;
        index[axis + 1..].fill(0);
    }
}

/// The element counts before, along and after `axis`.
pub fn split_at_axis(shape: &[usize], axis: usize) -> [usize; 3] {
    [shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()]
}

/// Resolves an axis that may count from the end.
pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    from_either_end(axis, rank)
        .ok_or_else(|| invalid!("axis {axis} is out of range for a value of rank {rank}"))
}

/// Resolves an index that may count from the end.
#[inline]
pub fn resolve_index(index: i64, size: usize) -> Result<usize> {
    from_either_end(index, size)
        .ok_or_else(|| invalid!("index {index} is out of range for a dimension of size {size}"))
}

#[inline]
fn from_either_end(position: i64, len: usize) -> Option<usize> {
    let position = if position < 0 { position + len as i64 } else { position };
    usize::try_from(position).ok().filter(|&position| position < len)
}
