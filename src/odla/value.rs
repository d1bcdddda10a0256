//! What a value handle stands for: a place in a graph, or data of its own.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use super::handle::{Handle, Object};
use super::memory::{CallerMemory, Texts};
use super::model::Model;
use super::{Id, Side, serial};
use crate::error::{Result, ensure, invalid};
use crate::graph::{self, ValueType};
use crate::ops::Variable;
use crate::sys::{Mutex, MutexGuard, OnceCell};
use crate::tensor::{DType, Tensor};

/// A value as callers know it.
pub(crate) struct Value {
    pub id: Id<'static>,
    /// What contexts know it by, whichever handle it is reached through.
    pub(super) serial: u64,
    pub(super) body: Body,
    /// The elements, if it is the place of a variable.
    pub(super) variable: OnceCell<Arc<Variable>>,
}

impl Object for Value {
    const KIND: &str = "a value";
}

pub(super) enum Body {
    Place(Place),
    Data(Mutex<Data>),
}

/// A value of a graph.
pub(super) struct Place {
    /// The serial number of the draft that holds the graph.
    pub draft: u64,
    pub computation: Handle,
    pub value: graph::Value,
    pub ty: ValueType,
    /// The model that it is an output of, once that is compiled.
    pub model: OnceCell<Weak<Model>>,
    /// Whether it is an argument, and whether an output.
    sides: [AtomicBool; 2],
}

impl Place {
    pub fn new(draft: u64, computation: Handle, value: graph::Value, ty: ValueType) -> Self {
        Self { draft, computation, value, ty, model: OnceCell::new(), sides: Default::default() }
    }

    pub fn is(&self, side: Side) -> bool {
        self.sides[side as usize].load(Ordering::Relaxed)
    }

    pub fn mark_as(&self, side: Side) {
        self.sides[side as usize].store(true, Ordering::Relaxed);
    }

    pub fn unmark(&self, side: Side) {
        self.sides[side as usize].store(false, Ordering::Relaxed);
    }
}

/// Where the data of a value outside any graph came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// `odla_CreateValue`, whose caller is expected to change it.
    Caller,
    Constant,
    Operator,
}

pub(super) struct Data {
    tensor: Tensor,
    pub source: Source,
    texts: Texts,
    /// Whether the caller has the tensor's address. If so, it must not move or be shared.
    exposed: bool,
}

impl Data {
    /// The elements as they are at this moment.
    pub fn snapshot(&self) -> Result<Tensor> {
        match self.exposed {
            true => copy(&self.tensor),
            false => Ok(self.tensor.clone()),
        }
    }

    /// Replaces the elements, and keeps the type.
    pub fn store(&mut self, tensor: &Tensor) -> Result<()> {
        let (expected, found) = (ValueType::from(&self.tensor), ValueType::from(tensor));
        let fits = expected.dtype == found.dtype && self.tensor.len() == tensor.len();
        ensure!(fits, "a value of type {expected} cannot hold {found}");
        let tensor = tensor.reshaped(self.tensor.shape())?;
        if self.exposed {
            self.tensor.overwrite(tensor.dtype(), tensor.shape())?.copy_from_slice(tensor.bytes());
        } else {
            (self.tensor, self.texts) = (tensor, Texts::default());
        }
        Ok(())
    }
}

fn copy(tensor: &Tensor) -> Result<Tensor> {
    Tensor::from_bytes(tensor.dtype(), tensor.shape(), tensor.bytes())
}

impl Value {
    pub(super) fn new(id: &Id, body: Body) -> Arc<Self> {
        Arc::new(Self { id: id.owned(), serial: serial(), body, variable: OnceCell::new() })
    }

    pub(super) fn with_data(id: &Id, tensor: Tensor, source: Source) -> Arc<Self> {
        let data = Data { tensor, source, texts: Texts::default(), exposed: false };
        Self::new(id, Body::Data(Mutex::new(data)))
    }

    /// The type, as far as it is known without a context.
    pub fn ty(&self) -> ValueType {
        match &self.body {
            Body::Place(place) => place.ty.clone(),
            Body::Data(data) => (&data.lock().tensor).into(),
        }
    }

    pub(super) fn place(&self) -> Option<&Place> {
        match &self.body {
            Body::Place(place) => Some(place),
            Body::Data(_) => None,
        }
    }

    /// Whether the value holds data: it is a variable, or no part of a graph.
    pub fn has_data(&self) -> bool {
        self.place().is_none() || self.variable.get().is_some()
    }

    /// Whether it is an argument or an output, as `side` says.
    pub fn is(&self, side: Side) -> bool {
        self.place().is_some_and(|place| place.is(side))
    }

    /// Its place, if it is an argument or an output, as `side` says.
    pub(super) fn port(&self, side: Side) -> Result<&Place> {
        let place = self.place().filter(|place| place.is(side));
        place.ok_or_else(|| invalid!("the value {} is not an {side}", self.id))
    }

    pub(super) fn data(&self) -> Result<MutexGuard<'_, Data>> {
        match &self.body {
            Body::Data(data) => Ok(data.lock()),
            Body::Place(_) if self.has_data() => Err(invalid!(
                "the variable {} has no fixed address: use odla_GetValueData",
                self.id
            )),
            Body::Place(_) => {
                Err(invalid!("the value {} belongs to a computation, and holds no data", self.id))
            }
        }
    }

    /// The elements of a value that holds data.
    pub fn tensor(&self) -> Result<Tensor> {
        self.variable.get().map_or_else(|| self.data()?.snapshot(), |variable| Ok(variable.get()))
    }

    /// Copies the caller's elements in.
    pub fn set_data(&self, memory: CallerMemory) -> Result<()> {
        if let Some(variable) = self.variable.get() {
            let last = variable.get();
            return memory.read(last.dtype(), last.shape()).map(|next| *variable.lock() = next);
        }
        let mut data = self.data()?;
        let tensor = memory.read(data.tensor.dtype(), data.tensor.shape())?;
        data.store(&tensor)
    }

    /// Copies the elements out.
    pub fn get_data(&self, memory: CallerMemory) -> Result<()> {
        if let Some(variable) = self.variable.get() {
            return memory.write(&variable.get(), &Texts::default());
        }
        let data = self.data()?;
        memory.write(&data.tensor, &data.texts)
    }

    /// The address of the elements, which stays the same for as long as the value lives.
    pub fn expose(&self) -> Result<*mut u8> {
        let data = &mut *self.data()?;
        let ty = ValueType::from(&data.tensor);
        ty.expect(|dtype| dtype != DType::Str, "numbers")?;
        if !data.exposed {
            (data.tensor, data.exposed) = (copy(&data.tensor)?, true);
        }
        // Nothing shares the tensor, so its bytes stay where and what they are.
        Ok(data.tensor.overwrite(ty.dtype, &ty.shape()?)?.as_mut_ptr())
    }
}
