//! What is known about a value before a run: its type, and perhaps its elements.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::tensor::Parts;
use smallvec::SmallVec;

use super::Dim;
use crate::error::{Result, ensure, error, invalid};
use crate::tensor::{DType, Shape, Tensor};

/// The size of each dimension of a value.
pub type Dims = SmallVec<[Dim; 4]>;

/// An element type and a shape whose sizes may be symbols.
#[derive(Clone, PartialEq, Eq)]
pub struct ValueType {
    /// The type of the elements.
    pub dtype: DType,
    /// The size of each dimension. Empty if the rank is not known.
    pub dims: Dims,
    /// Whether the rank is known. Only control flow and deferred nodes take values without one.
    pub ranked: bool,
}

impl ValueType {
    /// A type of known rank.
    pub fn new(dtype: DType, dims: impl IntoIterator<Item: Into<Dim>>) -> Self {
        Self { dtype, dims: dims.into_iter().map(Into::into).collect(), ranked: true }
    }

    /// A type whose sizes are all known.
    pub fn fixed(dtype: DType, shape: &[usize]) -> Self {
        Self::new(dtype, shape.iter().copied())
    }

    /// A type of which only the element type is known.
    pub fn unranked(dtype: DType) -> Self {
        Self { dtype, dims: Dims::new(), ranked: false }
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// Whether its first size is left to each run, which makes that the batch size.
    pub fn is_batched(&self) -> bool {
        self.dims.first().is_some_and(|dim| dim.known().is_none())
    }

    /// Whether a tensor of this type could have no elements.
    pub fn may_be_empty(&self) -> bool {
        self.element_count().known().is_none_or(|count| count == 0)
    }

    /// The number of elements.
    pub fn element_count(&self) -> Dim {
        if self.ranked { self.dims.iter().copied().product() } else { Dim::UNKNOWN }
    }

    /// Whether it is known to have at most [`Fact::FEW`] elements.
    pub fn has_few_elements(&self) -> bool {
        let count = self.dims.iter().map(|dim| dim.factor()).fold(1, i64::saturating_mul);
        let is_known = count == 0 || self.dims.iter().all(|dim| dim.as_int().is_some());
        self.ranked && is_known && (0..=Fact::FEW as i64).contains(&count)
    }

    /// The shape, if all of it is known.
    pub fn known_shape(&self) -> Option<Shape> {
        self.dims.iter().map(|dim| dim.known()).collect::<Option<_>>().filter(|_| self.ranked)
    }

    /// The shape, or an `Unresolved` error if some of it is not known.
    pub fn shape(&self) -> Result<Shape> {
        self.known_shape().ok_or_else(|| error!(Unresolved, "the shape of {self} is not known yet"))
    }

    /// Whether a tensor of this shape is of this type.
    pub fn admits(&self, shape: &[usize]) -> bool {
        let fits = |(dim, &size): (&Dim, &usize)| dim.may_equal(size.into());
        !self.ranked || (self.rank() == shape.len() && self.dims.iter().zip(shape).all(fits))
    }

    /// Whether one tensor could be of both types.
    pub fn may_equal(&self, other: &Self) -> bool {
        self.dtype == other.dtype && (!other.ranked || self.may_have(&other.dims))
    }

    /// Whether a tensor of this type could have these sizes.
    pub fn may_have(&self, dims: &[Dim]) -> bool {
        let mut pairs = self.dims.iter().zip(dims);
        !self.ranked || (self.rank() == dims.len() && pairs.all(|(a, &b)| a.may_equal(b)))
    }

    /// The same shape with other elements.
    #[must_use]
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self { dtype, ..self.clone() }
    }

    /// The same type with another size along `axis`.
    #[must_use]
    pub fn with_dim(&self, axis: usize, dim: Dim) -> Self {
        let mut changed = self.clone();
        changed.dims[axis] = dim;
        changed
    }

    /// The same type without its symbols, which mean nothing outside their own graph.
    #[must_use]
    pub fn anonymous(&self) -> Self {
        let dims = self.dims.iter().map(|dim| dim.as_int().map_or(Dim::UNKNOWN, Dim::int));
        Self { dims: dims.collect(), ..*self }
    }

    /// The most exact type that admits the values of both.
    pub fn join(&self, other: &Self) -> Result<Self> {
        ensure!(self.dtype == other.dtype, "expected one element type, found {self} and {other}");
        if !self.ranked || !other.ranked || self.rank() != other.rank() {
            return Ok(Self::unranked(self.dtype));
        }
        let common = |(&a, &b): (&Dim, &Dim)| if a == b { a } else { Dim::UNKNOWN };
        Ok(Self::new(self.dtype, self.dims.iter().zip(&other.dims).map(common)))
    }

    /// Refuses a type that no tensor can have.
    pub fn check(&self) -> Result<()> {
        super::op::check_type(self)
    }

    /// Refuses an element type that `accepts` does not. `wanted` says what it does accept.
    pub fn expect(&self, accepts: impl Fn(DType) -> bool, wanted: &str) -> Result<()> {
        if accepts(self.dtype) {
            return Ok(());
        }
        Err(error!(UnsupportedType, "expected {wanted}, found {}", self.dtype))
    }

    /// Refuses all but floating-point elements.
    pub fn expect_float(&self) -> Result<()> {
        self.expect(DType::is_float, "floating-point elements")
    }

    /// Refuses all but integer elements.
    pub fn expect_integer(&self) -> Result<()> {
        self.expect(DType::is_integer, "integer elements")
    }

    /// Refuses bools and strings.
    pub fn expect_number(&self) -> Result<()> {
        self.expect(DType::is_number, "numbers")
    }

    /// Refuses elements of another type than `other` has.
    pub fn expect_like(&self, other: &Self) -> Result<()> {
        let (a, b) = (other.dtype, self.dtype);
        ensure!(a == b, "the operands must have one element type, found {a} and {b}");
        Ok(())
    }

    /// Refuses an axis that this type does not have.
    pub fn expect_axis(&self, axis: usize) -> Result<()> {
        ensure!(axis < self.rank(), "axis {axis} is out of range for {self}");
        Ok(())
    }

    /// Refuses another rank. `what` names the operand.
    pub fn expect_rank(&self, rank: usize, what: &str) -> Result<()> {
        ensure!(self.rank() == rank, "{what} must have rank {rank}, found {self}");
        Ok(())
    }

    /// Refuses another shape. `what` names the operand.
    pub fn expect_dims(&self, dims: &[Dim], what: &str) -> Result<()> {
        ensure!(self.may_have(dims), "{what} must have the shape {dims:?}, found {self}");
        Ok(())
    }

    /// Refuses more or fewer elements than one. `what` names the operand.
    pub fn expect_single(&self, what: &str) -> Result<()> {
        let single = self.element_count().may_equal(Dim::ONE);
        ensure!(single, "{what} must have one element, found {self}");
        Ok(())
    }
}

/// The shape that `a` and `b` broadcast to, by numpy's rules.
pub fn broadcast(a: &[Dim], b: &[Dim]) -> Result<Dims> {
    let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut dims = Dims::from(long);
    for (dim, &other) in dims.iter_mut().rev().zip(short.iter().rev()) {
        let both = dim.broadcast(other);
        *dim = both.ok_or_else(|| invalid!("the shapes {a:?} and {b:?} do not broadcast"))?;
    }
    Ok(dims)
}

impl From<&Tensor> for ValueType {
    fn from(tensor: &Tensor) -> Self {
        Self::fixed(tensor.dtype(), tensor.shape())
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ranked {
            true => write!(f, "{}{:?}", self.dtype, self.dims),
            false => write!(f, "{}[...]", self.dtype),
        }
    }
}

impl fmt::Debug for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A constant in the form that one kernel wants, held in place of the tensor it came from.
pub trait Packed: Any + fmt::Debug + Send + Sync {
    /// The tensor that was packed.
    fn unpack(&self) -> Result<Tensor>;

    /// What a file must hold for it to be used in place. Without that, loading packs it again.
    fn parts(&self) -> Option<Parts<&[u8]>> {
        None
    }
}

/// What is known about the elements of a value.
#[derive(Clone, Debug, Default)]
pub enum Contents {
    /// Nothing.
    #[default]
    Unknown,
    /// Everything.
    Constant(Tensor),
    /// Everything, but only a kernel can read it quickly.
    Packed(Arc<dyn Packed>),
    /// A few integers computed from shapes, any of which may be [`Dim::UNKNOWN`].
    Symbolic(Vec<Dim>),
}

/// All that is known about a value. It dereferences to its type.
#[derive(Clone, Debug)]
pub struct Fact {
    /// The type.
    pub ty: ValueType,
    /// The elements.
    pub contents: Contents,
}

impl Fact {
    /// The most elements that are followed symbolically, or folded as soon as a node is added:
    /// well above any shape or list of paddings.
    pub const FEW: usize = 64;

    /// The tensor, if this is a constant that has not been packed.
    pub fn constant(&self) -> Option<&Tensor> {
        match &self.contents {
            Contents::Constant(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// Whether the elements are the same in every run.
    pub fn is_constant(&self) -> bool {
        matches!(self.contents, Contents::Constant(_) | Contents::Packed(_))
    }

    /// The elements of a constant, unpacked if need be.
    pub fn to_tensor(&self) -> Result<Option<Tensor>> {
        match &self.contents {
            Contents::Packed(packed) => packed.unpack().map(Some),
            _ => Ok(self.constant().cloned()),
        }
    }

    /// As much as is known of each element, if there are known to be few, and none is a float.
    pub fn elements(&self) -> Option<Vec<Dim>> {
        let count = self.element_count().known().filter(|_| self.has_few_elements())?;
        let exact = |n: i128| n.try_into().map_or(Dim::UNKNOWN, Dim::int);
        (self.dtype.is_integer() || self.dtype == DType::Bool).then(|| match &self.contents {
            Contents::Constant(tensor) => tensor.scalars().map(|n| exact(n.int())).collect(),
            Contents::Symbolic(elements) => elements.clone(),
            _ => vec![Dim::UNKNOWN; count],
        })
    }

    /// The elements of an operand that lists sizes or positions. `what` names it in errors.
    pub fn integers(&self, what: &str) -> Result<Vec<Dim>> {
        self.expect_integer().map_err(|error| error.within(what))?;
        let Some(count) = self.element_count().known() else {
            return Err(error!(Unresolved, "the length of {what} is not known yet"));
        };
        self.elements().ok_or_else(|| invalid!("{what} has {count} elements, which is too many"))
    }

    /// The element of an operand that is one size or position. `what` names it in errors.
    pub fn integer(&self, what: &str) -> Result<Dim> {
        self.expect_integer().map_err(|error| error.within(what))?;
        self.expect_single(what)?;
        Ok(self.elements().map_or(Dim::UNKNOWN, |elements| elements[0]))
    }
}

impl std::ops::Deref for Fact {
    type Target = ValueType;

    fn deref(&self) -> &ValueType {
        &self.ty
    }
}

impl From<ValueType> for Fact {
    fn from(ty: ValueType) -> Self {
        Self { ty, contents: Contents::Unknown }
    }
}

impl From<Tensor> for Fact {
    fn from(tensor: Tensor) -> Self {
        Self { ty: (&tensor).into(), contents: Contents::Constant(tensor) }
    }
}
