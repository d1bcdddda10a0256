//! Gathers what a description refers to, and writes the file.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use crate::backend::Options;
use serde_json::json;

use super::container::{self, ALIGNMENT, BLOCK, Layout, SECTIONS, Section, Writer};
use super::external::Embedded;
use super::{Json, Stored, key, record};
use crate::error::{Error, Result, ensure, error};
use crate::formats::file;
use crate::graph::{Graph, Packed};
use crate::tensor::Tensor;

/// Some bytes of a section. None is copied or unpacked until its turn to be written.
enum Piece {
    Json(String),
    Plain(Tensor),
    Unpacked(Arc<dyn Packed>),
    /// The buffer with this number.
    Part(Arc<dyn Packed>, usize),
}

impl Piece {
    fn with_bytes<T>(&self, take: impl FnOnce(&[u8]) -> T) -> Result<T> {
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
struct Pieces {
    list: Vec<(usize, Piece)>,
    len: usize,
}

impl Pieces {
    fn of(json: &Json) -> Self {
        let text = json.to_string();
        Self { len: text.len(), list: vec![(0, Piece::Json(text))] }
    }

    fn push(&mut self, piece: Piece, len: usize) -> usize {
        let offset = self.len.next_multiple_of(ALIGNMENT);
        self.list.push((offset, piece));
        self.len = offset + len;
        offset
    }
}

/// Where the packed form of a spare tensor is.
pub(super) struct Entry {
    /// The offset of the spare tensor.
    pub spare: usize,
    pub choices: Vec<String>,
    /// The offset and the length of each.
    pub buffers: Vec<(usize, usize)>,
}

record!(Entry { spare, choices, buffers });

/// Takes the tensors and nested graphs of whatever is being described.
#[derive(Default)]
pub struct Saver {
    weights: Pieces,
    packed: Pieces,
    spare: Pieces,
    index: Vec<Entry>,
    nested: Vec<Json>,
    /// The offsets of what has been taken, by its address and length, so that it is written once.
    offsets: HashMap<(usize, usize), usize>,
    /// None unless libraries are to be embedded.
    pub(super) embedded: Option<Embedded>,
    /// Whether it describes a graph for the engine cache to know it by.
    pub(super) is_digest: bool,
}

impl Saver {
    /// One that takes the code of the libraries too, or else only their paths, as the default does.
    pub fn new(embeds_libraries: bool) -> Self {
        Self { embedded: embeds_libraries.then(Embedded::new), ..Self::default() }
    }

    /// The offset of a tensor among the weights.
    pub(super) fn plain(&mut self, tensor: &Tensor) -> usize {
        let (address, len) = (tensor.bytes().as_ptr().addr(), tensor.bytes().len());
        let push = || self.weights.push(Piece::Plain(tensor.clone()), len);
        *self.offsets.entry((address, len)).or_insert_with(push)
    }

    /// The offset, among the spare tensors, of the `len` bytes that `packed` unpacks to. It has
    /// none if it cannot be used in place.
    pub(super) fn packed(&mut self, packed: &Arc<dyn Packed>, len: usize) -> Option<usize> {
        let parts = packed.parts().filter(|_| len > 0)?;
        let push = || {
            let spare = self.spare.push(Piece::Unpacked(packed.clone()), len);
            let buffer = |(at, bytes): (usize, &&[u8])| {
                (self.packed.push(Piece::Part(packed.clone(), at), bytes.len()), bytes.len())
            };
            let buffers = parts.buffers.iter().enumerate().map(buffer).collect();
            self.index.push(Entry { spare, choices: parts.choices.into(), buffers });
            spare
        };
        Some(*self.offsets.entry((Arc::as_ptr(packed).addr(), len)).or_insert_with(push))
    }

    /// Describes what can hold its like, in a table, so that the JSON is never deeply nested.
    pub fn nest(&mut self, part: &dyn Stored) -> Result<Json> {
        let json = part.save(self)?;
        self.nested.push(json);
        Ok((self.nested.len() - 1).into())
    }

    fn describe(&mut self, graph: &Graph, about: &dyn Stored) -> Result<Json> {
        let mut description = self.record(&[("about", about), ("graph", graph)])?;
        description["nested"] = std::mem::take(&mut self.nested).into();
        Ok(description)
    }
}

/// A number that stands for a graph with its weights, and for `context`.
pub fn digest(graph: &Graph, context: &str) -> Result<u64> {
    let mut saver = Saver { is_digest: true, ..Saver::default() };
    let description = saver.describe(graph, &context.to_owned())?.to_string();
    let mut blocks = vec![description.as_bytes()];
    for (_, piece) in saver.weights.list.iter().chain(&saver.packed.list) {
        let Piece::Plain(tensor) = piece else {
            return Err(error!(Internal, "the graph has been compiled already"));
        };
        blocks.extend(tensor.bytes().chunks(BLOCK));
    }
    Ok(container::checksum(bytemuck::cast_slice(&container::checksums(&blocks))))
}

/// A stored executable that is ready to be written.
pub struct Image {
    /// In the order of [`Section`].
    sections: [Pieces; SECTIONS],
}

impl Image {
    /// An optimised graph whose weights are packed as `options` say, and whatever goes with it. `source`
    /// is the [`digest`] of what it was compiled from, if that is known.
    pub fn new(
        mut saver: Saver,
        graph: &Graph,
        about: &dyn Stored,
        options: &Options,
        source: Option<u64>,
    ) -> Result<Self> {
        let description = saver.describe(graph, about)?;
        let entries = std::mem::take(&mut saver.index).save(&mut saver)?;
        let index = json!({ "key": key(options), "source": source, "packed": entries });
        let Saver { weights, packed, spare, .. } = saver;
        Ok(Self {
            sections: [Pieces::of(&description), Pieces::of(&index), weights, packed, spare],
        })
    }

    /// Leaves out what only another build or CPU would read, which is half the file.
    #[must_use]
    pub fn without_spares(mut self) -> Self {
        self.sections[Section::Spare as usize] = Pieces::default();
        self
    }

    fn layout(&self) -> Result<Layout> {
        Layout::new(self.sections.each_ref().map(|pieces| pieces.len))
    }

    /// The bytes that it takes.
    pub fn size(&self) -> Result<usize> {
        Ok(self.layout()?.file_len())
    }

    /// Replaces the file at `path`. Readers see the old file or the whole new one.
    pub fn write_file(&self, path: &Path) -> Result<()> {
        file::replace_with(path, |file| self.write(file))
    }

    /// Fills the start of `memory`, and the rest with zeros.
    pub fn write_bytes(&self, mut memory: &mut [u8]) -> Result<()> {
        let (needed, found) = (self.size()?, memory.len());
        ensure!(needed <= found, "the executable needs {needed} bytes, found {found}");
        let written = self.write(&mut memory);
        written.map_err(|cause| {
            cause.downcast().unwrap_or_else(|cause| error!(Internal, "{cause}"))
        })?;
        memory.fill(0);
        Ok(())
    }

    /// An error of our own is wrapped in the I/O error.
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let wrap = io::Error::other::<Error>;
        let layout = self.layout().map_err(wrap)?;
        let mut writer = Writer::new(&layout, out).map_err(wrap)?;
        for (pieces, start) in self.sections.iter().zip(layout.starts()) {
            for (offset, piece) in &pieces.list {
                piece.with_bytes(|bytes| writer.put(start + offset, bytes)).map_err(wrap)??;
            }
        }
        writer.finish()
    }
}
