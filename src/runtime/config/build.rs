//! The `build` section, which says how a computation is compiled.

use super::keys::{Key, flag};

pub(super) const KEYS: &[Key] = &[
    ("fusing", |c, v| flag(v).map(|on| c.build.fusing = on)),
    ("optimize_data", |c, v| flag(v).map(|on| c.build.optimize_data = on)),
];

/// The build options.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::runtime) struct Build {
    pub fusing: bool,
    pub optimize_data: bool,
}

impl Default for Build {
    fn default() -> Self {
        Self { fusing: true, optimize_data: true }
    }
}
