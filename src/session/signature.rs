//! The arguments and outputs of a model, with the sizes that each may have.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::id::Id;
use crate::error::{Error, Result, ensure};
use crate::graph::{Metadata, ValueType};
use crate::sys::OnceCell;

/// Arguments or outputs. As a number, it indexes a pair of tables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Argument,
    Output,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Argument { "argument" } else { "output" })
    }
}

/// What sessions know a port by, in whichever model has it. Only its clones are the same key.
#[derive(Clone, Default)]
pub struct PortKey(Arc<()>);

impl PortKey {
    /// No other key has it, for as long as this one lives or is watched.
    pub fn number(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Tells whether anything still has the key, and keeps its number from other keys.
    pub(super) fn watch(&self) -> Weak<()> {
        Arc::downgrade(&self.0)
    }
}

/// How many elements may be written to the buffer that is bound to an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    /// As many as it has: the caller can work the number out.
    Enough,
    AtMost(usize),
    /// Nobody knows, so it must be left unbound.
    Unknown,
}

impl Room {
    /// Refuses more elements than were declared.
    pub fn expect(self, found: usize) -> Result<()> {
        if let Self::AtMost(most) = self {
            ensure!(found <= most, "at most {most} elements were declared, found {found}");
        }
        Ok(())
    }
}

/// An argument or an output.
#[derive(Clone)]
pub struct Port {
    pub key: PortKey,
    pub id: Id<'static>,
    pub ty: ValueType,
    /// The ids that bind it. An id that an earlier port has is not among them.
    pub ids: SmallVec<[Id<'static>; 1]>,
    /// For each dimension of an argument, the sizes that it may have. Empty allows all.
    pub limits: Vec<RangeInclusive<usize>>,
    pub room: Room,
}

impl Port {
    /// A port that only its key binds, without limits.
    pub fn new(key: PortKey, id: Id<'static>, ty: ValueType) -> Self {
        Self { key, id, ty, ids: SmallVec::new(), limits: Vec::new(), room: Room::Enough }
    }

    /// Refuses a shape that the argument's type or limits rule out.
    pub fn admit(&self, shape: &[usize]) -> Result<()> {
        ensure!(self.ty.admits(shape), "expected the shape of {}, found {shape:?}", self.ty);
        for (axis, (size, limits)) in shape.iter().zip(&self.limits).enumerate() {
            let (min, max) = (limits.start(), limits.end());
            let what = format_args!("the size {size} of dimension {axis}");
            ensure!(size >= min, "{what} is below the declared minimum of {min}");
            ensure!(size <= max, "{what} is above the declared maximum of {max}");
        }
        Ok(())
    }

    /// Narrows the sizes that the argument may have along `axis`.
    pub fn limit(&mut self, axis: usize, sizes: &RangeInclusive<usize>) {
        self.limits.resize(self.limits.len().max(axis + 1), 0..=usize::MAX);
        let own = &mut self.limits[axis];
        *own = *own.start().max(sizes.start())..=*own.end().min(sizes.end());
    }

    /// `error`, said to be about this port.
    pub fn blame(&self, side: Side, error: Error) -> Error {
        error.within(format_args!("{side} {}", self.id))
    }
}

/// The ports of a model, and what its file says about it.
#[derive(Default)]
pub struct Signature {
    pub arguments: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Inputs that are no arguments until they are bound by id, or made static.
    pub defaults: Vec<Port>,
    pub metadata: Metadata,
    /// For each side, the first port with the number of each key.
    pub places: [OnceCell<FxHashMap<usize, usize>>; 2],
}

impl Signature {
    /// The arguments, and then the defaults. Static ones are known by their place among these.
    pub fn inputs(&self) -> impl Iterator<Item = &Port> {
        self.arguments.iter().chain(&self.defaults)
    }

    pub fn ports(&self, side: Side) -> &[Port] {
        if side == Side::Argument { &self.arguments } else { &self.outputs }
    }

    /// The place of a port among those of its side.
    pub fn index(&self, side: Side, key: &PortKey) -> Option<usize> {
        let ports = self.ports(side).iter().enumerate().rev();
        let places = self.places[side as usize]
            .get_or_init(|| ports.map(|(at, port)| (port.key.number(), at)).collect());
        places.get(&key.number()).copied()
    }
}
