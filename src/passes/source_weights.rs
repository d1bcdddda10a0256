//! Lets a graph outlive its compiling, without holding the weights that are packed a second time.

use std::sync::Arc;
use std::{fmt, mem};

use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::graph::{Contents, Fact, Graph, Packed};
use crate::sys::Mutex;
use crate::tensor::{StorageId, Tensor};

/// Weights of a source graph: as they were given, or else as they have been packed.
#[derive(Debug)]
struct Slot(Mutex<Fact>);

impl Packed for Slot {
    fn unpack(&self) -> Result<Tensor> {
        let fact = self.0.lock().clone();
        Ok(fact.to_tensor()?.expect("a slot holds a constant"))
    }
}

/// The large constants of a graph that is kept, by the elements that they have while it is compiled.
#[derive(Default)]
pub struct SourceWeights(FxHashMap<StorageId, Arc<Slot>>);

impl SourceWeights {
    /// Gives a copy of `kept` to compile. Its own weights then follow what becomes of the copy's.
    pub fn lend(&mut self, kept: &mut Graph) -> Result<Graph> {
        let mut copy = kept.clone();
        for (own, lent) in kept.subgraphs_mut().zip(copy.subgraphs_mut()) {
            *lent = self.lend(own)?;
        }
        for value in kept.values() {
            // Shape rules read the elements of small constants.
            if let Some(tensor) = kept[value].to_tensor()?.filter(|own| own.len() > Fact::FEW) {
                let slot = Arc::new(Slot(Mutex::new(tensor.clone().into())));
                self.0.insert(tensor.storage_id(), slot.clone());
                kept.set_packed(value, slot);
                copy.set_constant(value, tensor);
            }
        }
        Ok(copy)
    }

    /// Lets go of `plain`, which `packed` can give back.
    pub fn note_packed(&self, plain: &Tensor, packed: &Arc<dyn Packed>) {
        let Some(mut fact) = self.0.get(&plain.storage_id()).map(|slot| slot.0.lock()) else {
            return;
        };
        if fact.admits(plain.shape()) {
            let _plain = mem::replace(&mut fact.contents, Contents::Packed(packed.clone()));
        }
    }
}

impl fmt::Debug for SourceWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SourceWeights")
    }
}
