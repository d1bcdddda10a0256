//! A part of a graph that one backend plans as a whole, for the shapes that each run brings.

use std::sync::{Arc, Weak};

use super::cache::{Cache, Entry, Key, Operand};
use super::specialise::specialise;
use crate::backend::{Backend, Options};
use crate::error::{Result, error};
use crate::graph::Graph;
use crate::plan::Plan;
use crate::sys::Mutex;
use crate::tensor::DType;

/// Enough for the sizes that a server commonly sees. Plans share their weights, so each is small.
const CACHED_PLANS: usize = 64;

/// What only compiling and planning need, until it is trimmed away.
#[derive(Debug)]
pub struct Trimmable<T>(Mutex<Option<T>>);

impl<T: Clone> Trimmable<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(Some(value)))
    }

    pub fn get(&self) -> Result<T> {
        let problem = "the executable was trimmed, and only runs the shapes that it had run";
        self.0.lock().clone().ok_or_else(|| error!(Failure, "{problem}"))
    }

    pub fn trim(&self) {
        let _value = self.0.lock().take();
    }
}

#[derive(Debug)]
pub struct Segment {
    pub graph: Trimmable<Arc<Graph>>,
    pub backend: Arc<dyn Backend>,
    pub plans: Cache<Plan>,
}

impl Segment {
    /// `by_value` says for each input whether planning needs its elements.
    pub fn new(graph: Arc<Graph>, backend: Arc<dyn Backend>, by_value: Vec<bool>) -> Self {
        Self { graph: Trimmable::new(graph), backend, plans: Cache::new(by_value, CACHED_PLANS) }
    }

    /// Its plan for these operands, which may be the `last` one.
    pub fn plan<'a>(
        &self,
        last: &mut Weak<Entry<Plan>>,
        operands: impl Iterator<Item = Operand<'a>> + Clone,
        options: &Options,
    ) -> Result<Arc<Entry<Plan>>> {
        self.plans.get(last, operands, |key: &Key| {
            let known = key.iter().map(|(shape, elements)| (Some(shape), elements.clone()));
            let (graph, open) = specialise(&*self.graph.get()?, known)?;
            self.backend.plan(&graph, &open, options).inspect(|plan| log::debug!("{plan}"))
        })
    }

    /// Makes its plan, if every run would make the same.
    pub fn plan_ahead(&self, options: &Options) -> Result<()> {
        let graph = self.graph.get()?;
        let fixed: Option<Vec<_>> =
            graph.inputs().iter().map(|x| graph[x.value].known_shape()).collect();
        let Some(fixed) = fixed.filter(|_| self.plans.is_keyed_by_shapes()) else { return Ok(()) };
        let none = Operand { dtype: DType::U8, shape: &[], elements: Err(&[]) };
        let operands = fixed.iter().map(|shape| Operand { shape, ..none });
        self.plan(&mut Weak::new(), operands, options).map(drop)
    }
}
