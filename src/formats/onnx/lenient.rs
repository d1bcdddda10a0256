//! `prost`, but for its strings. ONNX is written with proto2, in which those need not be UTF-8.

pub use prost::{DecodeError, Message, alloc, bytes};

pub mod encoding {
    pub use prost::encoding::*;

    pub mod string {
        use std::fmt::Write;

        use prost::DecodeError;
        use prost::bytes::Buf;
        pub use prost::encoding::string::{
            encode, encode_repeated, encoded_len, encoded_len_repeated,
        };
        use prost::encoding::{DecodeContext, WireType, bytes};

        /// A stray byte becomes an escape such as `\xe9`, so that names which differ still do.
        pub fn merge(
            wire: WireType,
            text: &mut String,
            input: &mut impl Buf,
            context: DecodeContext,
        ) -> Result<(), DecodeError> {
            let mut raw = Vec::new();
            bytes::merge(wire, &mut raw, input, context)?;
            *text = String::from_utf8(raw).unwrap_or_else(|error| {
                error.as_bytes().utf8_chunks().fold(String::new(), |mut text, chunk| {
                    let _ = write!(text, "{}{}", chunk.valid(), chunk.invalid().escape_ascii());
                    text
                })
            });
            Ok(())
        }

        pub fn merge_repeated(
            wire: WireType,
            texts: &mut Vec<String>,
            input: &mut impl Buf,
            context: DecodeContext,
        ) -> Result<(), DecodeError> {
            merge(wire, texts.push_mut(String::new()), input, context)
        }
    }
}
