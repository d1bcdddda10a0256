//! How results, log lines and progress reach the terminal.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use crate::TensorType;
use log::LevelFilter;
use serde_json::{Value, json};

/// A result that displays as text for people, and also has a form for programs.
pub trait Report: fmt::Display {
    /// The form for programs.
    fn json(&self) -> Value;
}

/// The report in one of its forms.
pub fn render(report: &impl Report, as_json: bool) -> String {
    if as_json { format!("{}\n", report.json()) } else { report.to_string() }
}

/// `text` with its control characters escaped, so that no name in a model can drive the terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}

/// Sends log lines to standard error, from the level that `ODLA_LOG` names, unless they go
/// somewhere already.
pub fn start_logging() {
    let found = env::var_os("ODLA_LOG").filter(|text| !text.is_empty()).unwrap_or("warn".into());
    let level = found.to_string_lossy().trim().parse().ok();
    let started = env_logger::Builder::new()
        .filter_level(level.unwrap_or(LevelFilter::Warn))
        .format(|out, record| {
            let lines: Vec<_> = record.args().to_string().lines().map(printable).collect();
            writeln!(out, "[odla {}] {}", record.level(), lines.join("\n"))
        })
        .try_init();
    if started.is_ok() && level.is_none() {
        let wanted = "off, error, warn, info, debug or trace";
        log::warn!("ODLA_LOG is ignored: expected {wanted}, found {found:?}");
    }
}

/// A named type as JSON, in which an open size or an unknown shape is null.
pub fn port_json(name: &str, ty: &TensorType) -> Value {
    json!({ "name": name, "type": ty.element_type().to_string(), "shape": ty.shape() })
}

/// A number of bytes, in the unit that suits it.
pub fn size(bytes: u64) -> String {
    let mut units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)].into_iter();
    match units.find(|&(_, unit)| bytes >= unit) {
        Some((name, unit)) => format!("{:.3} {name}", bytes as f64 / unit as f64),
        None => format!("{bytes} B"),
    }
}

/// A time, in the unit that suits it.
pub fn time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds if seconds >= 1.0 => format!("{seconds:.3} s"),
        seconds if seconds >= 1e-3 => format!("{:.3} ms", seconds * 1e3),
        seconds => format!("{:.2} us", seconds * 1e6),
    }
}

/// Writes rows of cells in columns. `alignment` has `<` or `>` for each column.
pub fn table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    alignment: &[u8; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> fmt::Result {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    for row in &rows {
        let padded = row.iter().zip(widths).zip(alignment).map(|((cell, width), side)| {
            let padding = " ".repeat(width - cell.chars().count());
            if *side == b'>' { padding + cell } else { format!("{cell}{padding}") }
        });
        writeln!(f, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

/// The thousandths of the present work that are done, or 0 if it does not tell.
static PROGRESS: AtomicUsize = AtomicUsize::new(0);

/// Says what share of the work in [`with_status`] is done, which gives its line a bar.
pub fn set_progress(share: f64) {
    PROGRESS.store((share.min(1.0) * 1000.0) as usize, Ordering::Relaxed);
}

/// Does `work`. If it takes long and standard error is a terminal, shows `what` there meanwhile.
pub fn with_status<T>(what: &str, work: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    set_progress(0.0);
    thread::scope(|scope| {
        let (_working, end) = mpsc::channel();
        // A status that cannot be shown is no reason to stop the work.
        let _ = thread::Builder::new().spawn_scoped(scope, move || show_status(what, &end));
        work()
    })
}

/// Keeps one line up to date until `end` is disconnected, and then erases it.
fn show_status(what: &str, end: &Receiver<()>) -> io::Result<()> {
    let (start, mut width) = (Instant::now(), 0);
    while end.recv_timeout(Duration::from_millis(200)) == Err(RecvTimeoutError::Timeout) {
        let bar = match PROGRESS.load(Ordering::Relaxed) {
            0 => String::new(),
            done => format!(" [{:25}] {:3}%", "#".repeat(done / 40), done / 10),
        };
        let line = format!("{what}...{bar} {:.1} s", start.elapsed().as_secs_f64());
        width = line.len().max(width);
        write!(io::stderr(), "\r{line:width$}")?;
    }
    if width > 0 { write!(io::stderr(), "\r{:width$}\r", "") } else { Ok(()) }
}
