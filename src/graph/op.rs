//! What every primitive provides, and the list of them.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};
use smallvec::SmallVec;

use super::primitive::*;
use super::stored::{Store, Stored};
use super::{Fact, Graph, Opaque, ValueType};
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
    ($($name:ident $tag:literal),+ $(,)?) => {
        /// A primitive with its attributes. It dereferences to its [`Primitive`].
        #[derive(Clone)]
        pub enum Op {
            $(#[doc = concat!("See [`", stringify!($name), "`].")] $name($name),)+
            /// A primitive that no pass or backend knows, which is therefore not listed here.
            Other(Arc<dyn Opaque>),
        }

        $(impl From<$name> for Op {
            fn from(primitive: $name) -> Self {
                Self::$name(primitive)
            }
        })+

        $(impl Stored for $name {
            const TAG: &str = $tag;
        })+

        impl Op {
            /// The [tags](Stored::TAG) of the primitives that are listed.
            pub const TAGS: &[&str] = &[$($tag),+];

            /// The name of the primitive, without its attributes.
            #[allow(unreachable_patterns, reason = "some are named after their variants")]
            pub fn name(&self) -> &'static str {
                match self {
                    Self::Unary(unary) => unary.into(),
                    Self::Binary(binary) => binary.into(),
                    Self::Pad(pad) => pad.into(),
                    Self::Training(training) => training.into(),
                    $(Self::$name(_) => stringify!($name),)+
                    Self::Other(primitive) => primitive.name(),
                }
            }

            /// Its stored form.
            pub fn stored(&self) -> &dyn Store {
                match self {
                    $(Self::$name(primitive) => primitive,)+
                    Self::Other(primitive) => &**primitive,
                }
            }

            /// Reads the fields of the primitive with this tag, or has `other` read them.
            pub fn deserialize_as<'de, D: Deserializer<'de>>(
                tag: &str,
                fields: D,
                other: impl FnOnce(&str, D) -> Result<Self, D::Error>,
            ) -> Result<Self, D::Error> {
                match tag {
                    $($tag => $name::deserialize(fields).map(Self::$name),)+
                    _ => other(tag, fields),
                }
            }
        }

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
    Unary "unary", Binary "binary", Select "select", Cast "cast",
    Reshape "reshape", Transpose "transpose", Broadcast "broadcast", Slice "slice",
    Concat "concat", Pad "pad", Sizes "sizes", Range "range",
    Gather "gather", GatherElements "gather_elements", GatherNd "gather_nd",
    ScatterElements "scatter_elements", ScatterNd "scatter_nd", NonZero "non_zero",
    Reduce "reduce", ArgReduce "arg_reduce", Cumulative "cumulative", TopK "top_k",
    MatMul "matmul", IntegerMatMul "integer_matmul", Patches "patches",
    Conv "conv", ConvTranspose "conv_transpose", Pool "pool", AtMaxima "at_maxima",
    Softmax "softmax", Normalize "normalize", Attention "attention", Recurrent "recurrent",
    CachedAttention "cached_attention", Append "append",
    BlockMatMul "block_matmul", BlockGather "block_gather", ExpertMatMul "expert_matmul",
    Random "random", Training "training",
    If "if", Loop "loop", Deferred "deferred",
}

impl<T: Opaque> From<T> for Op {
    fn from(primitive: T) -> Self {
        Self::Other(Arc::new(primitive))
    }
}

/// The most dimensions of a value. ODLA shows 10, but expansions need more on the way.
const MAX_RANK: usize = 32;

/// Refuses a rank that no tensor can have.
pub fn check_rank(rank: usize) -> Result<()> {
    ensure!(rank <= MAX_RANK, "a rank of {rank} is above the limit of {MAX_RANK}");
    Ok(())
}

/// Refuses a type that no tensor can have.
pub(super) fn check_type(ty: &ValueType) -> Result<()> {
    check_rank(ty.rank())?;
    let negative = ty.dims.iter().any(|dim| dim.as_int().is_some_and(|size| size < 0));
    ensure!(!negative, "a size cannot be negative, found {ty}");
    let known: Shape = ty.dims.iter().filter_map(|dim| dim.known()).collect();
    shape::element_count(&known).map(drop)
}

impl Op {
    /// Whether the node looks at the elements of its operands, and not just at their shapes.
    pub fn reads_elements(&self) -> bool {
        !matches!(self, Self::Sizes(_))
    }

    /// Whether the node multiplies by weights, or is otherwise much of a network's work.
    pub fn is_layer(&self) -> bool {
        use Op::*;
        matches!(self, MatMul(_) | IntegerMatMul(_) | BlockMatMul(_) | ExpertMatMul(_))
            || matches!(self, Conv(_) | ConvTranspose(_) | Recurrent(_))
            || matches!(self, Attention(_) | CachedAttention(_))
    }

    /// Whether the node runs a graph.
    pub fn is_control_flow(&self) -> bool {
        matches!(self, Self::If(_) | Self::Loop(_) | Self::Deferred(_))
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
