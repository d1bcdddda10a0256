//! Inputs that have a default. The model has constants in their place, so a run that replaces some
//! takes another program, in which those are arguments.

use std::iter::zip;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::id::Id;
use super::signature::{Port, Room, Signature};
use crate::engine::{Memo, Program};
use crate::error::{Result, invalid};
use crate::sys::OnceCell;

/// Few, since each has weights of its own.
const CACHED_VARIANTS: usize = 4;

/// A program, and its ports.
pub type Variant = (Arc<Signature>, Arc<Program>);

/// Compiles the variant in which the defaults with these indices are arguments.
pub type Compile = Box<dyn Fn(&[usize]) -> Result<Variant> + Send + Sync>;

/// The variants of one model.
pub(super) struct Defaults {
    /// The index of each default.
    pub places: FxHashMap<Id<'static>, usize>,
    compile: Compile,
    variants: Memo<usize, OnceCell<Variant>, CACHED_VARIANTS>,
}

impl Defaults {
    pub fn new(own: &Signature, compile: Compile) -> Self {
        let places = own.defaults.iter().enumerate().map(|(at, port)| (port.id.clone(), at));
        Self { places: places.collect(), compile, variants: Memo::default() }
    }

    /// The variant for some defaults, in ascending order. Its ports have the keys of the model's `own`.
    pub fn variant(&self, own: &Signature, replaced: &[usize]) -> Result<Variant> {
        let make = || {
            let (ports, program) = (self.compile)(replaced)?;
            Ok((with_keys(&ports, own)?.into(), program))
        };
        self.variants.cell(replaced).get_or_try_init(make).cloned()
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
