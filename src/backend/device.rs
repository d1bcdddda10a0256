//! The devices that users can ask for.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::Deserialize;

use super::Backend;
use super::cuda::{Cuda, Gpu};
use crate::error::{Error, Result, invalid};
use crate::tensor::Location;

/// `cpu`, `cuda` or `cuda:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum DeviceName {
    /// The host alone.
    #[default]
    Cpu,
    /// The NVIDIA GPU with this index.
    Cuda(usize),
}

impl DeviceName {
    /// A backend for one model, unless this is the host.
    pub fn open(self) -> Result<Option<Arc<dyn Backend>>> {
        let Self::Cuda(index) = self else { return Ok(None) };
        let gpu =
            Gpu::get(index).map_err(|error| error.within(format_args!("the device {self}")))?;
        Ok(Some(Arc::new(Cuda::new(gpu))))
    }
}

impl FromStr for DeviceName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            other if let Some(Ok(index)) = other.strip_prefix("cuda:").map(str::parse) => {
                Ok(Self::Cuda(index))
            }
            _ => Err(invalid!("expected \"cpu\", \"cuda\" or \"cuda:N\", found {name:?}")),
        }
    }
}

impl TryFrom<String> for DeviceName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        name.parse()
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}

/// Whose memory an address is in. Until a device has been opened, all is the host's.
#[inline]
pub fn locate(address: *const u8) -> Location {
    Gpu::holding(address).map(|gpu| gpu as _)
}
