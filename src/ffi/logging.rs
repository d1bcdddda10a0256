//! Sends the `log` crate's records to the caller's logger, or else to standard error.

use std::ffi::{CStr, c_char, c_int};
use std::io::Write;
use std::mem::{self, MaybeUninit};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::sys::{FloatMode, Lazy, OnceCell, without_forks};
use log::{Level, LevelFilter, Log, Metadata, Record};

use super::abi::odla_log_level::*;
use super::abi::*;
use super::boundary::boundary;
use crate::session::c_string;

/// The caller's `odla_logging_func`, or NULL.
static LOGGER: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

static STANDARD_ERROR: Lazy<env_logger::Logger> = Lazy::new(|| {
    env_logger::Builder::new()
        .filter_level(LevelFilter::Trace)
        .format(|out, record| writeln!(out, "[odla {}] {}", record.level(), record.args()))
        .build()
});

/// Starts logging, unless a Rust program that links this crate has a logger of its own.
pub(super) fn start() {
    static START: OnceCell<()> = OnceCell::new();
    // The `log` crate would wait in a child for a logger that is half set.
    let install = || {
        if log::set_logger(&Forward).is_ok() {
            log::set_max_level(LevelFilter::Warn);
            let wanted = "off, error, warn, info, debug or trace";
            if let Some(level) = crate::sys::variable("ODLA_LOG", wanted, |text| text.parse().ok())
            {
                log::set_max_level(level);
            }
        }
    };
    START.get_or_init(|| without_forks(install));
}

struct Forward;

impl Log for Forward {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record) {
        let Some(logger) = odla_GetLogger() else { return };
        let level = MaybeUninit::new(match record.level() {
            Level::Error => ODLA_LOG_LEVEL_ERROR,
            Level::Warn => ODLA_LOG_LEVEL_WARN,
            Level::Info => ODLA_LOG_LEVEL_INFO,
            Level::Debug => ODLA_LOG_LEVEL_DEBUG,
            Level::Trace => ODLA_LOG_LEVEL_TRACE,
        });
        let (file, module) = (c_string(record.file().unwrap_or("")), c_string(record.target()));
        let (line, message) = (record.line().unwrap_or(0) as c_int, c_string(record.args()));
        // SAFETY: whoever set the logger promised a function that takes these arguments.
        FloatMode::call_host(|| unsafe {
            logger(file.as_ptr(), line, module.as_ptr(), level, message.as_ptr())
        });
    }

    fn flush(&self) {}
}

/// The logger in place until the caller sets one. Callers may get it and call it too.
unsafe extern "C" fn to_standard_error(
    _file_name: *const c_char,
    _line: c_int,
    _func_name: *const c_char,
    level: MaybeUninit<odla_log_level>,
    msg: *const c_char,
) {
    // SAFETY: the level was passed by value.
    let level = unsafe { CEnum::read(level) }.ok().and_then(|level| filter(level).to_level());
    if !msg.is_null() {
        // SAFETY: a message is a C string.
        let message = unsafe { CStr::from_ptr(msg) }.to_string_lossy();
        let level = level.unwrap_or(Level::Error);
        let (logger, message) = (&*STANDARD_ERROR, format_args!("{message}"));
        // Writing takes the standard library's lock on the stream.
        without_forks(|| logger.log(&Record::builder().level(level).args(message).build()));
    }
}

fn filter(level: odla_log_level) -> LevelFilter {
    match level {
        // Nothing is fatal: every failure returns to its caller.
        ODLA_LOG_LEVEL_OFF | ODLA_LOG_LEVEL_FATAL => LevelFilter::Off,
        ODLA_LOG_LEVEL_ERROR => LevelFilter::Error,
        ODLA_LOG_LEVEL_WARN => LevelFilter::Warn,
        ODLA_LOG_LEVEL_INFO => LevelFilter::Info,
        ODLA_LOG_LEVEL_DEBUG => LevelFilter::Debug,
        ODLA_LOG_LEVEL_TRACE => LevelFilter::Trace,
    }
}

/// Sets the least severe level that is logged. It starts as ODLA_LOG says, or else at warnings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_SetLogLevel(level: MaybeUninit<odla_log_level>) -> odla_status {
    boundary("odla_SetLogLevel", || {
        // SAFETY: the level came from C.
        log::set_max_level(filter(unsafe { CEnum::read(level) }?));
        Ok(())
    })
}

/// Sends log lines to `logger`. NULL sends them to standard error again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_SetLogger(logger: odla_logging_func) -> odla_status {
    LOGGER.store(logger.map_or(ptr::null_mut(), |logger| logger as *mut ()), Ordering::Release);
    odla_status::ODLA_SUCCESS
}

/// The logger in use, which is never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn odla_GetLogger() -> odla_logging_func {
    // SAFETY: the pointer is NULL or was made from an `odla_logging_func`.
    unsafe { mem::transmute::<*mut (), odla_logging_func>(LOGGER.load(Ordering::Acquire)) }
        .or(Some(to_standard_error))
}
