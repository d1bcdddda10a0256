//! Arguments of which the caller gives only the first elements.

use super::CallerMemory;
use crate::error::{Result, ensure};
use crate::tensor::{DType, Tensor, shape};

/// The first elements of an argument, in row-major order, and what the others are.
pub(crate) struct Partial {
    pub memory: CallerMemory,
    pub count: usize,
    /// Whether the others repeat the last of them. If not, or if there is none, they are zeros.
    pub repeats_last: bool,
}

impl Partial {
    /// The whole argument, in the memory of `spare` if nothing else uses that.
    pub(super) fn complete(
        &self,
        dtype: DType,
        shape: &[usize],
        spare: Option<&mut Tensor>,
    ) -> Result<Tensor> {
        let (most, found) = (shape::element_count(shape)?, self.count);
        ensure!(found <= most, "expected up to {most} elements for {shape:?}, found {found}");
        let tensor = match spare {
            Some(spare) => spare,
            None => &mut Tensor::zeros(DType::U8, &[0])?,
        };
        let (given, rest) = tensor.overwrite(dtype, shape)?.split_at_mut(found * dtype.size());
        self.memory.copy_to(given);
        match given.rchunks_exact(dtype.size()).next().filter(|_| self.repeats_last) {
            Some(last) => rest.chunks_exact_mut(last.len()).for_each(|to| to.copy_from_slice(last)),
            None => rest.fill(0),
        }
        Ok(tensor.clone())
    }
}
