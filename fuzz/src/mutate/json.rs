//! Mutates JSON value by value.

use std::cell::RefCell;

use fastrand::Rng;
use serde_json::Value;

use super::integer;

thread_local! {
    /// Some of the members seen so far, which other objects then get.
    static SEEN: RefCell<Vec<(String, Value)>> = RefCell::default();
}

/// JSON in which one value is changed, added or removed.
pub fn json(input: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let mut value = serde_json::from_slice(input).ok()?;
    mutate(&mut value, random)?;
    serde_json::to_vec(&value).ok()
}

fn mutate(value: &mut Value, random: &mut Rng) -> Option<()> {
    match (&mut *value, random.u8(..16)) {
        (_, 0) => *value = seen(random)?.1,
        (Value::Object(members), 1..4) => members.extend(seen(random)),
        (Value::Object(members), choice) => {
            let key = random.choice(members.keys())?.clone();
            remember((key.clone(), members[&key].clone()), random);
            match choice {
                4 => drop(members.remove(&key)),
                _ => mutate(&mut members[&key], random)?,
            }
        }
        (Value::Array(items), choice) => {
            let at = random.choice(0..items.len())?;
            match choice {
                1 => drop(items.remove(at)),
                2 => items.push(items[at].clone()),
                _ => mutate(&mut items[at], random)?,
            }
        }
        (Value::Bool(flag), _) => *flag = !*flag,
        (Value::String(text), _) => *text = mutate_text(text, random),
        (number, _) => *number = integer(number.as_i64().unwrap_or(0), random).into(),
    }
    Some(())
}

fn mutate_text(text: &str, random: &mut Rng) -> String {
    if let Ok(number) = text.parse() {
        return integer(number, random).to_string();
    }
    let mut bytes = text.as_bytes().to_vec();
    let room = bytes.len() + 16;
    bytes.resize(room, 0);
    let len = libfuzzer_sys::fuzzer_mutate(&mut bytes, text.len(), room);
    String::from_utf8_lossy(&bytes[..len]).into()
}

fn remember(member: (String, Value), random: &mut Rng) {
    const KEPT: usize = 500;
    SEEN.with_borrow_mut(|seen| {
        if seen.len() == KEPT {
            seen.swap_remove(random.usize(..KEPT));
        }
        seen.push(member);
    });
}

fn seen(random: &mut Rng) -> Option<(String, Value)> {
    SEEN.with_borrow(|seen| random.choice(seen).cloned())
}
