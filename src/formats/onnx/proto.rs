//! The messages of an ONNX file, with the fields that matter for running it.

use prost::bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

use crate::error::{Result, error};
use crate::tensor::{self, DType};

/// The domain of the functions that mark the variables and the gradients of a stored computation.
pub const TRAINING_DOMAIN: &str = "odla.training";

/// The tag of a model's description.
pub const DOC_STRING: u32 = 6;

#[derive(Message)]
#[prost(prost_path = "super::lenient")]
pub struct Model {
    #[prost(int64, tag = "1")]
    pub ir_version: i64,
    #[prost(string, tag = "2")]
    pub producer_name: String,
    #[prost(string, tag = "4")]
    pub domain: String,
    #[prost(int64, tag = "5")]
    pub model_version: i64,
    #[prost(string, tag = "6")]
    pub doc_string: String,
    #[prost(message, optional, tag = "7")]
    pub graph: Option<Graph>,
    #[prost(message, repeated, tag = "8")]
    pub opsets: Vec<Opset>,
    #[prost(message, repeated, tag = "14")]
    pub metadata: Vec<Entry>,
    #[prost(message, repeated, tag = "25")]
    pub functions: Vec<Function>,
}

#[derive(Message)]
#[prost(prost_path = "super::lenient")]
pub struct Opset {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(int64, tag = "2")]
    pub version: i64,
}

#[derive(Message)]
#[prost(prost_path = "super::lenient")]
pub struct Function {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "4")]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = "5")]
    pub outputs: Vec<String>,
    #[prost(message, repeated, tag = "7")]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = "9")]
    pub opsets: Vec<Opset>,
    #[prost(string, tag = "10")]
    pub domain: String,
    #[prost(message, repeated, tag = "11")]
    pub defaults: Vec<Attribute>,
    #[prost(string, tag = "13")]
    pub overload: String,
}

#[derive(Message)]
#[prost(prost_path = "super::lenient")]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<Tensor>,
    #[prost(string, tag = "10")]
    pub doc_string: String,
    #[prost(message, repeated, tag = "11")]
    pub inputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    pub outputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "15")]
    pub sparse_initializers: Vec<SparseTensor>,
}

#[derive(Message)]
#[prost(prost_path = "super::lenient")]
pub struct Node {
    #[prost(string, repeated, tag = "1")]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub outputs: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub op_type: String,
    #[prost(message, repeated, tag = "5")]
    pub attributes: Vec<Attribute>,
    #[prost(string, tag = "7")]
    pub domain: String,
    #[prost(string, tag = "8")]
    pub overload: String,
}

impl Node {
    /// What messages call the node: its name, or else that of its first output.
    pub fn label(&self) -> &str {
        let mut names = [&self.name].into_iter().chain(&self.outputs);
        names.find(|name| !name.is_empty()).unwrap_or(&self.op_type)
    }

    /// The graphs among the attributes.
    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.iter().filter_map(|attribute| attribute.graph.as_deref())
    }
}

#[derive(Message)]
#[prost(prost_path = "super::lenient")]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, optional, tag = "2")]
    pub float: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    pub int: Option<i64>,
    #[prost(bytes = "vec", optional, tag = "4")]
    pub string: Option<Vec<u8>>,
    #[prost(message, optional, boxed, tag = "5")]
    pub tensor: Option<Box<Tensor>>,
    #[prost(message, optional, boxed, tag = "6")]
    pub graph: Option<Box<Graph>>,
    #[prost(float, repeated, packed = "false", tag = "7")]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, packed = "false", tag = "8")]
    pub ints: Vec<i64>,
    #[prost(bytes = "vec", repeated, tag = "9")]
    pub strings: Vec<Vec<u8>>,
    /// One of [`kind`].
    #[prost(int32, tag = "20")]
    pub kind: i32,
    /// In a function, the attribute of the call that this one stands for.
    #[prost(string, tag = "21")]
    pub reference: String,
    #[prost(message, optional, boxed, tag = "22")]
    pub sparse_tensor: Option<Box<SparseTensor>>,
}

/// What an attribute holds.
pub mod kind {
    pub const FLOAT: i32 = 1;
    pub const INT: i32 = 2;
    pub const STRING: i32 = 3;
    pub const TENSOR: i32 = 4;
    pub const GRAPH: i32 = 5;
    pub const FLOATS: i32 = 6;
    pub const INTS: i32 = 7;
    pub const STRINGS: i32 = 8;
}

#[derive(Message)]
#[prost(prost_path = "super::lenient")]
pub struct ValueInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub ty: Option<Type>,
}

/// A type, which has no `tensor` if it is a sequence, a map or an optional.
#[derive(Message)]
pub struct Type {
    #[prost(message, optional, tag = "1")]
    pub tensor: Option<TensorType>,
}

#[derive(Message)]
pub struct TensorType {
    #[prost(int32, tag = "1")]
    pub element_type: i32,
    #[prost(message, optional, tag = "2")]
    pub shape: Option<Shape>,
}

#[derive(Message)]
pub struct Shape {
    #[prost(message, repeated, tag = "1")]
    pub dims: Vec<Dimension>,
}

#[derive(Message)]
#[prost(prost_path = "super::lenient")]
pub struct Dimension {
    #[prost(int64, optional, tag = "1")]
    pub size: Option<i64>,
    #[prost(string, tag = "2")]
    pub name: String,
}

#[derive(Message)]
#[prost(prost_path = "super::lenient")]
pub struct Entry {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Message)]
pub struct SparseTensor {
    #[prost(message, required, tag = "1")]
    pub values: Tensor,
    #[prost(message, required, tag = "2")]
    pub indices: Tensor,
    #[prost(int64, repeated, tag = "3")]
    pub dims: Vec<i64>,
}

/// The fields of a tensor that are decoded in the usual way.
#[derive(Message)]
#[prost(prost_path = "super::lenient")]
pub struct TensorFields {
    #[prost(int64, repeated, tag = "1")]
    pub dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub element_type: i32,
    #[prost(bytes = "vec", repeated, tag = "6")]
    pub strings: Vec<Vec<u8>>,
    /// Only for writing: decoding notes these in [`Tensor::integers`].
    #[prost(int64, repeated, tag = "7")]
    pub int64s: Vec<i64>,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(message, repeated, tag = "13")]
    pub external_data: Vec<Entry>,
    #[prost(bool, tag = "14")]
    pub is_external: bool,
}

/// Bytes that the decoder skipped.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// How far before the end of the input they start, which is all that a decoder can tell.
    pub from_end: usize,
    pub len: usize,
}

/// A tensor. Decoding only notes where its little-endian elements are, so that they can be read
/// straight into their final place.
#[derive(Debug, Default)]
pub struct Tensor {
    pub fields: TensorFields,
    pub spans: Vec<Span>,
    /// The elements that are listed as varints.
    pub integers: Vec<Span>,
    /// What encoding writes as the raw data.
    pub elements: Option<tensor::Tensor>,
}

impl Tensor {
    /// The message for a tensor of ours.
    pub fn holding(name: String, tensor: tensor::Tensor) -> Self {
        let fields = TensorFields {
            name,
            dims: tensor.shape().iter().map(|&size| size as i64).collect(),
            element_type: code(tensor.dtype()),
            strings: tensor.strings().iter().map(Vec::from).collect(),
            ..TensorFields::default()
        };
        let elements = (!tensor.bytes().is_empty()).then_some(tensor);
        Self { fields, elements, ..Self::default() }
    }
}

const FLOAT_DATA: u32 = 4;
const INT32_DATA: u32 = 5;
const INT64_DATA: u32 = 7;
const RAW_DATA: u32 = 9;
const DOUBLE_DATA: u32 = 10;
const UINT64_DATA: u32 = 11;

impl Message for Tensor {
    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        input: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let is_integer = matches!(tag, INT32_DATA | INT64_DATA | UINT64_DATA);
        let len = match (tag, wire_type) {
            (_, WireType::LengthDelimited) if is_integer => {
                encoding::decode_varint(input)? as usize
            }
            (_, WireType::Varint) if is_integer => {
                let from_end = input.remaining();
                encoding::decode_varint(input)?;
                self.integers.push(Span { from_end, len: from_end - input.remaining() });
                return Ok(());
            }
            (FLOAT_DATA, WireType::ThirtyTwoBit) => 4,
            (DOUBLE_DATA, WireType::SixtyFourBit) => 8,
            (FLOAT_DATA | RAW_DATA | DOUBLE_DATA, WireType::LengthDelimited) => {
                encoding::decode_varint(input)? as usize
            }
            _ => return self.fields.merge_field(tag, wire_type, input, context),
        };
        let from_end = input.remaining();
        let spans = if is_integer { &mut self.integers } else { &mut self.spans };
        spans.push(Span { from_end, len });
        // A span that runs past the end is refused when it is read.
        input.advance(len.min(from_end));
        Ok(())
    }

    fn encode_raw(&self, output: &mut impl BufMut) {
        self.fields.encode_raw(output);
        if let Some(bytes) = self.elements.as_ref().map(tensor::Tensor::bytes) {
            encoding::encode_key(RAW_DATA, WireType::LengthDelimited, output);
            encoding::encode_varint(bytes.len() as u64, output);
            output.put_slice(bytes);
        }
    }

    fn encoded_len(&self) -> usize {
        let framed =
            |len: usize| encoding::key_len(RAW_DATA) + prost::length_delimiter_len(len) + len;
        self.fields.encoded_len()
            + self.elements.as_ref().map_or(0, |raw| framed(raw.bytes().len()))
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

/// ONNX's element types in the order of their codes, and ours where we have one.
const ELEMENT_TYPES: [(&str, Option<DType>); 29] = [
    ("undefined", None),
    ("float", Some(DType::F32)),
    ("uint8", Some(DType::U8)),
    ("int8", Some(DType::I8)),
    ("uint16", Some(DType::U16)),
    ("int16", Some(DType::I16)),
    ("int32", Some(DType::I32)),
    ("int64", Some(DType::I64)),
    ("string", Some(DType::Str)),
    ("bool", Some(DType::Bool)),
    ("float16", Some(DType::F16)),
    ("double", Some(DType::F64)),
    ("uint32", Some(DType::U32)),
    ("uint64", Some(DType::U64)),
    ("complex64", None),
    ("complex128", None),
    ("bfloat16", Some(DType::BF16)),
    ("float8e4m3fn", None),
    ("float8e4m3fnuz", None),
    ("float8e5m2", None),
    ("float8e5m2fnuz", None),
    ("uint4", None),
    ("int4", None),
    ("float4e2m1", None),
    ("float8e8m0", None),
    ("uint2", None),
    ("int2", None),
    ("float6e2m3", None),
    ("float6e3m2", None),
];

/// The code of an element type.
pub fn code(dtype: DType) -> i32 {
    ELEMENT_TYPES.iter().position(|(_, ours)| *ours == Some(dtype)).unwrap_or(0) as i32
}

/// The element type with this code.
pub fn dtype(code: i64) -> Result<DType> {
    let (name, dtype) = ELEMENT_TYPES.get(code as usize).unwrap_or(&("unknown", None));
    dtype.ok_or_else(|| error!(UnsupportedType, "element type {code} ({name}) is not supported"))
}
