//! Draws parameters from the input, by their types. Small bytes give what a correct caller would
//! pass, and the largest give edge cases.

use std::array;
use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr::{self, null_mut};

use odla_rs::ffi::*;

use super::Session;
use crate::mutate::{EDGES, FLOAT_EDGES};
use crate::run::ok;

/// The elements of an array that is drawn: more than any rank, and as many as a list has.
const ARRAY_LEN: usize = ODLA_MAX_OUTPUTS;

/// A parameter.
pub trait Draw {
    fn draw(session: &mut Session) -> Self;
}

/// The result of a call.
pub trait Keep {
    fn keep(self, session: &mut Session);
}

/// The handles of one kind that calls have given. They stay after they are destroyed.
pub struct Handles<H>(Vec<H>);

impl<H> Default for Handles<H> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Handles<*mut T> {
    pub fn all(&self) -> impl DoubleEndedIterator<Item = *mut T> {
        self.0.iter().copied().filter(|handle| !handle.is_null())
    }

    /// Where the next call can put a new one.
    pub fn place(&mut self) -> *mut *mut T {
        self.0.push_mut(null_mut())
    }

    /// A recent one, or else NULL or nonsense.
    fn pick(&self, choice: u8) -> *mut T {
        match choice {
            0..192 => self.all().rev().nth(usize::from(choice) % self.all().count().max(1)),
            192..250 => None,
            _ => Some(ptr::without_provenance_mut(usize::from(choice) << (choice % 2 * 32))),
        }
        .unwrap_or(null_mut())
    }
}

/// Implements [`Draw`] for each type, from an expression in the session.
macro_rules! draw {
    ($session:ident; $($($ty:ty),+ => $drawn:expr;)+) => {
        $($(impl Draw for $ty {
            fn draw($session: &mut Session) -> Self {
                $drawn
            }
        })+)+
    };
}

draw! { session;
    i64 => match session.byte() {
        byte @ 0..208 => (byte % 8).into(),
        byte @ 208..224 => -i64::from(byte % 4) - 1,
        byte @ 224..240 => (byte - 216).into(),
        byte => EDGES[usize::from(byte) % EDGES.len()],
    };
    i32, u32 => i64::draw(session) as Self;
    // Every size among the parameters counts the elements of an array.
    usize => usize::from(session.byte()) % 6;
    f32 => match session.byte() {
        byte @ 0..224 => f32::from(byte % 16) / 4.0,
        byte => FLOAT_EDGES[usize::from(byte) % FLOAT_EDGES.len()],
    };

    odla_value => { let choice = session.byte(); session.values.pick(choice) };
    odla_computation => { let choice = session.byte(); session.computations.pick(choice) };
    odla_executable => { let choice = session.byte(); session.executables.pick(choice) };
    odla_context => { let choice = session.byte(); session.contexts.pick(choice) };
    // What can be run.
    *mut c_void => odla_computation::draw(session).cast();
    odla_device => null_device(session);

    *mut odla_value => session.values.place();
    *mut odla_computation => session.computations.place();
    *mut odla_executable => session.executables.place();
    *mut odla_context => session.contexts.place();
    *mut u32, *mut odla_value_shape, *mut odla_value_type => array(session, |_| 0).cast();
    *const u32, *const i32 => array(session, u32::draw).cast();
    *const MaybeUninit<odla_loop_output_mode> => array(session, u32::draw).cast();

    odla_value_id => match session.byte() % 8 {
        0 => null_mut(),
        number @ 1..4 => ptr::without_provenance_mut(number.into()),
        other => [c"x", c"y", c"", c"a/b:0"][usize::from(other % 4)].as_ptr().cast_mut().cast(),
    };
    *const c_char => equation(session);

    odla_value_shape => shape(session, 0);
    odla_value_type => Self { element_type: Draw::draw(session), shape: shape(session, 1) };
    odla_values => { let (size, values) = list(session); Self { size, values } };
    odla_value_ids => { let (size, value_ids) = list(session); Self { size, value_ids } };
}

/// An enum, which may be out of range.
impl<E> Draw for MaybeUninit<E> {
    fn draw(session: &mut Session) -> Self {
        const { assert!(size_of::<E>() == size_of::<u32>()) };
        let is_element_type = std::any::type_name::<E>().ends_with("odla_element_type");
        let number: u32 = match session.byte() {
            // float32, int64, int32, bool.
            byte @ 0..128 if is_element_type => [18, 3, 2, 20][usize::from(byte % 4)],
            byte @ 0..128 => (byte % 6).into(),
            byte => (byte % 32).into(),
        };
        // SAFETY: the sizes are equal, and any bits will do.
        unsafe { std::mem::transmute_copy(&number) }
    }
}

fn null_device(session: &mut Session) -> odla_device {
    Handles::default().pick(session.byte())
}

/// A shape whose sizes are `least` or more, unless they are edge cases.
fn shape(session: &mut Session, least: i64) -> odla_value_shape {
    let size = match session.byte() {
        byte @ 0..240 => i32::from(byte % 6),
        byte => i32::from(byte - 240) - 2,
    };
    let mut entry = || match i64::draw(session) {
        small @ 0..7 => small + least,
        7 => 0,
        other => other,
    };
    let dims = array::from_fn(|axis| if (axis as i32) < size { entry() } else { 0 });
    odla_value_shape { size, dims }
}

fn list<T>(session: &mut Session) -> (usize, [*mut T; ODLA_MAX_OUTPUTS])
where
    *mut T: Draw,
{
    let size = match session.byte() {
        byte @ 0..252 => (usize::from(byte) + 1) % 5,
        byte => usize::from(byte - 252) + ODLA_MAX_OUTPUTS - 1,
    };
    (size, array::from_fn(|at| if at < size { Draw::draw(session) } else { null_mut() }))
}

/// An array that repeats a few elements, or NULL.
fn array(session: &mut Session, element: fn(&mut Session) -> u32) -> *mut u32 {
    let distinct = match session.byte() {
        250.. => return null_mut(),
        byte => 1 + byte % 5,
    };
    let elements: Vec<u32> = (0..distinct).map(|_| element(session)).collect();
    session.arrays.push_mut(elements.into_iter().cycle().take(ARRAY_LEN).collect()).as_mut_ptr()
}

/// The only text among the parameters is the equation of `odla_Einsum`.
fn equation(session: &mut Session) -> *const c_char {
    const PIECES: [&CStr; 10] = [c"i", c"j", c"k", c"l", c",", c"->", c"...", c" ", c"Z", c"."];
    let mut words = vec![0_u32; ARRAY_LEN];
    let len = session.byte() % 16;
    let text = (0..len).flat_map(|_| PIECES[usize::from(session.byte() % 10)].to_bytes());
    for (place, byte) in bytemuck::cast_slice_mut(&mut words).iter_mut().zip(text) {
        *place = *byte;
    }
    session.arrays.push_mut(words).as_ptr().cast()
}

impl Keep for odla_status {
    fn keep(self, _: &mut Session) {
        ok(self);
    }
}

impl Keep for odla_value {
    fn keep(self, session: &mut Session) {
        session.values.0.push(self);
    }
}

impl Keep for odla_values {
    fn keep(self, session: &mut Session) {
        session.values.0.extend(&self.values[..self.size]);
    }
}
