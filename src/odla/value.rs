//! What a value handle stands for: a place in a graph, or data of its own.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use super::handle::{Handle, Object};
use crate::error::{Result, ensure, invalid};
use crate::graph::{self, ValueType};
use crate::ops::Variable;
use crate::session::{CallerMemory, Cell, Id, Model, PortKey, Side};
use crate::sys::{Mutex, MutexGuard, OnceCell};
use crate::tensor::{DType, Tensor};

/// A value as callers know it.
pub struct Value {
    pub id: Id<'static>,
    /// What contexts know it by, whichever handle it is reached through.
    pub key: PortKey,
    body: Body,
    /// The elements, if it is the place of a variable.
    pub(super) variable: OnceCell<Arc<Variable>>,
}

impl Object for Value {
    const KIND: &str = "a value";
}

enum Body {
    Place(Place),
    Data(Mutex<Data>),
}

/// A value of a graph.
pub struct Place {
    pub ty: ValueType,
    /// The builder that has it, by its serial number, and what it is there.
    pub built: Option<(u64, graph::Value)>,
    /// The computation that it belongs to, or else the model of its executable.
    pub computation: Handle,
    pub model: Weak<Model>,
    /// Whether it is an argument, and whether an output.
    pub(super) sides: [AtomicBool; 2],
}

impl Place {
    pub fn new(ty: ValueType) -> Self {
        let (built, computation, model, sides) = Default::default();
        Self { ty, built, computation, model, sides }
    }

    pub fn is(&self, side: Side) -> bool {
        self.sides[side as usize].load(Ordering::Relaxed)
    }

    pub fn mark(&self, side: Side, is_port: bool) {
        self.sides[side as usize].store(is_port, Ordering::Relaxed);
    }
}

/// Where the data of a value outside any graph came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// `odla_CreateValue`, whose caller is expected to change it.
    Caller,
    Constant,
    Operator,
}

pub struct Data {
    tensor: Tensor,
    pub source: Source,
    /// Whether the caller has the tensor's address. If so, it must not move or be shared.
    exposed: bool,
}

impl Data {
    /// Replaces the elements, and keeps the type.
    pub fn store(&mut self, tensor: &Tensor) -> Result<()> {
        let (expected, found) = (ValueType::from(&self.tensor), ValueType::from(tensor));
        let fits = expected.dtype == found.dtype && self.tensor.len() == tensor.len();
        ensure!(fits, "a value of type {expected} cannot hold {found}");
        let tensor = tensor.reshaped(self.tensor.shape())?;
        if self.exposed {
            self.tensor.overwrite(tensor.dtype(), tensor.shape())?.copy_from_slice(tensor.bytes());
        } else {
            self.tensor = tensor;
        }
        Ok(())
    }
}

fn copy(tensor: &Tensor) -> Result<Tensor> {
    Tensor::from_bytes(tensor.dtype(), tensor.shape(), tensor.bytes())
}

impl Value {
    pub(super) fn at(id: &Id, key: PortKey, place: Place) -> Arc<Self> {
        Arc::new(Self { id: id.owned(), key, body: Body::Place(place), variable: OnceCell::new() })
    }

    pub(super) fn with_data(id: &Id, tensor: Tensor, source: Source) -> Arc<Self> {
        let data = Data { tensor, source, exposed: false };
        let (key, body) = (PortKey::default(), Body::Data(Mutex::new(data)));
        Arc::new(Self { id: id.owned(), key, body, variable: OnceCell::new() })
    }

    /// The type, as far as it is known without a context.
    pub fn ty(&self) -> ValueType {
        match &self.body {
            Body::Place(place) => place.ty.clone(),
            Body::Data(data) => (&data.lock().tensor).into(),
        }
    }

    pub(super) fn place(&self) -> Option<&Place> {
        if let Body::Place(place) = &self.body { Some(place) } else { None }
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
    pub fn port(&self, side: Side) -> Result<&Place> {
        let place = self.place().filter(|place| place.is(side));
        place.ok_or_else(|| invalid!("the value {} is not an {side}", self.id))
    }

    pub fn data(&self) -> Result<MutexGuard<'_, Data>> {
        let id = &self.id;
        match (&self.body, self.has_data()) {
            (Body::Data(data), _) => Ok(data.lock()),
            (_, true) => {
                Err(invalid!("the variable {id} has no fixed address: use odla_GetValueData"))
            }
            _ => Err(invalid!("the value {id} belongs to a computation, and holds no data")),
        }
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
            return memory.write(&variable.get());
        }
        let data = self.data()?;
        memory.write(&data.tensor)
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

impl Cell for Value {
    /// The elements as they are at this moment.
    fn load(&self) -> Result<Tensor> {
        if let Some(variable) = self.variable.get() {
            return Ok(variable.get());
        }
        let data = self.data()?;
        if data.exposed { copy(&data.tensor) } else { Ok(data.tensor.clone()) }
    }

    fn store(&self, tensor: &Tensor) -> Result<()> {
        self.data()?.store(tensor)
    }
}
