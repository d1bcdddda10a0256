//! Stored executables. docs/stored-format.md describes the file.
//!
//! An [`Image`] writes one and an [`Archive`] reads it. What they hold describes itself through serde.
//! Tensors, graphs and libraries lie outside that description, so they are handed to the [`Saver`],
//! and taken from the `Restorer`, that the thread is working for.

mod archive;
mod container;
mod external;
mod graphs;
mod image;
mod primitives;
mod records;
mod restorer;
mod saver;

pub use archive::Archive;
pub use container::{MAGIC, Source, seal};
pub use external::Trust;
pub(crate) use external::{Bytes, optional_kernel};
pub use image::Image;
pub(crate) use records::{Record, carry, catch, through_record};
pub(crate) use restorer::{Part, Restorer};
pub use saver::{Saver, digest};

/// Who can use the disposable sections: the build of these very sources, for the same backends.
fn key(options: &crate::backend::Options) -> String {
    let (version, sources) = (env!("CARGO_PKG_VERSION"), env!("ODLA_SOURCES"));
    format!(
        "odla-rs {version} ({sources}) for {} {}",
        std::env::consts::ARCH,
        options.target_name()
    )
}
