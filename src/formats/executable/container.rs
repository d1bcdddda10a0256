//! The outer form of the file: a header, the sections, and a checksum for each block of those.

#![expect(unsafe_code, reason = "maps the file")]

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::tensor::{Buffer, Memory};
use memmap2::Mmap;
use twox_hash::XxHash3_64;

use crate::error::{Result, ensure, invalid};
use crate::formats::file;
use crate::tensor::try_with_capacity;

/// How every stored executable begins.
pub const MAGIC: [u8; 8] = *b"\x89ODLAEXE";
/// The version that is written. A file of version 1 is read as one of another build.
const VERSION: u64 = 2;

/// Sections, and the tensors in them, start at a multiple of this. The header takes as much.
pub const ALIGNMENT: usize = 128;
/// The bytes that one checksum covers. They are written at once, and so fill one huge page of the
/// system's file cache, which is much quicker to map than small ones.
pub const BLOCK: usize = 2 << 20;
/// Up to this size, checking the sections that will not be used takes a millisecond at most.
const CHECKED_WHOLE: usize = 32 << 20;

const _: () = assert!(cfg!(target_endian = "little"), "tensors are used as they are stored");

/// The sections, in their order. A start that compiles nothing reads all but the last.
#[derive(Clone, Copy)]
pub enum Section {
    /// JSON: the portable graph and all that goes with it.
    Description,
    /// Disposable JSON: the key, the backends' graph, and where the parts of each packed tensor are.
    Index,
    /// The tensors that every start reads as they are.
    Weights,
    /// Disposable: those parts.
    Packed,
    /// The other tensors of the portable graph.
    Spare,
}

/// The number of sections.
pub const SECTIONS: usize = 5;

/// Where everything lies in a file.
pub struct Layout {
    sections: [Range<usize>; SECTIONS],
    /// The length of what the checksums cover. They follow it.
    covered: usize,
}

impl Layout {
    /// For sections of these lengths, unless no file could hold them.
    pub fn new(lengths: [usize; SECTIONS]) -> Result<Self> {
        let possible = lengths.iter().all(|&len| len < 1 << 56);
        ensure!(possible, "the header is damaged: the sections have {lengths:?} bytes");
        let mut covered = ALIGNMENT;
        let sections = lengths.map(|len| {
            let start = covered;
            covered = (start + len).next_multiple_of(ALIGNMENT);
            start..start + len
        });
        Ok(Self { sections, covered })
    }

    fn read(bytes: &[u8]) -> Result<Self> {
        let start = &bytes[..bytes.len().min(MAGIC.len())];
        ensure!(MAGIC.starts_with(start), "not a stored executable: it begins with {start:02x?}");
        let found = bytes.len();
        let cut =
            |needed: usize| invalid!("it is cut short: expected {needed} bytes, found {found}");
        let words = bytes.get(..ALIGNMENT).ok_or_else(|| cut(ALIGNMENT))?.as_chunks().0;
        let version = u64::from_le_bytes(words[1]);
        let is_known = (1..=VERSION).contains(&version);
        ensure!(is_known, "expected format version 1 to {VERSION}, found {version}");
        let layout = Self::new(std::array::from_fn(|at| usize::from_le_bytes(words[2 + at])))?;
        if found < layout.file_len() { Err(cut(layout.file_len())) } else { Ok(layout) }
    }

    /// The length of the whole file.
    pub fn file_len(&self) -> usize {
        self.covered + self.covered.div_ceil(BLOCK) * size_of::<u64>()
    }

    /// Where each section starts.
    pub fn starts(&self) -> impl Iterator<Item = usize> {
        self.sections.iter().map(|section| section.start)
    }
}

/// The checksum of some bytes.
pub fn checksum(bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot(bytes)
}

/// The checksum of each of `blocks`.
pub fn checksums(blocks: &[&[u8]]) -> Vec<u64> {
    let sums: Vec<_> = blocks.iter().map(|_| AtomicU64::new(0)).collect();
    crate::backend::cpu::for_each(blocks.len(), |at| {
        sums[at].store(checksum(blocks[at]), Ordering::Relaxed)
    });
    sums.into_iter().map(AtomicU64::into_inner).collect()
}

/// Makes the checksums of a changed file right, for tests and fuzzers to reach what they guard.
pub fn seal(bytes: &mut [u8]) -> Result<()> {
    let (covered, sums) = bytes.split_at_mut(Layout::read(bytes)?.covered);
    for (block, sum) in covered.chunks(BLOCK).zip(sums.as_chunks_mut().0) {
        *sum = checksum(block).to_le_bytes();
    }
    Ok(())
}

/// Writes a file from front to back.
pub struct Writer<'a> {
    layout: &'a Layout,
    out: &'a mut dyn Write,
    block: Vec<u8>,
    sums: Vec<u64>,
}

impl<'a> Writer<'a> {
    /// Begins with the header.
    pub fn new(layout: &'a Layout, out: &'a mut dyn Write) -> Result<Self> {
        let mut block = try_with_capacity(BLOCK.min(layout.covered))?;
        block.extend(MAGIC.into_iter().chain(VERSION.to_le_bytes()));
        block.extend(layout.sections.iter().flat_map(|section| section.len().to_le_bytes()));
        Ok(Self { layout, out, block, sums: Vec::new() })
    }

    /// Writes zeros up to `offset`, and then `bytes`.
    pub fn put(&mut self, offset: usize, mut bytes: &[u8]) -> io::Result<()> {
        // A block is a multiple of the alignment, so padding never runs over its end.
        self.block.resize(offset - self.sums.len() * BLOCK, 0);
        while !bytes.is_empty() {
            if self.block.len() == BLOCK {
                self.flush()?;
            }
            let (now, later) = bytes.split_at(bytes.len().min(BLOCK - self.block.len()));
            self.block.extend_from_slice(now);
            bytes = later;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sums.push(checksum(&self.block));
        self.out.write_all(&self.block).map(|()| self.block.clear())
    }

    /// Ends with the checksums.
    pub fn finish(mut self) -> io::Result<()> {
        self.put(self.layout.covered, &[])?;
        self.flush()?;
        self.out.write_all(bytemuck::cast_slice(&self.sums))
    }
}

/// The bytes of a stored executable.
pub enum Source<'a> {
    /// A file, whose weights are used where they lie.
    Mapped(Memory),
    /// The caller's memory, from which they are copied.
    Borrowed(&'a [u8]),
}

impl Source<'_> {
    /// Maps the file at `path`.
    pub fn map(path: &Path) -> Result<Self> {
        let (file, _) = file::open(path)?;
        // SAFETY: we replace files by renaming, and users are told not to change a loaded one.
        Ok(Self::Mapped(Arc::new(unsafe { Mmap::map(&file) }.map_err(file::unreadable)?)))
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped(memory) => memory,
            Self::Borrowed(bytes) => bytes,
        }
    }
}

/// Gives out the sections of a file, and none that has not been checked.
pub struct Reader<'a> {
    source: Source<'a>,
    layout: Layout,
    /// For each block.
    checked: Vec<bool>,
}

impl<'a> Reader<'a> {
    /// Reads the header.
    pub fn new(source: Source<'a>) -> Result<Self> {
        let layout = Layout::read(source.bytes())?;
        let covered = layout.covered;
        let mut reader = Self { source, layout, checked: vec![false; covered.div_ceil(BLOCK)] };
        reader.check(0..if covered <= CHECKED_WHOLE { covered } else { ALIGNMENT })?;
        Ok(reader)
    }

    fn check(&mut self, range: Range<usize>) -> Result<()> {
        let (covered, sums) = self.source.bytes().split_at(self.layout.covered);
        let touched = range.start / BLOCK..range.end.div_ceil(BLOCK);
        let numbers: Vec<usize> = touched.filter(|&number| !self.checked[number]).collect();
        let span = |number: usize| number * BLOCK..covered.len().min((number + 1) * BLOCK);
        let blocks: Vec<_> = numbers.iter().map(|&number| &covered[span(number)]).collect();
        for (&number, found) in numbers.iter().zip(checksums(&blocks)) {
            let (expected, bytes) = (u64::from_le_bytes(sums.as_chunks().0[number]), span(number));
            ensure!(
                expected == found,
                "bytes {bytes:?} are damaged: expected the checksum {expected:x}, found {found:x}"
            );
            self.checked[number] = true;
        }
        Ok(())
    }

    /// The bytes of a section.
    pub fn bytes(&mut self, section: Section) -> Result<&[u8]> {
        let range = self.layout.sections[section as usize].clone();
        self.check(range.clone())?;
        Ok(&self.source.bytes()[range])
    }

    /// The bytes of a section, for tensors to keep.
    pub fn memory(&mut self, section: Section) -> Result<Memory> {
        let range = self.layout.sections[section as usize].clone();
        self.check(range.clone())?;
        Ok(Arc::new(match &self.source {
            Source::Borrowed(bytes) => Buffer::from_slice(&bytes[range])?,
            Source::Mapped(memory) => view(memory, range.start, range.len())?,
        }))
    }

    /// Like [`Reader::memory`], for a section that may never be wanted. That of a file is not
    /// touched until then.
    pub fn memory_later(
        &mut self,
        section: Section,
    ) -> Result<Box<dyn Fn() -> Result<Memory> + Send + Sync>> {
        if let Source::Mapped(file) = &self.source {
            let file = file.clone();
            return Ok(Box::new(move || {
                Reader::new(Source::Mapped(file.clone()))?.memory(section)
            }));
        }
        let copy = self.memory(section)?;
        Ok(Box::new(move || Ok(copy.clone())))
    }
}

/// `len` bytes at `offset`, in place.
pub fn view(memory: &Memory, offset: usize, len: usize) -> Result<Buffer<u8>> {
    Buffer::view(memory, offset..offset.saturating_add(len)).ok_or_else(|| {
        let size = memory.len();
        invalid!("{len} bytes at {offset} are misaligned, or outside their section of {size}")
    })
}
