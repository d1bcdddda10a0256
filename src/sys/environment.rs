//! Environment variables.

use std::path::PathBuf;

/// Reads one, in any letter case. What `parse` refuses is warned of.
pub fn variable<T>(name: &str, wanted: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let found = std::env::var_os(name).filter(|text| !text.is_empty())?;
    let parsed = parse(&found.to_string_lossy().trim().to_ascii_lowercase());
    if parsed.is_none() {
        log::warn!("{name} is ignored: expected {wanted}, found {found:?}");
    }
    parsed
}

/// The path in one, unless it is empty.
pub fn path_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// The library's folder among the user's caches.
pub fn cache_folder() -> Option<PathBuf> {
    let caches = path_in("XDG_CACHE_HOME").or_else(|| Some(path_in("HOME")?.join(".cache")));
    caches.map(|caches| caches.join("odla-rs"))
}
