//! What can be bound to a port, and how a run reads or writes it.

use std::mem;
use std::sync::Arc;

use super::memory::CallerMemory;
use super::shapes::Shapes;
use super::signature::{Port, Room};
use crate::error::{Result, ensure, invalid};
use crate::plan::{Input, Output};
use crate::tensor::{DType, Tensor, shape};

/// A tensor whose elements may be replaced between two runs.
pub trait Cell: Send + Sync {
    fn load(&self) -> Result<Tensor>;
    fn store(&self, tensor: &Tensor) -> Result<()>;
}

/// The first elements of an argument, in row-major order.
#[derive(Clone, Copy)]
pub struct Partial {
    pub memory: CallerMemory,
    pub count: usize,
    /// Whether the others repeat the last of them. If not, or if there is none, they are zeros.
    pub repeats_last: bool,
}

impl Partial {
    /// The whole argument, in the memory of `spare` if nothing else uses that.
    fn complete(self, dtype: DType, shape: &[usize], mut spare: Tensor) -> Result<Tensor> {
        let (most, found) = (shape::element_count(shape)?, self.count);
        ensure!(found <= most, "expected up to {most} elements for {shape:?}, found {found}");
        let (given, rest) = spare.overwrite(dtype, shape)?.split_at_mut(found * dtype.size());
        self.memory.copy_to(given)?;
        match given.rchunks_exact(dtype.size()).next().filter(|_| self.repeats_last) {
            Some(last) => rest.chunks_exact_mut(last.len()).for_each(|to| to.copy_from_slice(last)),
            None => rest.fill(0),
        }
        Ok(spare)
    }
}

/// Where an argument's elements are, or where an output's go.
#[derive(Clone, Default)]
pub enum Target {
    #[default]
    Unbound,
    /// An output that is unbound too, and may stay on the device that computes it.
    Resident,
    /// A buffer, with its number of elements if the port does not imply that.
    Memory(CallerMemory, Option<usize>),
    Partial(Partial),
    Tensor(Tensor),
    Cell(Arc<dyn Cell>),
}

impl Target {
    pub fn is_bound(&self) -> bool {
        !matches!(self, Self::Unbound | Self::Resident)
    }

    /// Whether what was prepared for `other` serves for this one in every later run.
    #[inline]
    pub(super) fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Unbound, Self::Unbound) | (Self::Resident, Self::Resident) => true,
            (Self::Memory(a, a_len), Self::Memory(b, b_len)) => (a, a_len) == (b, b_len),
            (Self::Tensor(a), Self::Tensor(b)) => a.is_clone_of(b),
            _ => false,
        }
    }

    /// Makes `input` what it stands for. It gives `false` for a copy, whose source may change.
    #[inline]
    pub(super) fn read(&self, port: &Port, shapes: &Shapes, input: &mut Input) -> Result<bool> {
        let (dtype, shape) = (port.ty.dtype, || shapes.next(port));
        let tensor = match *self {
            Self::Unbound | Self::Resident => return Err(invalid!("nothing is bound to it")),
            Self::Memory(memory, _) if let Some(tensor) = memory.on_device(dtype, shape)? => tensor,
            Self::Memory(memory, _) if let Some(buffer) = memory.in_place(dtype)? => {
                *input = Input::Caller { shape: shape()?, buffer };
                return Ok(true);
            }
            Self::Memory(memory, _) => memory.read(dtype, &shape()?)?,
            Self::Partial(partial) => partial.complete(
                dtype,
                &shape()?,
                mem::replace(input, Input::Absent).into_tensor()?,
            )?,
            Self::Tensor(ref tensor) => tensor.clone(),
            Self::Cell(ref cell) => cell.load()?,
        };
        ensure!(tensor.dtype() == dtype, "expected {dtype}, found {}", tensor.dtype());
        port.admit(tensor.shape())?;
        *input = Input::Owned(tensor);
        Ok(matches!(self, Self::Tensor(_)))
    }

    /// Where a run writes the output of `port`, which has this room: in place, or into the workspace.
    #[inline]
    pub(super) fn output(&self, port: &Port, room: Room) -> Result<Output> {
        let Self::Memory(memory, len) = *self else {
            return Ok(if let Self::Resident = self { Output::Kept } else { Output::Unbound });
        };
        let capacity = match len.map_or(room, Room::AtMost) {
            Room::Enough => usize::MAX,
            Room::AtMost(elements) => elements,
            Room::Unknown => {
                return Err(invalid!(
                    "its size depends on the data and has no declared bound, so leave it unbound \
                     and read it with odla_GetRuntimeValueType and odla_GetValueData"
                ));
            }
        };
        let (buffer, location) = (memory.in_place(port.ty.dtype)?, memory.location());
        Ok(buffer.map_or(Output::Unbound, |buffer| Output::Caller { buffer, capacity, location }))
    }

    /// Takes a result that the run could not write in place.
    pub(super) fn write(&self, room: Room, result: &Tensor) -> Result<()> {
        match self {
            Self::Cell(cell) => cell.store(result),
            Self::Memory(memory, len) => {
                len.map_or(room, Room::AtMost).expect(result.len())?;
                memory.write(result)
            }
            _ => Err(invalid!("only an argument can be partial")),
        }
    }

    /// Moves a buffer on to its next batch.
    pub(super) fn skip(&mut self, dtype: DType, elements: usize) -> Result<()> {
        let problem = "its binding holds one batch: ODLA_BATCHES_PER_STEP needs a buffer";
        match self {
            Self::Unbound | Self::Resident => {}
            Self::Memory(memory, None) => *memory = memory.after(dtype, elements),
            _ => return Err(invalid!("{problem}")),
        }
        Ok(())
    }
}
