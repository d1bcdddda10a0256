//! Mutates protocol buffers field by field, without their schema.

use std::cell::RefCell;

use fastrand::Rng;
use prost::encoding::{decode_varint, encode_varint};

use super::{FLOAT_EDGES, Seen, elements, integer, weighted};

#[derive(Clone)]
struct Field {
    /// The field's number and wire type.
    key: u64,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Integer(u64),
    Float(f32),
    Bytes(Vec<u8>),
    Message(Vec<Field>),
}

thread_local! {
    /// Some of the fields seen so far, by the keys that lead to their message. Through these, one
    /// model gets the operators, attributes and tensors of another.
    static SEEN: RefCell<Seen<Vec<u64>, Field>> = RefCell::default();
}

/// A message in which one field is changed, added or removed.
pub fn protobuf(input: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let mut fields = parse(input, 0)?;
    mutate(&mut fields, &mut Vec::new(), random)?;
    Some(encode(&fields))
}

fn parse(mut input: &[u8], depth: usize) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    while !input.is_empty() {
        let key = decode_varint(&mut input).ok().filter(|key| (8..256).contains(key))?;
        let content = match key % 8 {
            0 => Content::Integer(decode_varint(&mut input).ok()?),
            5 => Content::Float(f32::from_le_bytes(input.split_off(..4)?.try_into().ok()?)),
            2 => {
                let len = decode_varint(&mut input).ok()?;
                let bytes = input.split_off(..len as usize)?;
                let may_nest = depth < 32 && !bytes.iter().all(u8::is_ascii_graphic);
                let nested = may_nest.then(|| parse(bytes, depth + 1)).flatten();
                nested.map_or_else(|| Content::Bytes(bytes.to_vec()), Content::Message)
            }
            _ => return None,
        };
        fields.push(Field { key, content });
    }
    Some(fields)
}

fn encode(fields: &[Field]) -> Vec<u8> {
    let mut output = Vec::new();
    let framed = |bytes: &[u8], output: &mut Vec<u8>| {
        encode_varint(bytes.len() as u64, output);
        output.extend(bytes);
    };
    for Field { key, content } in fields {
        encode_varint(*key, &mut output);
        match content {
            Content::Integer(number) => encode_varint(*number, &mut output),
            Content::Float(number) => output.extend(number.to_le_bytes()),
            Content::Bytes(bytes) => framed(bytes, &mut output),
            Content::Message(fields) => framed(&encode(fields), &mut output),
        }
    }
    output
}

/// How often a field is picked. Most changes of a name only leave it undefined.
fn weight(field: &Field) -> usize {
    match &field.content {
        Content::Message(fields) => 1 + fields.iter().map(weight).sum::<usize>(),
        Content::Bytes(bytes) if bytes.iter().all(u8::is_ascii_graphic) => 2,
        _ => 6,
    }
}

fn mutate(fields: &mut Vec<Field>, path: &mut Vec<u64>, random: &mut Rng) -> Option<()> {
    let at = weighted(fields.iter().map(weight), random)?;
    let other =
        SEEN.with_borrow_mut(|seen| seen.exchange(path.clone(), fields[at].clone(), random));
    let Field { key, content } = &mut fields[at];
    match (content, random.u8(..10)) {
        (Content::Message(nested), 1..) if !nested.is_empty() => {
            path.push(*key);
            mutate(nested, path, random)?;
        }
        (Content::Integer(number), 3..) => *number = integer(*number as i64, random) as u64,
        (Content::Float(number), 3..) => *number = random.choice(FLOAT_EDGES)?,
        (Content::Bytes(bytes), 3..) if !bytes.iter().all(u8::is_ascii_graphic) => {
            *bytes = elements(bytes, random)?;
        }
        _ => match random.u8(..5) {
            0 => drop(fields.remove(at)),
            1 => fields.insert(at, fields[at].clone()),
            2 => fields.insert(at + 1, other),
            _ if other.key == fields[at].key => fields[at] = other,
            _ => fields.push(other),
        },
    }
    Some(())
}
