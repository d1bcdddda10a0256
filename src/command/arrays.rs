//! Files of tensors: .npy with one, and .npz with several by name.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Cursor, Read, Seek, Write};
use std::path::{Path, PathBuf};

use crate::{Tensor, files};
use anyhow::{Context, Result, bail};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::npy;

/// What a file holds.
pub enum Arrays {
    /// The tensor of a .npy file.
    One(Tensor),
    /// The tensors of a .npz file.
    Named(Vec<(String, Tensor)>),
}

/// Reads a file of either kind, whatever it is called.
pub fn read(path: &Path) -> Result<Arrays> {
    files::claim_input(path, "the input")?;
    let decode = |bytes: Vec<u8>| match bytes[..] {
        [b'P', b'K', ..] => unzip(&bytes).map(Arrays::Named),
        _ => npy::decode(&bytes).map(Arrays::One),
    };
    fs::read(path).map_err(Into::into).and_then(decode).context(path.display().to_string())
}

fn unzip(bytes: &[u8]) -> Result<Vec<(String, Tensor)>> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).context("not a valid .npz archive")?;
    let count = archive.len();
    let read_entry = |index| {
        let mut entry = archive.by_index(index)?;
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        let name = name.strip_suffix(".npy").unwrap_or(&name);
        let mut bytes = Vec::new();
        let tensor = entry.read_to_end(&mut bytes).map_err(Into::into).and(npy::decode(&bytes));
        Ok((name.to_owned(), tensor.with_context(|| format!("array {name:?}"))?))
    };
    (0..count).map(read_entry).collect()
}

/// A file to write, of the kind that its extension names.
#[derive(Clone)]
pub struct Destination {
    path: PathBuf,
    archive: bool,
}

impl Destination {
    /// Refuses a path that names neither kind.
    pub fn new(path: PathBuf) -> Result<Self> {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some(kind @ ("npy" | "npz")) => Ok(Self { archive: kind == "npz", path }),
            _ => bail!("expected a name that ends in .npz or .npy"),
        }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Refuses a number of tensors that the file cannot hold.
    pub fn check(&self, count: usize) -> Result<()> {
        if !self.archive && count != 1 {
            bail!("a .npy file holds 1 array, but the model has {count} outputs: use .npz");
        }
        Ok(())
    }

    /// Writes as many tensors as [`Destination::check`] allows.
    pub fn write(&self, tensors: &[(String, Tensor)]) -> Result<()> {
        Ok(files::write(&self.path, |file| self.encode(tensors, file).map_err(io::Error::other))?)
    }

    fn encode(&self, tensors: &[(String, Tensor)], file: &mut File) -> Result<()> {
        let can_seek = file.metadata()?.is_file();
        let mut file = BufWriter::new(file);
        match tensors {
            [(_, tensor)] if !self.archive => npy::encode(tensor, &mut file)?,
            _ if can_seek => zip(tensors, ZipWriter::new(&mut file))?,
            _ => zip(tensors, ZipWriter::new_stream(&mut file))?,
        }
        Ok(file.flush()?)
    }
}

fn zip(tensors: &[(String, Tensor)], mut archive: ZipWriter<impl Write + Seek>) -> Result<()> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let mut names = HashSet::new();
    // A model may list one value as several outputs.
    for (name, tensor) in tensors.iter().filter(|(name, _)| names.insert(name)) {
        archive.start_file(format!("{name}.npy"), options.large_file(true))?;
        npy::encode(tensor, &mut archive)?;
    }
    archive.finish()?;
    Ok(())
}
