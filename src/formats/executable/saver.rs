//! Gathers what a description refers to.

use std::cell::RefCell;
use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;

use scoped_tls::scoped_thread_local;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::container::{self, ALIGNMENT, BLOCK};
use super::external::Embedded;
use super::graphs::Elements;
use super::records::{Entry, Nested, Record, catch};
use crate::error::{Result, error};
use crate::graph::{Graph, Packed};
use crate::tensor::Tensor;

/// Some bytes of a section. None is copied or unpacked until its turn to be written.
pub enum Piece {
    Json(String),
    Plain(Tensor),
    Unpacked(Arc<dyn Packed>),
    /// The buffer with this number.
    Part(Arc<dyn Packed>, usize),
}

impl Piece {
    pub fn with_bytes<T>(&self, take: impl FnOnce(&[u8]) -> T) -> Result<T> {
        Ok(match self {
            Self::Json(text) => take(text.as_bytes()),
            Self::Plain(tensor) => take(tensor.bytes()),
            Self::Unpacked(packed) => take(packed.unpack()?.bytes()),
            Self::Part(packed, at) => take(packed.parts().unwrap_or_default().buffers[*at]),
        })
    }
}

/// The pieces of one section, each with its offset.
#[derive(Default)]
pub struct Pieces {
    pub list: Vec<(usize, Piece)>,
    pub len: usize,
}

impl Pieces {
    pub fn of(json: &impl Serialize) -> Result<Self> {
        let text = catch(|| serde_json::to_string(json))?;
        Ok(Self { len: text.len(), list: vec![(0, Piece::Json(text))] })
    }

    pub fn push(&mut self, piece: Piece, len: usize) -> usize {
        let offset = self.len.next_multiple_of(ALIGNMENT);
        self.list.push((offset, piece));
        self.len = offset + len;
        offset
    }
}

/// Takes the tensors and nested graphs of whatever is being described.
#[derive(Default)]
pub struct Saver {
    pub(super) weights: Pieces,
    pub(super) packed: Pieces,
    pub(super) spare: Pieces,
    pub(super) entries: Vec<Entry>,
    nested: Vec<Box<RawValue>>,
    /// Where each tensor or packed form went, by its address and length, so that it goes once.
    places: HashMap<(usize, usize), Elements>,
    /// Whether only a start that compiles will read what is being described.
    is_spare: bool,
    /// None unless libraries are to be embedded.
    pub(super) embedded: Option<Embedded>,
    /// Whether it describes a graph for the engine cache to know it by.
    pub(super) is_digest: bool,
}

scoped_thread_local!(static SAVER: RefCell<Saver>);

impl Saver {
    /// One that takes the code of the libraries too, or else only their paths, as the default does.
    pub fn new(embeds_libraries: bool) -> Self {
        Self { embedded: embeds_libraries.then(Embedded::new), ..Self::default() }
    }

    /// Calls `describe` with this as the thread's saver.
    pub(super) fn serve<T>(&mut self, describe: impl FnOnce() -> Result<T>) -> Result<T> {
        let saver = RefCell::new(take(self));
        let described = SAVER.set(&saver, describe);
        *self = saver.into_inner();
        described
    }

    /// Lends the thread's saver.
    pub(super) fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        SAVER.with(|saver| work(&mut saver.borrow_mut()))
    }

    /// Describes what can hold its like, in a table, so that the JSON is never deeply nested.
    pub(crate) fn nest(part: &impl Serialize) -> Result<usize> {
        let json = catch(|| to_raw_value(part))?;
        Self::with(|saver| {
            saver.nested.push(json);
            Ok(saver.nested.len() - 1)
        })
    }

    /// The number of `graph` in a table of all that has been nested since the last graph.
    pub(super) fn graph(&mut self, graph: &Graph) -> Result<(usize, Nested)> {
        Ok((self.serve(|| usize::of(graph))?, take(&mut self.nested).into()))
    }

    /// Goes on to a graph that only a start that compiles will read. The spare section is then that
    /// graph's alone: the offsets that were given out before only name entries.
    pub(super) fn begin_spare_graph(&mut self) {
        (self.is_spare, self.spare) = (true, Pieces::default());
        self.places.retain(|_, place| matches!(place, Elements::Weights { .. }));
    }

    /// Takes a tensor of numbers.
    pub(super) fn plain(&mut self, tensor: &Tensor) -> Elements {
        let (address, len) = (tensor.bytes().as_ptr().addr(), tensor.bytes().len());
        let push = || match (Piece::Plain(tensor.clone()), self.is_spare) {
            (piece, false) => Elements::Weights { offset: self.weights.push(piece, len) },
            (piece, true) => Elements::Spare { offset: self.spare.push(piece, len) },
        };
        self.places.entry((address, len)).or_insert_with(push).clone()
    }

    /// Takes what unpacks to `len` bytes, unless it is needed at every start and has no parts.
    pub(super) fn packed(&mut self, packed: &Arc<dyn Packed>, len: usize) -> Option<Elements> {
        let parts = if self.is_spare { None } else { Some(packed.parts().filter(|_| len > 0)?) };
        let push = || {
            let spare = self.spare.push(Piece::Unpacked(packed.clone()), len);
            if let Some(parts) = parts {
                let buffer = |(at, bytes): (usize, &&[u8])| {
                    (self.packed.push(Piece::Part(packed.clone(), at), bytes.len()), bytes.len())
                };
                let buffers = parts.buffers.iter().enumerate().map(buffer).collect();
                self.entries.push(Entry { spare, choices: parts.choices.into(), buffers });
            }
            Elements::Spare { offset: spare }
        };
        Some(self.places.entry((Arc::as_ptr(packed).addr(), len)).or_insert_with(push).clone())
    }
}

/// A number that stands for a graph with its weights, and for `context`.
pub fn digest(graph: &Graph, context: &str) -> Result<u64> {
    let mut saver = Saver { is_digest: true, ..Saver::default() };
    let (_, nested) = saver.graph(graph)?;
    let mut blocks = vec![context.as_bytes()];
    blocks.extend(nested.iter().map(|part| part.get().as_bytes()));
    for (_, piece) in saver.weights.list.iter().chain(&saver.packed.list) {
        let Piece::Plain(tensor) = piece else {
            return Err(error!(Internal, "the graph has been compiled already"));
        };
        blocks.extend(tensor.bytes().chunks(BLOCK));
    }
    Ok(container::checksum(bytemuck::cast_slice(&container::checksums(&blocks))))
}
