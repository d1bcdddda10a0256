//! Stored executables. docs/stored-format.md describes the file.
//!
//! An [`Image`] writes one and an [`Archive`] reads it. What they hold describes itself through
//! [`Stored`], and `primitives.rs` has that for every primitive.

mod archive;
mod container;
mod external;
mod graphs;
mod primitives;
mod saver;
mod stored;

pub use archive::{Archive, Restorer};
pub use container::{MAGIC, Source, seal};
pub use external::Trust;
pub use saver::{Image, Saver, digest};
pub use stored::{Json, Stored};
pub(crate) use stored::{field, name, record, variants};

/// Who can use the disposable sections: the build of these very sources, for the same backends.
fn key(options: &crate::backend::Options) -> String {
    let (version, sources) = (env!("CARGO_PKG_VERSION"), env!("ODLA_SOURCES"));
    format!(
        "odla-rs {version} ({sources}) for {} {}",
        std::env::consts::ARCH,
        options.target_name()
    )
}
