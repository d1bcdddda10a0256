//! Connects a model's tuner to its cache file, and to whoever follows its progress.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::config::{Config, Tuning, machine_key};
use crate::backend::{Journal, Position, Tuner};
use crate::error::{ErrorKind, Result, invalid};
use crate::formats::TuningCache;
use crate::sys::Lock;

type Listen = dyn Fn(Position) + Send + Sync;

/// Is told of each node before its candidates are timed.
#[derive(Clone)]
pub struct TuningListener(pub Arc<Listen>);

impl PartialEq for TuningListener {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for TuningListener {}

/// Adds each winner to the cache file at once, so that an interrupted tuning loses nothing.
struct CacheWriter {
    path: PathBuf,
    machine: String,
    listener: Option<TuningListener>,
}

impl Journal for CacheWriter {
    fn begin(&self, position: Position) {
        self.listener.iter().for_each(|listener| listener.0(position));
    }

    /// The file is read again, for what other models and processes have added. This may happen in
    /// a run, which a cache must not fail.
    fn record(&self, problem: &str, winner: &str) {
        static WRITING: Lock<()> = Lock::new(());
        let _alone = WRITING.lock();
        let stored = load_or_create(&self.path).and_then(|mut cache| {
            cache.0.entry(self.machine.clone()).or_default().insert(problem.into(), winner.into());
            cache.store(&self.path)
        });
        stored.unwrap_or_else(|error| log::warn!("a result of tuning is not kept: {error}"));
    }
}

fn load_or_create(path: &Path) -> Result<TuningCache> {
    match TuningCache::load(path) {
        Err(error) if error.kind() == ErrorKind::FileNotFound => {
            TuningCache::default().store(path).map(|()| TuningCache::default())
        }
        loaded => loaded,
    }
}

/// The tuner that the configuration asks for, or that a stored executable came with.
pub fn tuner(config: &Config, listener: &Option<TuningListener>) -> Result<Option<Tuner>> {
    let build = &config.build;
    if build.tuning.mode == Tuning::Disabled {
        return Ok(config.record.winners.clone().map(|winners| Tuner::new(winners, None)));
    }
    let path = build.tuning.cache_file.as_ref();
    let path = path.ok_or_else(|| invalid!("this \"mode\" needs a \"cache_file\""))?;
    build.claim_cache_file()?;
    let is_timing = build.tuning.mode == Tuning::TuneAndCache;
    let mut cache = if is_timing { load_or_create(path) } else { TuningCache::load(path) }?;
    let machine = machine_key();
    let winners = cache.0.remove(&machine).unwrap_or_default();
    if !is_timing {
        if winners.is_empty() {
            log::warn!("{} has nothing for {machine:?}, so nothing is tuned", path.display());
        }
        return Ok(Some(Tuner::new(winners, None)));
    }
    // The working directory may have changed by the time that a new shape is tuned.
    let path = std::path::absolute(path).unwrap_or_else(|_| path.clone());
    let writer = CacheWriter { path, machine, listener: listener.clone() };
    Ok(Some(Tuner::new(winners, Some(Box::new(writer)))))
}
