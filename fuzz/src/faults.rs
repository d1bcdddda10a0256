//! Records faults, each with the input that caused it.
//!
//! The C API turns a panic into a status, which libFuzzer would never see. So the panic hook keeps
//! the input, and the search goes on: one run then finds many faults.

use std::backtrace::Backtrace;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;
use std::{fs, panic, ptr};

static INPUT: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// From here on, a panic is a finding.
pub fn start() {
    panic::set_hook(Box::new(|panic| record(panic)));
}

/// Runs `body`, and blames its faults on `input`.
pub fn watch(input: &[u8], body: impl FnOnce()) {
    input.clone_into(&mut INPUT.lock().unwrap());
    body();
}

/// Writes the input and a report, unless the same calls have led to a fault before.
pub fn record(what: impl Display) {
    static SEEN: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
    let place = innermost_calls();
    if SEEN.lock().unwrap().insert(place) {
        let path = crate::FOLDER.join(format!("findings/fault-{place:016x}"));
        eprintln!("{}: {what}", path.display());
        fs::write(&path, &*INPUT.lock().unwrap()).unwrap();
        let report = format!("{what}\n{}", Backtrace::force_capture());
        fs::write(path.with_extension("txt"), report).unwrap();
    }
}

/// A digest of the top of the stack that is the same wherever the program is loaded.
fn innermost_calls() -> u64 {
    let mut frames = [ptr::null_mut(); 12];
    // SAFETY: the length is the array's.
    unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) };
    let mut hasher = DefaultHasher::new();
    frames.map(|frame| frame.addr() % 4096).hash(&mut hasher);
    hasher.finish()
}
