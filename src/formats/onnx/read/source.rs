//! Where the bytes of a model are.
//!
//! A file is read, not mapped: its pages never count as ours, and one that shrinks meanwhile gives
//! an error in place of a signal.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use prost::bytes::Buf;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use prost::{DecodeError, Message};

use crate::error::{Error, Result, ensure, invalid};
use crate::formats::file;
use crate::formats::onnx::proto;

/// A model, or a file of its external data.
pub enum Source<'a> {
    Memory(&'a [u8]),
    File { file: File, len: usize, path: &'a Path },
}

/// Other files that people take for models: where each has which signature, and what it is.
const LOOKALIKES: [(usize, &[u8], &str); 11] = [
    (0, b"version https://git-lfs", "a Git LFS pointer; fetch the model with `git lfs pull`"),
    (0, b"PK\x03\x04", "a zip archive, such as PyTorch saves; export with torch.onnx.export"),
    (0, b"\x80\x02", "a Python pickle, such as PyTorch saves; export with torch.onnx.export"),
    (0, b"\x80\x04", "a Python pickle, such as PyTorch saves; export with torch.onnx.export"),
    (0, b"GGUF", "a GGUF file"),
    (0, b"\x89HDF", "an HDF5 file, such as Keras saves"),
    (0, b"\x7fELF", "a shared library or a program"),
    (0, b"<", "an HTML or XML page"),
    (4, b"TFL3", "a TensorFlow Lite model"),
    (4, b"ORTM", "an .ort file, in ONNX Runtime's own format"),
    (5, b"\0\0\0{", "a safetensors file, which has weights but no graph"),
];

/// What a file is that begins with a brace, and has none of those signatures.
const JSON: &str = "JSON; if it is the graph of a TVM module, give its library too, to \
                    odlax_LoadTvmModule or to the command with --tvm-library";

impl<'a> Source<'a> {
    /// Opens a regular file.
    pub fn open(path: &'a Path) -> Result<Self> {
        file::open(path).map(|(file, len)| Self::File { file, len, path })
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File { len, .. } => *len,
        }
    }

    /// Refuses a range that is not all there.
    pub fn expect_range(&self, offset: usize, len: usize) -> Result<()> {
        let (end, found) = (offset.saturating_add(len), self.len());
        ensure!(end <= found, "the file is truncated: expected {end} bytes, found {found}");
        Ok(())
    }

    /// Fills `target` with the bytes from `offset` on.
    pub fn read(&self, offset: usize, target: &mut [u8]) -> Result<()> {
        self.expect_range(offset, target.len())?;
        match self {
            Self::Memory(bytes) => target.copy_from_slice(&bytes[offset..][..target.len()]),
            Self::File { file, .. } => {
                file.read_exact_at(target, offset as u64).map_err(file::unreadable)?;
            }
        }
        Ok(())
    }

    /// What the file is, if it is known not to be ours.
    pub fn lookalike(&self) -> Option<&'static str> {
        let mut start = vec![0; self.len().min(32)];
        self.read(0, &mut start).ok()?;
        let has = |at: usize, bytes| start.get(at..).is_some_and(|rest| rest.starts_with(bytes));
        let known = LOOKALIKES.iter().find(|(at, signature, _)| has(*at, signature));
        let is_json = || encoding_rs::UTF_8.decode(&start).0.trim_start().starts_with('{');
        known.map(|(.., what)| *what).or_else(|| is_json().then_some(JSON))
    }

    /// The model, without the elements of its tensors.
    pub fn decode(&self) -> Result<proto::Model> {
        ensure!(self.len() > 0, "the model is empty");
        let mut reader = Reader { source: self, window: Vec::new(), start: 0, at: 0, error: None };
        reader.advance(0);
        let decoded = reader.model();
        reader.error.map_or(Ok(()), Err)?;
        decoded.map_err(|error| match (self.lookalike(), error.to_string()) {
            (Some(what), _) => invalid!("not an ONNX model: it is {what}"),
            (_, text) if text.contains("recursion limit") => {
                invalid!("graphs are nested above the limit of 30")
            }
            (_, text) => invalid!("not an ONNX model, or a truncated one: {text}"),
        })
    }
}

/// Shows a source to the decoder through a small window, so that skipped bytes are never read.
struct Reader<'a> {
    source: &'a Source<'a>,
    window: Vec<u8>,
    /// Where in the source the window starts, and where the decoder is.
    start: usize,
    at: usize,
    /// The decoder cannot be told of a failed read, so it is kept for afterwards.
    error: Option<Error>,
}

impl Reader<'_> {
    fn model(&mut self) -> Result<proto::Model, DecodeError> {
        let mut model = proto::Model::default();
        while self.has_remaining() {
            let (tag, wire) = decode_key(self)?;
            if tag == proto::DOC_STRING && self.is_at_filler() {
                skip_field(wire, tag, self, DecodeContext::default())?;
            } else {
                model.merge_field(tag, wire, self, DecodeContext::default())?;
            }
        }
        Ok(model)
    }

    /// Whether a length of five bytes follows, as that of the spaces does which fill a buffer that
    /// we stored a model in. Other writers need so many only from 256 MiB on.
    fn is_at_filler(&self) -> bool {
        let mut length = [0; 4];
        self.source.read(self.at, &mut length).is_ok() && length.iter().all(|&byte| byte >= 0x80)
    }
}

impl Buf for Reader<'_> {
    fn remaining(&self) -> usize {
        self.source.len() - self.at
    }

    fn chunk(&self) -> &[u8] {
        &self.window[self.at - self.start..]
    }

    fn advance(&mut self, count: usize) {
        const WINDOW: usize = 4 << 10;
        self.at += count;
        if self.at >= self.start + self.window.len() {
            self.start = self.at;
            self.window.resize(self.remaining().min(WINDOW), 0);
            if let Err(error) = self.source.read(self.at, &mut self.window) {
                self.window.fill(0);
                self.error = Some(error);
            }
        }
    }
}
