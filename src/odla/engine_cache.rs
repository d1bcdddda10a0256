//! The engine cache, which keeps compiled programs in files for later processes.
//!
//! It takes no locks. Entries are replaced by renaming, so processes that compile the same graph
//! at once each write a whole entry, and the last one stays. Nothing here can fail a compilation.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::backend::Options;
use crate::engine::Program;
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::formats::executable::{Archive, Image, Saver, Source, digest};
use crate::formats::file::{claims, remove_abandoned};
use crate::formats::tvm;
use crate::graph::Graph;
use crate::ops::Training;
use crate::sys::{cache_folder, path_in};

/// Where a computation's compiled form may be found.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct EngineCache {
    pub enabled: bool,
    /// It counts only if the cache is `enabled`.
    pub folder: Option<PathBuf>,
    /// odla_popart's cache path: one stored executable, which only `odla_CreateExecutable` writes.
    pub file: Option<PathBuf>,
    /// `ENGINE_CACHE_PATH`, which needs no item.
    environment: Option<PathBuf>,
}

impl EngineCache {
    pub(super) fn from_environment() -> Self {
        Self { environment: path_in("ENGINE_CACHE_PATH"), ..Self::default() }
    }

    fn folder(&self) -> Option<PathBuf> {
        let own = self.folder.clone().filter(|_| self.enabled);
        let usual = || cache_folder().filter(|_| self.enabled);
        own.or_else(|| self.environment.clone()).or_else(usual)
    }

    /// The program for `graph`, from a file unless it `must_compile`. With it comes the digest that
    /// files know the graph by, if they were asked.
    pub(super) fn program(
        &self,
        graph: Graph,
        options: &Options,
        must_compile: bool,
    ) -> Result<(Program, Option<u64>)> {
        let (folder, file) = (self.folder(), self.file.as_ref());
        // The handles of variables point into this very graph, which another cannot stand in for.
        let wanted =
            (folder.is_some() || file.is_some()) && Training::variables(&graph).next().is_none();
        // A TVM module has nothing to compile, and no entry is trusted to name its library.
        let wanted = wanted && !tvm::is_module(&graph);
        let Some(source) = wanted.then(|| identify(&graph, options)).flatten() else {
            return Ok((Program::compile(graph, options)?, None));
        };
        // The build is not part of the name, so that a new one replaces the entries of the old.
        let entry = folder.map(|folder| folder.join(format!("{source:016x}.engine")));
        let entry = entry.filter(|path| {
            claims::write(path, "the engine cache").inspect_err(warn_unused).is_ok()
        });
        let mut places = file.into_iter().chain(&entry);
        if !must_compile && let Some(program) = places.find_map(|path| find(path, source, options))
        {
            return Ok((program, Some(source)));
        }
        let program = Program::compile(graph, options)?;
        if let Some(Err(error)) = entry.map(|path| keep(&path, &program, source)) {
            log::warn!("the engine cache was not written: {error}");
        }
        Ok((program, Some(source)))
    }
}

/// The digest of all that decides a program. The number of threads only decides its plans.
fn identify(graph: &Graph, options: &Options) -> Option<u64> {
    let options = Options { threads: 1, source_weights: None, ..options.clone() };
    let context = format!("{} {options:?}", env::consts::ARCH);
    digest(graph, &context).inspect_err(warn_unused).ok()
}

fn warn_unused(error: &Error) {
    log::warn!("the engine cache is not used: {error}");
}

fn find(path: &Path, source: u64, options: &Options) -> Option<Program> {
    let read = || {
        let mut archive = Archive::open(Source::map(path)?)?;
        let same = archive.source() == Some(source);
        ensure!(same, "it was compiled from another graph, other weights or other options");
        archive.compiled(options)?
    };
    let (found, path) = (read(), path.display());
    match &found {
        Ok(_) => log::info!("the compiled computation was found in {path}"),
        Err(error) if error.kind() == ErrorKind::FileNotFound => log::info!("{path}: {error}"),
        Err(error) => log::warn!("{path} is not used: {error}"),
    }
    found.ok()
}

fn keep(path: &Path, program: &Program, source: u64) -> Result<()> {
    if let Some(folder) = path.parent() {
        let made = fs::create_dir_all(folder);
        made.map_err(|cause| error!(Failure, "{} cannot be made: {cause}", folder.display()))?;
        remove_abandoned(folder);
    }
    let image = Image::new(Saver::default(), program, &(), Some(source))?;
    image.without_spares().write_file(path)
}
