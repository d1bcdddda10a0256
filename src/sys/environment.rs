//! Environment variables.

/// Reads one, in any letter case. What `parse` refuses is warned of.
pub fn variable<T>(name: &str, wanted: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let found = std::env::var_os(name).filter(|text| !text.is_empty())?;
    let parsed = parse(&found.to_string_lossy().trim().to_ascii_lowercase());
    if parsed.is_none() {
        log::warn!("{name} is ignored: expected {wanted}, found {found:?}");
    }
    parsed
}
