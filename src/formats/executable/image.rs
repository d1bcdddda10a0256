//! Writes a stored executable.

use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use serde_json::value::to_raw_value;

use super::container::{Layout, SECTIONS, Section, Writer};
use super::records::{Description, Index, catch};
use super::saver::{Piece, Pieces};
use super::{Saver, key};
use crate::engine::Program;
use crate::error::{Error, Result, ensure, error};
use crate::formats::file;

/// A stored executable that is ready to be written.
pub struct Image {
    /// In the order of [`Section`].
    sections: [Pieces; SECTIONS],
    /// Whether the packed weights give back all that the spare section holds.
    repeats_weights: bool,
}

impl Image {
    /// A program that was compiled or assembled, and whatever goes with it. `source` is the
    /// [`digest`](super::digest) of what it was compiled from, if that is known.
    pub fn new(
        mut saver: Saver,
        program: &Program,
        about: &impl Serialize,
        source: Option<u64>,
    ) -> Result<Self> {
        let about = saver.serve(|| catch(|| to_raw_value(about)))?;
        let own = saver.graph(&*program.graph()?)?;
        let ((graph, nested), prepared) = match program.portable().graph()? {
            None => (own, None),
            Some(portable) => {
                saver.begin_spare_graph();
                (saver.graph(&portable)?, Some(own))
            }
        };
        let (Saver { weights, mut packed, spare, entries, .. }, repeats_weights) =
            (saver, prepared.is_none());
        let description = Pieces::of(&Description { about, graph, nested })?;
        let binaries = program.options().device.iter().flat_map(|device| device.binaries());
        let binaries = binaries
            .map(|(digest, code)| {
                (digest, packed.push(Piece::Plain(code.clone()), code.len()), code.len())
            })
            .collect();
        let index = Pieces::of(&Index {
            key: key(program.options()),
            source,
            packed: entries,
            prepared,
            binaries,
        })?;
        Ok(Self { sections: [description, index, weights, packed, spare], repeats_weights })
    }

    /// Leaves out what only another build or CPU would read, which is half the file, unless the
    /// program would need it in order to be stored again.
    #[must_use]
    pub fn without_spares(mut self) -> Self {
        if self.repeats_weights {
            self.sections[Section::Spare as usize] = Pieces::default();
        }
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
