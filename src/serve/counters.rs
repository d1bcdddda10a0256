//! What an executor counts, for a server to watch.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::error::{Result, invalid};

/// Figures about the requests that were queued. Times are in nanoseconds.
#[derive(Default)]
pub struct Counters {
    waiting: AtomicU64,
    running: AtomicU64,
    completed: AtomicU64,
    failed: AtomicU64,
    refused: AtomicU64,
    merged: AtomicU64,
    queue_time: AtomicU64,
    latency: AtomicU64,
    max_latency: AtomicU64,
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Counters {
    /// The counter that callers know as `name`.
    pub fn get(&self, name: &str) -> Result<u64> {
        let all = [
            ("waiting", &self.waiting),
            ("running", &self.running),
            ("completed", &self.completed),
            ("failed", &self.failed),
            ("refused", &self.refused),
            ("merged", &self.merged),
            ("queue_ns", &self.queue_time),
            ("latency_ns", &self.latency),
            ("max_latency_ns", &self.max_latency),
        ];
        let found = all.iter().find(|(known, _)| *known == name);
        found.map(|(_, counter)| counter.load(Relaxed)).ok_or_else(|| {
            invalid!("expected one of {:?}, found {name:?}", all.map(|(known, _)| known))
        })
    }

    pub(super) fn submit(&self) {
        self.waiting.fetch_add(1, Relaxed);
    }

    pub(super) fn refuse(&self) {
        self.waiting.fetch_sub(1, Relaxed);
        self.refused.fetch_add(1, Relaxed);
    }

    pub(super) fn start(&self, waited: Duration) {
        self.running.fetch_add(1, Relaxed);
        self.waiting.fetch_sub(1, Relaxed);
        self.queue_time.fetch_add(nanoseconds(waited), Relaxed);
    }

    pub(super) fn merge(&self, requests: usize) {
        self.merged.fetch_add(requests as u64, Relaxed);
    }

    pub(super) fn finish(&self, latency: Duration, has_failed: bool) {
        self.latency.fetch_add(nanoseconds(latency), Relaxed);
        self.max_latency.fetch_max(nanoseconds(latency), Relaxed);
        self.failed.fetch_add(has_failed.into(), Relaxed);
        self.completed.fetch_add(1, Relaxed);
        self.running.fetch_sub(1, Relaxed);
    }
}
