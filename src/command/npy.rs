//! One tensor in NumPy's .npy format.

use std::io::Write;

use crate::{ElementType, Tensor};
use anyhow::{Context, Result, bail, ensure};
use npyz::{Endianness, NpyFile, Order, TypeChar, TypeStr, WriteOptions, WriterBuilder};

/// NumPy's letter for each type of fixed size. It has no bfloat16, which `ml_dtypes` saves as two
/// raw bytes.
const KINDS: [(ElementType, TypeChar); 13] = [
    (ElementType::Bool, TypeChar::Bool),
    (ElementType::I8, TypeChar::Int),
    (ElementType::I16, TypeChar::Int),
    (ElementType::I32, TypeChar::Int),
    (ElementType::I64, TypeChar::Int),
    (ElementType::U8, TypeChar::Uint),
    (ElementType::U16, TypeChar::Uint),
    (ElementType::U32, TypeChar::Uint),
    (ElementType::U64, TypeChar::Uint),
    (ElementType::F16, TypeChar::Float),
    (ElementType::F32, TypeChar::Float),
    (ElementType::F64, TypeChar::Float),
    (ElementType::BF16, TypeChar::RawData),
];

/// The tensor in `bytes`, which may be in either byte order and either axis order.
pub fn decode(bytes: &[u8]) -> Result<Tensor> {
    let file = NpyFile::new(bytes).context("not a valid .npy array")?;
    let npyz::DType::Plain(element) = file.dtype() else {
        bail!("expected numbers or strings, found the record type {}", file.dtype().descr());
    };
    let dims = file.shape().iter().map(|&n| n.try_into()).collect::<Result<Vec<usize>, _>>()?;
    let column_major = file.order() == Order::Fortran;
    let tensor = match element.type_char() {
        TypeChar::UnicodeStr | TypeChar::ByteStr => strings(file, &element, &dims)?,
        _ => numbers(file.into_inner(), &element, &dims)?,
    };
    if column_major { to_row_major(&tensor) } else { Ok(tensor) }
}

fn strings(file: NpyFile<&[u8]>, element: &TypeStr, dims: &[usize]) -> Result<Tensor> {
    // The reader trusts the header with the size of its buffers.
    let count = dims.iter().fold(1_usize, |count, &size| count.saturating_mul(size));
    let found = file.clone().into_inner().len();
    let expected = element.num_bytes().and_then(|size| size.checked_mul(count));
    let whole = expected == Some(found) && (found > 0 || count == 0);
    ensure!(whole, "{found} bytes are not {count} strings of type {element}");
    Ok(Tensor::from_strings(dims, file.into_vec()?)?)
}

fn numbers(bytes: &[u8], element: &TypeStr, dims: &[usize]) -> Result<Tensor> {
    let wanted = (element.type_char(), element.num_bytes());
    let found = KINDS.iter().find(|(own, kind)| (*kind, own.size()) == wanted);
    let (Some(&(element_type, _)), Some(size)) = (found, element.num_bytes()) else {
        bail!("expected integers, floats, booleans or strings, found the NumPy type {element}");
    };
    if [Endianness::Irrelevant, Endianness::of_machine()].contains(&element.endianness()) {
        return Ok(Tensor::from_bytes(element_type, dims, bytes)?);
    }
    let swapped = bytes.chunks(size).flat_map(|element| element.iter().rev());
    Ok(Tensor::from_bytes(element_type, dims, &collect_bytes(bytes.len(), swapped)?)?)
}

/// The `len` bytes in a list of their own, or an error if memory cannot hold that.
fn collect_bytes<'a>(len: usize, bytes: impl Iterator<Item = &'a u8>) -> crate::Result<Vec<u8>> {
    let mut list = Vec::new();
    list.try_reserve_exact(len)?;
    list.extend(bytes);
    Ok(list)
}

/// Puts in order the elements of a tensor that was filled with its first index changing fastest.
fn to_row_major(tensor: &Tensor) -> Result<Tensor> {
    let (element_type, shape) = (tensor.element_type(), tensor.shape());
    // A position's digits, last axis first, are those of its source, most significant first.
    let sources = (0..tensor.scalars().len()).map(|position| {
        let carry = |(rest, source): (usize, usize), size: &usize| {
            (rest / size, source * size + rest % size)
        };
        shape.iter().rev().fold((position, 0), carry).1
    });
    Ok(match element_type.size() {
        Some(size) => {
            let bytes = sources.flat_map(|source| &tensor.bytes()[source * size..][..size]);
            Tensor::from_bytes(element_type, shape, &collect_bytes(tensor.bytes().len(), bytes)?)?
        }
        None => {
            let all: Vec<&str> = tensor.strs().collect();
            Tensor::from_strings(shape, sources.map(|at| all[at].into()).collect())?
        }
    })
}

/// Writes `tensor` as `numpy.save` would.
pub fn encode(tensor: &Tensor, mut out: impl Write) -> Result<()> {
    let dims: Vec<u64> = tensor.shape().iter().map(|&size| size as u64).collect();
    let element = |kind: TypeChar, size: usize| {
        format!("{}{kind}{size}", Endianness::of_machine()).parse().map(npyz::DType::Plain)
    };
    let found = KINDS.iter().find(|(own, _)| *own == tensor.element_type());
    if let (Some(&(_, kind)), Some(size)) = (found, tensor.element_type().size()) {
        let options = WriteOptions::new_header_only().dtype(element(kind, size)?);
        options.shape(&dims).writer(&mut out).write_header_only()?;
        return Ok(out.write_all(tensor.bytes())?);
    }
    let longest = tensor.strs().map(|text| text.chars().count()).fold(1, usize::max);
    let options = WriteOptions::<str>::new().dtype(element(TypeChar::UnicodeStr, longest)?);
    let mut writer = options.shape(&dims).writer(out).begin_nd()?;
    tensor.strs().try_for_each(|text| writer.push(text))?;
    Ok(writer.finish()?)
}
