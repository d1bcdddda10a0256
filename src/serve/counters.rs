//! What an executor counts, for a server to watch.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use strum::VariantNames;

use crate::error::{Result, invalid};

/// A figure about the requests that were queued.
#[derive(Clone, Copy, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Counter {
    Waiting,
    Running,
    Completed,
    Failed,
    Refused,
    Merged,
    QueueNs,
    LatencyNs,
    MaxLatencyNs,
}

#[derive(Default)]
pub struct Counters(CachePadded<[AtomicU64; Counter::VARIANTS.len()]>);

impl Counters {
    /// The counter that callers know as `name`.
    pub fn get(&self, name: &str) -> Result<u64> {
        let index = Counter::VARIANTS.iter().position(|known| *known == name);
        let unknown = || invalid!("expected one of {:?}, found {name:?}", Counter::VARIANTS);
        Ok(self.0[index.ok_or_else(unknown)?].load(Relaxed))
    }

    pub(super) fn add(&self, counter: Counter, amount: u64) {
        self.0[counter as usize].fetch_add(amount, Relaxed);
    }

    /// Moves a request from one state to another.
    pub(super) fn shift(&self, from: Counter, to: Counter) {
        self.add(to, 1);
        self.0[from as usize].fetch_sub(1, Relaxed);
    }

    pub(super) fn start(&self, waited: Duration) {
        self.shift(Counter::Waiting, Counter::Running);
        self.add(Counter::QueueNs, waited.as_nanos() as u64);
    }

    pub(super) fn finish(&self, latency: Duration, has_failed: bool) {
        self.add(Counter::LatencyNs, latency.as_nanos() as u64);
        self.0[Counter::MaxLatencyNs as usize].fetch_max(latency.as_nanos() as u64, Relaxed);
        self.add(Counter::Failed, has_failed.into());
        self.shift(Counter::Running, Counter::Completed);
    }
}
