//! Triton's element types, and its form of strings.

use std::ffi::c_int;

use odla_rs::ElementType::{self, *};

use crate::error::{Result, invalid};

/// In the order of their codes, which start at 1. Each has its name in a configuration.
const TYPES: [(ElementType, &str); 14] = [
    (Bool, "TYPE_BOOL"),
    (U8, "TYPE_UINT8"),
    (U16, "TYPE_UINT16"),
    (U32, "TYPE_UINT32"),
    (U64, "TYPE_UINT64"),
    (I8, "TYPE_INT8"),
    (I16, "TYPE_INT16"),
    (I32, "TYPE_INT32"),
    (I64, "TYPE_INT64"),
    (F16, "TYPE_FP16"),
    (F32, "TYPE_FP32"),
    (F64, "TYPE_FP64"),
    (Str, "TYPE_STRING"),
    (BF16, "TYPE_BF16"),
];

pub fn of_code(code: c_int) -> Result<ElementType> {
    let found = (code as usize).checked_sub(1).and_then(|place| TYPES.get(place));
    found.map(|own| own.0).ok_or_else(|| invalid!("the data type {code} is not known"))
}

/// The code and the name of a type.
pub fn describe(element_type: ElementType) -> Result<(c_int, &'static str)> {
    let found = (1..).zip(TYPES).find(|(_, own)| own.0 == element_type);
    found.map(|(code, own)| (code, own.1)).ok_or_else(|| invalid!("Triton has no {element_type}"))
}

/// Each string follows its length, which has four bytes.
pub fn decode_strings(mut bytes: &[u8]) -> Result<Vec<&str>> {
    let mut strings = Vec::new();
    while !bytes.is_empty() {
        let index = strings.len();
        let split = bytes
            .split_first_chunk()
            .and_then(|(len, rest)| rest.split_at_checked(u32::from_le_bytes(*len) as usize));
        let (text, rest) = split.ok_or_else(|| invalid!("string {index} is cut short"))?;
        strings.push(
            str::from_utf8(text)
                .map_err(|cause| invalid!("string {index} is not UTF-8: {cause}"))?,
        );
        bytes = rest;
    }
    Ok(strings)
}

pub fn encode_strings<'a>(strings: impl Iterator<Item = &'a str>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for text in strings {
        let len = u32::try_from(text.len()).map_err(|_| invalid!("a string has over 4 GB"))?;
        bytes.extend(len.to_le_bytes().into_iter().chain(text.bytes()));
    }
    Ok(bytes)
}
