//! Mutates JSON value by value.

use std::cell::RefCell;

use fastrand::Rng;
use serde_json::Value;

use super::{FLOAT_EDGES, Seen, blindly, integer, weighted};

thread_local! {
    /// Members by the key of their object, and values by their own key. Through these, one input
    /// gets the settings and the operators of another.
    static MEMBERS: RefCell<Seen<String, (String, Value)>> = RefCell::default();
    static VALUES: RefCell<Seen<String, Value>> = RefCell::default();
}

/// JSON in which one value is changed, added or removed.
pub fn json(input: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let mut value = serde_json::from_slice(input).ok()?;
    mutate(&mut value, "", random)?;
    serde_json::to_vec(&value).ok()
}

fn weight(value: &Value) -> usize {
    match value {
        Value::Object(members) => 1 + members.values().map(weight).sum::<usize>(),
        Value::Array(items) => 1 + items.iter().map(weight).sum::<usize>(),
        Value::Number(_) => 3,
        _ => 1,
    }
}

/// Changes `value`, to which `key` leads.
fn mutate(value: &mut Value, key: &str, random: &mut Rng) -> Option<()> {
    let other = VALUES.with_borrow_mut(|seen| seen.exchange(key.into(), value.clone(), random));
    match (&mut *value, random.u8(..24)) {
        (_, 0 | 1) | (Value::Null | Value::String(_), 2..12) => *value = other,
        (Value::Object(members), choice) => {
            let at = weighted(members.values().map(weight), random)?;
            let (name, member) = members.iter().nth(at).map(|(k, v)| (k.clone(), v.clone()))?;
            let pair = (name.clone(), member);
            let other = MEMBERS.with_borrow_mut(|seen| seen.exchange(key.into(), pair, random));
            match choice {
                2 => members.extend([other]),
                3 => drop(members.remove(&name)),
                _ => mutate(&mut members[&name], &name, random)?,
            }
        }
        (Value::Array(items), choice) => match (weighted(items.iter().map(weight), random), choice)
        {
            (None, _) => items.push(integer(0, random).into()),
            (Some(at), 2) => drop(items.remove(at)),
            (Some(at), 3) => items.push(items[at].clone()),
            (Some(at), _) => mutate(&mut items[at], &format!("{key}[]"), random)?,
        },
        (Value::Bool(flag), _) => *flag = !*flag,
        (Value::String(text), _) => *text = mutate_text(text, random),
        (Value::Number(_), 2) => *value = Value::Null,
        (number, _) if number.is_f64() => *number = random.choice(FLOAT_EDGES)?.into(),
        (number, 3) => *number = integer(0, random).cast_unsigned().into(),
        (number, _) => *number = integer(number.as_i64().unwrap_or(0), random).into(),
    }
    Some(())
}

/// Text may itself be JSON, or a number.
fn mutate_text(text: &str, random: &mut Rng) -> String {
    let mutated = json(text.as_bytes(), random).unwrap_or_else(|| blindly(text.as_bytes()));
    String::from_utf8_lossy(&mutated).into()
}
