//! Passes the pages of dropped buffers on to new ones, which spares the system clearing others.

use std::cell::RefCell;
use std::ops::Range;
use std::{mem, ptr};

use crate::os::{page_size, unmap};

/// The most separate runs of pages that are kept.
const MAX_RUNS: usize = 64;

thread_local! {
    /// There is one during [`recycle_pages`].
    static STOCK: RefCell<Option<Stock>> = const { RefCell::new(None) };
}

/// Calls `work`, during which this thread's new buffers take the pages of those that it has dropped.
///
/// It suits work that converts large buffers one after another. What is left over goes back to the
/// system at the end.
pub fn recycle_pages<T>(work: impl FnOnce() -> T) -> T {
    SparePages::default().recycle(0, work)
}

/// Pages that are kept from one piece of work for the next.
#[derive(Default)]
pub struct SparePages(Stock);

impl SparePages {
    /// Like [`recycle_pages`], and keeps up to `limit` bytes. Within other such work, that has them.
    pub fn recycle<T>(&mut self, limit: usize, work: impl FnOnce() -> T) -> T {
        struct Closing<'a>(&'a mut Stock, usize);
        impl Drop for Closing<'_> {
            fn drop(&mut self) {
                *self.0 = replace_stock(None).unwrap_or_default();
                self.0.trim(self.1);
            }
        }
        if with_stock(|_| Some(())).is_some() {
            return work();
        }
        replace_stock(Some(mem::take(&mut self.0)));
        let _closing = Closing(&mut self.0, limit);
        work()
    }
}

/// A thread that is ending has no stock.
fn replace_stock(new: Option<Stock>) -> Option<Stock> {
    STOCK.try_with(|stock| stock.replace(new)).ok().flatten()
}

fn with_stock<T>(act: impl FnOnce(&mut Stock) -> Option<T>) -> Option<T> {
    STOCK.try_with(|stock| stock.borrow_mut().as_mut().and_then(act)).ok().flatten()
}

/// Used pages for `bytes`, if this thread has some.
pub fn take(bytes: usize) -> Option<*mut u8> {
    let start = with_stock(|stock| stock.take(bytes.next_multiple_of(page_size())))?;
    Some(ptr::with_exposed_provenance_mut(start))
}

/// Keeps the pages of a buffer for this thread, or else unmaps them.
///
/// # Safety
/// The pages of this range are mapped, and nothing refers to them.
pub unsafe fn release(start: *mut u8, bytes: usize) {
    let first = start.expose_provenance();
    if with_stock(|stock| stock.add(first..first + bytes.next_multiple_of(page_size()))).is_none() {
        // SAFETY: the caller's contract.
        unsafe { unmap(start, bytes) };
    }
}

/// The addresses of runs of mapped pages that nothing refers to, the longest first.
#[derive(Default)]
struct Stock(Vec<Range<usize>>);

impl Stock {
    fn add(&mut self, mut run: Range<usize>) -> Option<()> {
        self.0.try_reserve(1).ok()?;
        let (start, end) = (run.start, run.end);
        for other in self.0.extract_if(.., |other| other.end == start || other.start == end) {
            run = run.start.min(other.start)..run.end.max(other.end);
        }
        self.insert(run);
        if self.0.len() > MAX_RUNS {
            self.unmap_shortest();
        }
        Some(())
    }

    /// The start of `bytes` of the shortest run that has them.
    fn take(&mut self, bytes: usize) -> Option<usize> {
        let Some(index) = self.0.iter().rposition(|run| run.len() >= bytes) else {
            // The process is about to grow, and pieces that fit nothing must not raise its peak much.
            self.trim(bytes);
            return None;
        };
        let run = self.0.remove(index);
        if run.len() > bytes {
            self.insert(run.start + bytes..run.end);
        }
        Some(run.start)
    }

    fn insert(&mut self, run: Range<usize>) {
        self.0.insert(self.0.partition_point(|other| other.len() > run.len()), run);
    }

    /// Gives the shortest runs back, until no more than `bytes` are left.
    fn trim(&mut self, bytes: usize) {
        while self.0.iter().map(Range::len).sum::<usize>() > bytes {
            self.unmap_shortest();
        }
    }

    fn unmap_shortest(&mut self) {
        if let Some(run) = self.0.pop() {
            // SAFETY: the stock's pages are mapped, and nothing refers to them.
            unsafe { unmap(ptr::with_exposed_provenance_mut(run.start), run.len()) };
        }
    }
}

impl Drop for Stock {
    fn drop(&mut self) {
        self.trim(0);
    }
}
