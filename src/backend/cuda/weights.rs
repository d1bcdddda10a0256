//! A model's constants on the GPU: uploaded once, and shared by all its plans.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use super::arithmetic::Arithmetic;
use super::driver::{Allocation, Gpu};
use super::packing::{Packing, pack};
use crate::backend::Options;
use crate::error::Result;
use crate::graph::primitive::Transpose;
use crate::passes::Target;
use crate::sys::Lock;
use crate::tensor::{Shape, StorageId, Tensor};

/// How a constant is seen as [columns, taps, channels], where the columns are those of a product.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// A shape for its elements.
    pub shape: [usize; 3],
    /// The transposition of that.
    pub order: [usize; 3],
    /// What the channels are padded to with zeros.
    pub channels: usize,
}

/// Weights for the tensor cores.
#[derive(Clone, Debug)]
pub struct Packed {
    pub memory: Arc<Allocation>,
    pub packing: Packing,
}

/// What is made of a constant.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Form {
    Plain,
    Transposed([usize; 2]),
    Packed(Layout, Arithmetic),
}

type Entry = (Weak<Allocation>, Option<Packing>);

/// A constant stays on the GPU for as long as a plan reads it.
pub struct Weights {
    gpu: &'static Gpu,
    uploaded: Lock<HashMap<(StorageId, Form), Entry>>,
}

impl Weights {
    pub fn new(gpu: &'static Gpu) -> Self {
        Self { gpu, uploaded: Lock::default() }
    }

    /// `make` gives the bytes, and how they are packed if they are.
    fn get<B: Deref<Target = [u8]>>(
        &self,
        key: (&Tensor, Form),
        make: impl FnOnce() -> Result<(B, Option<Packing>)>,
    ) -> Result<(Arc<Allocation>, Option<Packing>)> {
        let (mut all, key) = (self.uploaded.lock(), (key.0.storage_id(), key.1));
        if let Some(known) =
            all.get(&key).and_then(|(own, packing)| Some((own.upgrade()?, *packing)))
        {
            return Ok(known);
        }
        // Before the table grows, it loses what is gone.
        if all.len() == all.capacity() {
            all.retain(|_, (own, _)| own.strong_count() > 0);
            let live = all.len();
            all.reserve(live);
        }
        let (bytes, packing) = make()?;
        let memory = Arc::new(Allocation::upload(self.gpu, &bytes)?);
        all.insert(key, (Arc::downgrade(&memory), packing));
        Ok((memory, packing))
    }

    /// A constant as it is.
    pub fn plain(&self, tensor: &Tensor) -> Result<Arc<Allocation>> {
        Ok(self.get((tensor, Form::Plain), || Ok((tensor.fetch()?, None)))?.0)
    }

    /// The transpose of a constant, seen as a matrix of this shape.
    pub fn transposed(
        &self,
        tensor: &Tensor,
        shape: [usize; 2],
        with: &Options,
    ) -> Result<Arc<Allocation>> {
        let make = || Ok((transpose(tensor, &shape, &[1, 0], with)?.bytes().to_vec(), None));
        Ok(self.get((tensor, Form::Transposed(shape)), make)?.0)
    }

    /// Weights of `f32`, packed for the arithmetic that is `wanted` if that can hold them.
    pub fn packed(
        &self,
        tensor: &Tensor,
        layout: Layout,
        wanted: Arithmetic,
        with: &Options,
    ) -> Result<Packed> {
        let make = || {
            let rows = transpose(tensor, &layout.shape, &layout.order, with)?;
            pack(&rows, layout.channels, wanted).map(|(bytes, packing)| (bytes, Some(packing)))
        };
        let (memory, packing) = self.get((tensor, Form::Packed(layout.clone(), wanted)), make)?;
        Ok(Packed { memory, packing: packing.expect("this form is packed") })
    }
}

fn transpose(
    tensor: &Tensor,
    shape: &[usize],
    order: &[usize],
    options: &Options,
) -> Result<Tensor> {
    let (transpose, tensor) = (Transpose { order: order.into() }, tensor.reshaped(shape)?);
    match order.iter().filter(|&&axis| shape[axis] > 1).is_sorted() {
        true => tensor.reshaped(&transpose.permute::<_, Shape>(shape)),
        false => Ok(options.evaluate(&transpose.into(), &[&tensor])?.remove(0)),
    }
}
