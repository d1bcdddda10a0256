//! Keeps one job from writing a file that it also reads, or writes as something else.
//!
//! Whatever opens a file claims it first, for a role such as "the model". A file may be read in any
//! number of roles, but one that is written has no other. Outside of a job, nothing is noted.

use std::cell::RefCell;
use std::fmt;
use std::path::{Path, PathBuf};

use super::real_path;
use crate::error::{Result, invalid};
use crate::sys::files;

thread_local! {
    /// The claims of the job that this thread is doing.
    static JOB: RefCell<Option<Vec<Claim>>> = const { RefCell::new(None) };
}

#[derive(PartialEq)]
struct Claim {
    path: PathBuf,
    role: &'static str,
    writes: bool,
}

/// Does `work` as one job, or as part of the job that this thread is doing already.
pub fn job<T>(work: impl FnOnce() -> T) -> T {
    struct End;
    impl Drop for End {
        fn drop(&mut self) {
            JOB.take();
        }
    }
    if JOB.with_borrow(Option::is_some) {
        return work();
    }
    JOB.set(Some(Vec::new()));
    let _end = End;
    work()
}

/// Claims a file that is about to be read.
pub fn read(path: &Path, role: &'static str) -> Result<()> {
    Claim { path: path.into(), role, writes: false }.add()
}

/// Claims a file that is going to be written, and may be read in the same role.
pub fn write(path: &Path, role: &'static str) -> Result<()> {
    Claim { path: path.into(), role, writes: true }.add()
}

impl Claim {
    fn add(self) -> Result<()> {
        JOB.with_borrow_mut(|job| {
            let Some(claims) = job.as_mut().filter(|claims| !claims.contains(&self)) else {
                return Ok(());
            };
            if let Some(earlier) = claims.iter().find(|earlier| earlier.excludes(&self)) {
                let (writer, other) = if self.writes { (&self, earlier) } else { (earlier, &self) };
                return Err(invalid!("{writer} would replace {other}"));
            }
            claims.push(self);
            Ok(())
        })
    }

    fn excludes(&self, other: &Self) -> bool {
        (self.writes || other.writes)
            && self.role != other.role
            && is_one_file(&self.path, &other.path)
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.role, self.path.display())
    }
}

/// Whether both paths lead to one regular file, or would once it was written.
fn is_one_file(a: &Path, b: &Path) -> bool {
    match (a.metadata(), b.metadata()) {
        (Ok(a), Ok(b)) => a.is_file() && files::is_same(&a, &b),
        _ => matches!((real_path(a), real_path(b)), (Ok(a), Ok(b)) if a == b),
    }
}
