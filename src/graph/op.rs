//! What every primitive provides, and the list of them.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::primitive::*;
use super::{Fact, Graph, ValueType};
use crate::error::{Error, Result, ensure, error, invalid};
use crate::tensor::{Shape, Tensor, shape};

/// What the shapes of a primitive's results depend on, besides the shapes of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sizing {
    /// Nothing.
    Shapes,
    /// The elements of these operands, which are few.
    Operands(&'static [usize]),
    /// The data: the shapes are only known once the node has run.
    Data,
}

/// An operation with a shape rule and a slow, obvious way to compute it.
pub trait Primitive: Any + fmt::Debug + Send + Sync {
    /// Checks the operands and gives the type of each result.
    ///
    /// A size that is not known passes every check that it could pass. The rule runs again on
    /// concrete sizes before anything is computed, so [`Primitive::eval`] can rely on its checks.
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>>;

    /// Computes the results, whose types [`Primitive::infer`] gave for these very operands.
    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>>;

    /// What the shapes of the results depend on.
    fn sizing(&self) -> Sizing {
        Sizing::Shapes
    }

    /// Whether equal operands give equal results, so that the node may be folded or shared.
    fn is_pure(&self) -> bool {
        true
    }
}

/// The operands of a primitive that takes `N` of them.
pub fn operands<T: Copy, const N: usize>(inputs: &[T]) -> Result<[T; N]> {
    inputs.try_into().map_err(|_| invalid!("expected {N} operands, found {}", inputs.len()))
}

macro_rules! primitives {
    ($($name:ident),+ $(,)?) => {
        /// A primitive with its attributes. It dereferences to its [`Primitive`].
        #[derive(Clone)]
        pub enum Op {
            $(#[doc = concat!("See [`", stringify!($name), "`].")] $name($name),)+
            /// A primitive that no pass or kernel knows, which is therefore not listed here.
            Other(Arc<dyn Primitive>),
        }

        $(impl From<$name> for Op {
            fn from(primitive: $name) -> Self {
                Self::$name(primitive)
            }
        })+

        impl std::ops::Deref for Op {
            type Target = dyn Primitive;

            fn deref(&self) -> &Self::Target {
                match self {
                    $(Self::$name(primitive) => primitive,)+
                    Self::Other(primitive) => &**primitive,
                }
            }
        }

        impl PartialEq for Op {
            fn eq(&self, other: &Self) -> bool {
                match (self, other) {
                    $((Self::$name(a), Self::$name(b)) => a == b,)+
                    _ => false,
                }
            }
        }
    };
}

primitives! {
    Unary, Binary, Select, Cast,
    Reshape, Transpose, Broadcast, Slice, Concat, Pad, Sizes, Range,
    Gather, GatherElements, GatherNd, ScatterElements, ScatterNd, NonZero,
    Reduce, ArgReduce, Cumulative, TopK,
    MatMul, IntegerMatMul, Conv, ConvTranspose, Pool,
    Softmax, Normalize, Attention, Recurrent,
    If, Loop, Deferred,
}

/// The most dimensions of a value. ODLA shows 10, but expansions need more on the way.
const MAX_RANK: usize = 32;

/// Refuses a type that no tensor can have.
pub(super) fn check_type(ty: &ValueType) -> Result<()> {
    ensure!(ty.rank() <= MAX_RANK, "a rank of {} is above the limit of {MAX_RANK}", ty.rank());
    let negative = ty.dims.iter().any(|dim| dim.as_int().is_some_and(|size| size < 0));
    ensure!(!negative, "a size cannot be negative, found {ty}");
    let known: Shape = ty.dims.iter().filter_map(|dim| dim.known()).collect();
    shape::element_count(&known).map(drop)
}

impl Op {
    /// Wraps a primitive that is not listed in [`Op`].
    pub fn other(primitive: impl Primitive + 'static) -> Self {
        Self::Other(Arc::new(primitive))
    }

    /// Whether the node looks at the elements of its operands, and not just at their shapes.
    pub fn reads_elements(&self) -> bool {
        !matches!(self, Self::Sizes(_))
    }

    /// Whether the node runs a graph.
    pub fn is_control_flow(&self) -> bool {
        matches!(self, Self::If(_) | Self::Loop(_) | Self::Deferred(_))
    }

    /// The name of the primitive, without its attributes.
    pub fn name(&self) -> String {
        format!("{self:?}").split([' ', '(']).next().unwrap_or_default().into()
    }

    /// The branches or the body.
    pub fn subgraphs(&self) -> &[Arc<Graph>] {
        match self {
            Self::If(If { branches }) => branches,
            Self::Loop(Loop { body, .. }) => std::slice::from_ref(body),
            _ => &[],
        }
    }

    pub(super) fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        let graphs = match self {
            Self::If(If { branches }) => branches.as_mut_slice(),
            Self::Loop(Loop { body, .. }) => std::slice::from_mut(body),
            _ => &mut [],
        };
        graphs.iter_mut().map(Arc::make_mut)
    }

    /// The shape rule, with the checks that all primitives share. Errors list the operands.
    pub fn result_types(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        if !self.is_control_flow() && inputs.iter().any(|input| !input.ranked) {
            return Err(error!(Unresolved, "the rank of an operand is not known yet"));
        }
        let checked = |types: Vec<_>| types.iter().try_for_each(check_type).map(|()| types);
        self.infer(inputs).and_then(checked).map_err(|error| {
            let types: Vec<_> = inputs.iter().map(|input| input.ty.to_string()).collect();
            Error::new(error.kind(), format!("{error} (operands: {})", types.join(", ")))
        })
    }

    /// Checks the operands and computes the results, slowly.
    pub fn evaluate(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let facts: Vec<Fact> = inputs.iter().map(|&tensor| tensor.clone().into()).collect();
        let facts: SmallVec<[&Fact; 4]> = facts.iter().collect();
        self.eval(inputs, &self.result_types(&facts)?)
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}
