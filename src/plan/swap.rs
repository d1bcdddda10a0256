//! The steps that move values between the arena and a file, and that file.
//!
//! It is read and written, and not mapped, so that a failing disk is an error and not a signal.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use tempfile::tempfile_in;

use super::Kernel;
use crate::error::{Error, Result, error};
use crate::sys::files;

/// What a [`Transfer`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Writes its operand to the file.
    Spill,
    /// Has the system start reading, and does not wait. It has no operand and no result.
    Prefetch,
    /// Reads its result from the file.
    Load,
}

/// The kernel of a step that uses the swap file of the arena that it runs in.
#[derive(Debug)]
pub struct Transfer {
    /// What it does.
    pub direction: Direction,
    /// Where the file is to be.
    pub directory: Arc<Path>,
    /// The part of the file.
    pub bytes: Range<usize>,
}

impl Kernel for Transfer {
    fn name(&self) -> String {
        format!("{:?}", self.direction).to_lowercase()
    }

    fn as_transfer(&self) -> Option<&Transfer> {
        Some(self)
    }
}

/// A file without a name, which therefore goes with the process, however that ends.
#[derive(Default)]
pub(super) struct SwapFile(Option<Open>);

struct Open {
    file: File,
    directory: Arc<Path>,
    /// A forked child must not write its parent's file.
    process: u32,
}

impl SwapFile {
    pub fn run(
        &mut self,
        transfer: &Transfer,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
    ) -> Result<()> {
        let Transfer { direction, directory, bytes } = transfer;
        let done = self.open(directory).and_then(|file| match direction {
            Direction::Spill => spill(file, inputs[0], bytes),
            Direction::Prefetch => {
                files::prefetch(file, bytes);
                Ok(())
            }
            Direction::Load => file.read_exact_at(outputs[0], bytes.start as u64),
        });
        done.map_err(|cause| {
            // What was written is of no more use, and a full disk needs the room.
            self.0 = None;
            failure(directory, &cause)
        })
    }

    fn open(&mut self, directory: &Arc<Path>) -> io::Result<&File> {
        let process = std::process::id();
        let suits = |open: &Open| open.process == process && open.directory == *directory;
        let open = match self.0.take().filter(suits) {
            Some(open) => open,
            None => Open { file: tempfile_in(directory)?, directory: directory.clone(), process },
        };
        Ok(&self.0.insert(open).file)
    }
}

fn spill(file: &File, value: &[u8], bytes: &Range<usize>) -> io::Result<()> {
    if !files::is_within_size_limit(bytes.end) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    file.write_all_at(value, bytes.start as u64)
}

fn failure(directory: &Path, cause: &io::Error) -> Error {
    let message = format_args!("the swap file in {}: {cause}", directory.display());
    match cause.kind() {
        io::ErrorKind::NotFound => error!(FileNotFound, "{message}"),
        _ => error!(Failure, "{message}"),
    }
}
