//! Asks a caller who waits whether its run should go on.

use std::time::{Duration, Instant};

use crate::error::{Result, catch_panic, error};
use crate::plan::{Step, Watcher};
use crate::sys::FloatMode;

/// The caller's function, and when it was last asked.
pub struct Interrupt<'a> {
    stop: &'a mut dyn FnMut() -> bool,
    asked: Option<Instant>,
    steps: usize,
}

impl<'a> Interrupt<'a> {
    /// Short for a person, and long beside what an answer may cost.
    pub const INTERVAL: Duration = Duration::from_millis(100);

    pub fn new(stop: &'a mut dyn FnMut() -> bool) -> Self {
        Self { stop, asked: None, steps: 0 }
    }

    /// Asks now. A panic counts as yes, since another thread may be using what the caller has lent.
    pub fn is_wanted(&mut self) -> bool {
        let _mode = FloatMode::of_host().enter();
        catch_panic(|| Ok((self.stop)())).unwrap_or(true)
    }
}

impl Watcher for Interrupt<'_> {
    #[inline]
    fn before(&mut self, step: Option<&Step>) -> Result<()> {
        // Reading the clock takes as long as a small step.
        self.steps += 1;
        if !self.steps.is_multiple_of(8) && step.is_none_or(|own| own.kernel.flops() < 1 << 20) {
            return Ok(());
        }
        let now = Instant::now();
        if now < *self.asked.get_or_insert(now) + Self::INTERVAL {
            return Ok(());
        }
        self.asked = None;
        if self.is_wanted() { Err(error!(Timeout, "the request was cancelled")) } else { Ok(()) }
    }
}
