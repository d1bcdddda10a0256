//! Reads the elements of tensors, wherever the file keeps them.

use prost::encoding::decode_varint;

use super::Source;
use super::narrow::Narrow;
use crate::error::{Result, ensure, invalid};
use crate::formats::file::claims;
use crate::formats::onnx::external_data::{entry, locate};
use crate::formats::onnx::model::sizes;
use crate::formats::onnx::proto::{self, TensorFields};
use crate::tensor::{DType, Scalar, Tensor, shape, try_collect, try_concat};

/// The tensor that `proto` describes.
pub fn dense(source: &Source, proto: &proto::Tensor) -> Result<Tensor> {
    shaped(proto, |shape| {
        elements(source, proto, proto::dtype(proto.fields.element_type.into())?, shape)
    })
}

/// Like [`dense`], but a constant may be of a narrow type, and is then widened.
pub fn initializer(source: &Source, proto: &proto::Tensor) -> Result<Tensor> {
    let Some(narrow) = Narrow::of(proto.fields.element_type) else { return dense(source, proto) };
    shaped(proto, |shape| {
        let size = (shape::element_count(shape)? * narrow.bits).div_ceil(8);
        narrow.widen(elements(source, proto, DType::U8, &[size])?.bytes(), shape)
    })
}

fn shaped(proto: &proto::Tensor, read: impl FnOnce(&[usize]) -> Result<Tensor>) -> Result<Tensor> {
    let tensor = sizes(&proto.fields.dims).and_then(|shape| read(&shape));
    tensor.map_err(|error| error.within(format_args!("tensor {:?}", proto.fields.name)))
}

fn elements(
    source: &Source,
    proto: &proto::Tensor,
    dtype: DType,
    shape: &[usize],
) -> Result<Tensor> {
    let proto::Tensor { fields, spans, integers, .. } = proto;
    let ranges = |spans: &[proto::Span]| -> Vec<(usize, usize)> {
        spans.iter().map(|span| (source.len() - span.from_end, span.len)).collect()
    };
    match dtype {
        DType::Str => Tensor::from_strings(shape, texts(&fields.strings)?),
        _ if fields.is_external => external(source, fields, dtype, shape),
        _ if spans.iter().all(|span| span.len == 0) => {
            listed(source, &ranges(integers), dtype, shape)
        }
        _ => raw(source, &ranges(spans), dtype, shape),
    }
}

/// The dense form of a sparse tensor.
pub fn sparse(source: &Source, proto: &proto::SparseTensor) -> Result<Tensor> {
    let (values, indices) = (initializer(source, &proto.values)?, dense(source, &proto.indices)?);
    let shape = sizes(&proto.dims)?;
    let count = shape::element_count(&shape)?;
    // An index is one row-major position, or a coordinate for each axis.
    let extents = if indices.shape().len() == 1 { &[count][..] } else { &shape };
    let fits = indices.dtype().is_integer() && indices.len() == values.len() * extents.len();
    ensure!(fits, "the indices {indices:?} of a sparse tensor do not fit its values {values:?}");
    Tensor::build(values.dtype(), &shape, |bytes| {
        for (row, value) in values.scalars().enumerate() {
            let mut position = 0;
            for (axis, &size) in extents.iter().enumerate() {
                let index = indices.get(row * extents.len() + axis).to_i64();
                position = position * size + shape::resolve_index(index, size)?;
            }
            values.dtype().write(bytes, position, value);
        }
        Ok(())
    })
}

/// Byte strings as text.
pub fn texts(strings: &[Vec<u8>]) -> Result<Vec<String>> {
    let text = |bytes| str::from_utf8(bytes).map_err(|_| invalid!("a string is not UTF-8"));
    try_collect(strings.iter().map(|bytes| try_concat(&[text(bytes)?])))
}

/// Elements that lie in `source` as they do in memory, in ranges of an offset and a length.
fn raw(
    source: &Source,
    ranges: &[(usize, usize)],
    dtype: DType,
    shape: &[usize],
) -> Result<Tensor> {
    ranges.iter().try_for_each(|&(offset, len)| source.expect_range(offset, len))?;
    let expected = shape::element_count(shape)? * dtype.size();
    let found: usize = ranges.iter().map(|(_, len)| len).sum();
    ensure!(expected == found, "{dtype}{shape:?} needs {expected} bytes of data, found {found}");
    Tensor::build(dtype, shape, |bytes| {
        let mut end = 0;
        for &(offset, len) in ranges {
            source.read(offset, &mut bytes[end..][..len])?;
            end += len;
        }
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(())
    })
}

/// Elements that are listed as integers. Those of 16-bit floats are their bits.
fn listed(
    source: &Source,
    ranges: &[(usize, usize)],
    dtype: DType,
    shape: &[usize],
) -> Result<Tensor> {
    let size = ranges.iter().fold(0_usize, |size, (_, len)| size.saturating_add(*len));
    let varints = raw(source, ranges, DType::U8, &[size.min(source.len())])?;
    let (mut rest, expected) = (varints.bytes(), shape::element_count(shape)?);
    let found = match dtype {
        DType::F32 | DType::F64 => 0,
        // Only the last byte of a varint lacks the top bit.
        _ => rest.iter().filter(|&&byte| byte < 0x80).count(),
    };
    ensure!(expected == found, "{dtype}{shape:?} needs {expected} elements of data, found {found}");
    let stored = if dtype.is_float() { DType::U16 } else { dtype };
    Tensor::build(dtype, shape, |bytes| {
        (0..found).try_for_each(|at| {
            let number =
                decode_varint(&mut rest).map_err(|cause| invalid!("element {at}: {cause}"))?;
            // Writing wraps, which also serves the unsigned types.
            stored.write(bytes, at, Scalar::from(number.cast_signed()));
            Ok(())
        })
    })
}

fn external(
    model: &Source,
    fields: &TensorFields,
    dtype: DType,
    shape: &[usize],
) -> Result<Tensor> {
    let number = |key: &str, default: usize| {
        let Some(value) = entry(fields, key) else { return Ok(default) };
        value.parse().map_err(|_| invalid!("the {key} of external data is {value:?}, not a size"))
    };
    let location = entry(fields, "location");
    let location = location.ok_or_else(|| invalid!("external data has no location"))?;
    let Source::File { path: model, .. } = model else {
        return Err(invalid!(
            "the external data {location:?} needs the model to be loaded by its path"
        ));
    };
    // Some writers put 0 for a length that they leave to the shape.
    let implied = shape::element_count(shape)? * dtype.size();
    let len = Some(number("length", 0)?).filter(|&len| len > 0).unwrap_or(implied);
    let (range, shown) = ((number("offset", 0)?, len), model.with_file_name(location));
    let tensor = locate(model, location.as_ref()).and_then(|path| {
        claims::read(&shown, "the weights")?;
        let file = Source::open(&path)?;
        match file.lookalike() {
            Some(what) if what.contains("LFS") => Err(invalid!("it is {what}")),
            _ => raw(&file, &[range], dtype, shape),
        }
    });
    tensor.map_err(|error| error.within(format_args!("external data {}", shown.display())))
}
