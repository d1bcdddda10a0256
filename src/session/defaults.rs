//! Inputs that have a default. The model has constants in their place, so a run that replaces some
//! takes another program, in which those are arguments.

use std::iter::zip;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::id::Id;
use super::signature::{Port, Room, Signature};
use crate::engine::Program;
use crate::error::{Result, invalid};
use crate::sys::{Mutex, OnceCell};

/// Few, since each has weights of its own.
const CACHED_VARIANTS: usize = 4;

/// A program, and its ports.
pub type Variant = (Arc<Signature>, Arc<Program>);

/// Compiles the variant in which the defaults with these indices are arguments.
pub type Compile = Box<dyn Fn(&[usize]) -> Result<Variant> + Send + Sync>;

/// Some defaults, and their variant once a run has made it.
type Entry = (Vec<usize>, Arc<OnceCell<Variant>>);

/// The variants of one model.
pub(super) struct Defaults {
    /// The index of each default.
    pub places: FxHashMap<Id<'static>, usize>,
    compile: Compile,
    /// The latest first.
    variants: Mutex<Vec<Entry>>,
}

impl Defaults {
    pub fn new(own: &Signature, compile: Compile) -> Self {
        let places = own.defaults.iter().enumerate().map(|(at, port)| (port.id.clone(), at));
        Self { places: places.collect(), compile, variants: Mutex::default() }
    }

    /// The variant for some defaults, in ascending order. Its ports have the keys of the model's `own`.
    pub fn variant(&self, own: &Signature, replaced: &[usize]) -> Result<Variant> {
        let mut all = self.variants.lock();
        let known = all.iter().position(|(known, _)| known == replaced);
        let entry = known.map_or_else(|| (replaced.into(), Arc::default()), |at| all.remove(at));
        let cell = all.insert_mut(0, entry).1.clone();
        let _oldest = (all.len() > CACHED_VARIANTS).then(|| all.pop());
        drop(all);
        let make = || {
            let (ports, program) = (self.compile)(replaced)?;
            Ok((with_keys(&ports, own)?.into(), program))
        };
        cell.get_or_try_init(make).cloned()
    }
}

fn with_keys(variant: &Signature, own: &Signature) -> Result<Signature> {
    let inputs: FxHashMap<_, _> = own.inputs().map(|port| (&port.id, port)).collect();
    let argument = |Port { id, .. }: &Port| {
        let missing = || invalid!("with that default replaced, the model needs the input {id} too");
        inputs.get(id).map(|&port| port.clone()).ok_or_else(missing)
    };
    // A default may decide a shape, but callers size their buffers by the model's own types.
    let output = |(found, port): (&Port, &Port)| {
        let fixed = port.ty.element_count().known().map(Room::AtMost);
        let room = fixed.filter(|_| found.ty != port.ty).unwrap_or(found.room);
        Port { room, ty: found.ty.clone(), ..port.clone() }
    };
    Ok(Signature {
        arguments: variant.arguments.iter().map(argument).collect::<Result<_>>()?,
        outputs: zip(&variant.outputs, &own.outputs).map(output).collect(),
        metadata: own.metadata.clone(),
        ..Signature::default()
    })
}
