//! How kernels from outside the library are described, and the libraries that they are in.
//!
//! A file may come from anywhere, so no library that it holds or names is loaded unless the caller
//! trusts it. Without that, it can only use the kernels that the process has registered.

use std::collections::HashMap;
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Record, Restorer, Saver, through_record};
use crate::backend::external::dlpack::DataType;
use crate::backend::external::registry::{self, Operator};
use crate::backend::external::tvm::{EntryType, Function, Module};
use crate::backend::external::{Attribute, Custom, Library};
use crate::error::{Result, ensure, error, invalid};
use crate::graph::ValueType;
use crate::graph::stored::float;
use crate::sys::Mutex;
use crate::tensor::{DType, Tensor};

/// How far the caller trusts a stored executable. Nothing in the file has a say in this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// No library is loaded for it.
    DataOnly,
    /// The libraries that it holds or names are loaded.
    Code,
}

/// The contents of the libraries that are being embedded, by the address of each [`Library`].
pub(super) type Embedded = HashMap<usize, Tensor>;

/// The libraries that a trusted file has had loaded, by their paths and the addresses of their code.
pub(super) type Loaded = Arc<Mutex<HashMap<(PathBuf, Option<usize>), Arc<Library>>>>;

through_record! {
    Attribute: AttributeRecord,
    Custom: CustomRecord,
    EntryType: (DataType, Vec<i64>),
    Function: Symbol,
}

/// A string, or the bytes of one that is not UTF-8.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of bytes")]
pub enum Bytes {
    Text(String),
    Raw(Vec<u8>),
}

impl Bytes {
    pub fn new(bytes: &[u8]) -> Self {
        str::from_utf8(bytes)
            .map_or_else(|_| Self::Raw(bytes.into()), |text| Self::Text(text.into()))
    }

    pub fn into_c_string(self) -> Result<CString> {
        let bytes = match self {
            Self::Text(text) => text.into(),
            Self::Raw(bytes) => bytes,
        };
        CString::new(bytes).map_err(|cause| invalid!("{cause}"))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct LibraryRecord {
    path: Bytes,
    code: Option<Tensor>,
}

impl Record<Arc<Library>> for LibraryRecord {
    fn of(library: &Arc<Library>) -> Result<Self> {
        let code = Saver::with(|saver| {
            let Some(embedded) = &mut saver.embedded else { return Ok(None) };
            let address = Arc::as_ptr(library).addr();
            let read =
                || library.bytes().and_then(|b| Tensor::from_bytes(DType::U8, &[b.len()], &b));
            let contents = embedded.remove(&address).map_or_else(read, Ok);
            contents.map(|contents| Some(embedded.entry(address).or_insert(contents).clone()))
        })?;
        Ok(Self { path: Bytes::new(library.path().as_os_str().as_bytes()), code })
    }

    fn restore(self) -> Result<Arc<Library>> {
        let (path, code) = (self.path.into_c_string()?, self.code);
        let path = Path::new(OsStr::from_bytes(path.as_bytes()));
        let Some(loaded) = Restorer::with(|restorer| restorer.libraries.clone()) else {
            let relation = if code.is_some() { "holds" } else { "needs" };
            return Err(error!(
                Library,
                "the executable {relation} the library {path:?}, whose code is only loaded by \
                 odlax_LoadTrustedExecutable, or by the command with --trust"
            ));
        };
        let key = (path.into(), code.as_ref().map(|code| code.bytes().as_ptr().addr()));
        if let Some(library) = loaded.lock().get(&key) {
            return Ok(library.clone());
        }
        let embedded = |code: Tensor| Library::from_bytes(path, code.bytes());
        let library = code.map_or_else(|| Library::open(path), embedded)?;
        loaded.lock().insert(key, library.clone());
        Ok(library)
    }
}

/// A custom kernel, or a function of a TVM module.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Symbol {
    name: String,
    library: Option<LibraryRecord>,
}

/// Embedded code that is trusted comes first, then the registry, and then the library's path.
impl Record<Arc<Operator>> for Symbol {
    fn of(kernel: &Arc<Operator>) -> Result<Self> {
        // An entry of the engine cache would be given whichever kernel has the name.
        let name = kernel.name.clone();
        let is_registered = registry::find(&name).is_some_and(|own| Arc::ptr_eq(&own, kernel));
        let is_digest = Saver::with(|saver| saver.is_digest);
        ensure!(is_registered || !is_digest, "the kernel {name:?} has been replaced");
        Ok(Self { name, library: kernel.library.as_ref().map(LibraryRecord::of).transpose()? })
    }

    fn restore(self) -> Result<Arc<Operator>> {
        let Self { name, library } = self;
        let has_code = library.as_ref().is_some_and(|library| library.code.is_some())
            && Restorer::with(|restorer| restorer.libraries.is_some());
        if let Some(registered) = registry::find(&name).filter(|_| !has_code) {
            return Ok(registered);
        }
        let missing = format!("the kernel {name:?} is not registered");
        let library = library.ok_or_else(|| error!(UnsupportedOp, "{missing}"))?;
        let library = library.restore().map_err(|error| error.within(&missing))?;
        let kernel =
            registry::kernels_of(&library)?.into_iter().rfind(|kernel| kernel.name == name);
        kernel.map(Arc::new).ok_or_else(|| error!(Library, "{library:?} has no kernel {name:?}"))
    }
}

/// For `#[serde(with)]` on a field that may hold a custom kernel.
pub mod optional_kernel {
    use serde::{Deserializer, Serializer, de, ser};

    use super::{Arc, Deserialize, Operator, Record, Serialize, Symbol};
    use crate::formats::executable::carry;

    type Kernel = Option<Arc<Operator>>;

    pub fn serialize<S: Serializer>(kernel: &Kernel, to: S) -> Result<S::Ok, S::Error> {
        carry(kernel.as_ref().map(Symbol::of).transpose(), ser::Error::custom)?.serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Kernel, D::Error> {
        carry(Option::deserialize(from)?.map(Symbol::restore).transpose(), de::Error::custom)
    }
}

impl Record<Function> for Symbol {
    fn of(function: &Function) -> Result<Self> {
        Ok(Self { name: function.name().into(), library: Some(Record::of(function.library())?) })
    }

    fn restore(self) -> Result<Function> {
        let Self { name, library } = self;
        let library = library.ok_or_else(|| invalid!("the function {name:?} has no library"))?;
        Module::new(library.restore()?).function(&name)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
enum AttributeRecord {
    Ints {
        value: Vec<i64>,
    },
    Floats {
        #[serde(with = "float")]
        value: Vec<f64>,
    },
    Text {
        value: Bytes,
    },
}

impl Record<Attribute> for AttributeRecord {
    fn of(attribute: &Attribute) -> Result<Self> {
        Ok(match attribute.clone() {
            Attribute::Ints(value) => Self::Ints { value },
            Attribute::Floats(value) => Self::Floats { value },
            Attribute::Text(text) => Self::Text { value: Bytes::new(text.as_bytes()) },
        })
    }

    fn restore(self) -> Result<Attribute> {
        Ok(match self {
            Self::Ints { value } => Attribute::Ints(value),
            Self::Floats { value } => Attribute::Floats(value),
            Self::Text { value } => Attribute::Text(value.into_c_string()?),
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct CustomRecord {
    kernel: Symbol,
    attributes: Vec<(String, Attribute)>,
    results: Vec<ValueType>,
}

impl Record<Custom> for CustomRecord {
    fn of(custom: &Custom) -> Result<Self> {
        let named =
            custom.attributes().map(|(declared, value)| (declared.name.clone(), value.clone()));
        let kernel = Symbol::of(custom.operator())?;
        Ok(Self { kernel, attributes: named.collect(), results: custom.results().into() })
    }

    fn restore(self) -> Result<Custom> {
        let attributes: Vec<_> =
            self.attributes.iter().map(|(name, value)| (&**name, value.clone())).collect();
        Custom::new(self.kernel.restore()?, &attributes, self.results)
    }
}

impl Record<EntryType> for (DataType, Vec<i64>) {
    fn of(ty: &EntryType) -> Result<Self> {
        Ok((ty.dtype(), ty.sizes().into()))
    }

    fn restore(self) -> Result<EntryType> {
        EntryType::new(self.0, self.1)
    }
}
