//! Reads a params file: a list of names, and then a tensor for each.

use std::borrow::Cow;

use crate::backend::external::dlpack::DataType;
use crate::backend::external::tvm::EntryType;
use crate::error::{Result, ensure, invalid};

const FILE_MAGIC: u64 = 0xF7E5_8D4F_0504_9CB7;
const TENSOR_MAGIC: u64 = 0xDD5E_40F0_96B4_A13F;

/// One tensor of a params file.
#[derive(Debug)]
pub struct Param<'a> {
    /// The name of the node that it is for.
    pub name: Cow<'a, str>,
    /// Its type.
    pub ty: EntryType,
    /// Its elements, which are not aligned.
    pub bytes: &'a [u8],
}

/// The tensors in the contents of a params file.
pub fn read_params(bytes: &[u8]) -> Result<Vec<Param<'_>>> {
    let mut reader = Reader(bytes);
    reader.header(FILE_MAGIC, "a params file")?;
    // No count is trusted with an allocation: the lists grow as their items are found.
    let mut names = Vec::new();
    for _ in 0..reader.number()? {
        let len = reader.number()?;
        names.try_reserve(1)?;
        names.push(String::from_utf8_lossy(reader.take(len)?));
    }
    let (expected, found) = (names.len() as u64, reader.number()?);
    ensure!(expected == found, "expected a tensor for each of {expected} names, found {found}");
    let param = |name| match reader.tensor() {
        Ok((ty, bytes)) => Ok(Param { name, ty, bytes }),
        Err(error) => Err(error.within(format_args!("the tensor {name:?}"))),
    };
    names.into_iter().map(param).collect()
}

/// The bytes that are left.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, len: u64) -> Result<&'a [u8]> {
        let left = self.0.len();
        let short = || invalid!("the file is truncated: expected {len} more bytes, found {left}");
        self.0.split_off(..len as usize).ok_or_else(short)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N as u64).map(|bytes| std::array::from_fn(|at| bytes[at]))
    }

    fn number(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// A magic number, and a word that is reserved.
    fn header(&mut self, magic: u64, what: &str) -> Result<()> {
        let found = self.number()?;
        ensure!(found == magic, "expected {magic:#x}, which starts {what}, found {found:#x}");
        self.number().map(drop)
    }

    fn tensor(&mut self) -> Result<(EntryType, &'a [u8])> {
        self.header(TENSOR_MAGIC, "a tensor")?;
        let _device = self.number()?;
        let rank = u32::from_le_bytes(self.array()?);
        let [code, bits, lanes @ ..] = self.array::<4>()?;
        let (sizes, _) = self.take(8 * u64::from(rank))?.as_chunks();
        let sizes = sizes.iter().copied().map(i64::from_le_bytes).collect();
        let ty = EntryType::new(DataType { code, bits, lanes: u16::from_le_bytes(lanes) }, sizes)?;
        let (expected, found) = (ty.size() as u64, self.number()?);
        ensure!(expected == found, "expected {expected} bytes for {ty:?}, found {found}");
        Ok((ty, self.take(found)?))
    }
}
