//! Makes small operands, and reads what is known about others.

use super::Builder;
use crate::error::{Result, ensure, error};
use crate::graph::primitive::{SizeProduct, Sizes};
use crate::graph::{Dim, Dims, Fact, Value, ValueType, Values};
use crate::tensor::shape::resolve_axis;
use crate::tensor::{DType, Scalar, Shape, Tensor, try_collect};

impl Builder {
    /// A constant of rank 0.
    pub fn scalar(&mut self, dtype: DType, value: impl Into<Scalar>) -> Result<Value> {
        Ok(self.constant(Tensor::from_scalars(dtype, &[], [value.into()])?))
    }

    /// A constant of rank 0 with the element type of `x`.
    pub fn scalar_like(&mut self, x: Value, value: impl Into<Scalar>) -> Result<Value> {
        self.scalar(self[x].dtype, value)
    }

    /// A constant whose element at each index is `element(index)`.
    pub fn tabulate<T: Into<Scalar>>(
        &mut self,
        dtype: DType,
        shape: &[usize],
        element: impl Fn(&[usize]) -> T,
    ) -> Result<Value> {
        Ok(self.constant(Tensor::from_fn(dtype, shape, |index| Ok(element(index).into()))?))
    }

    /// Zeros, or empty strings, of the given sizes.
    pub fn zeros(&mut self, dtype: DType, dims: &[Dim]) -> Result<Value> {
        let zero = self.constant(Tensor::zeros(dtype, &[])?);
        self.broadcast(zero, dims)
    }

    /// A constant int64 vector.
    pub fn ints(&mut self, values: &[i64]) -> Result<Value> {
        Ok(self.constant(Tensor::from_slice(&[values.len()], values)?))
    }

    /// An int64 vector of sizes, which may be symbols. Each is read where it first appears.
    pub fn sizes(&mut self, dims: &[Dim]) -> Result<Value> {
        if dims.contains(&Dim::UNKNOWN) {
            return Err(error!(Unresolved, "some of the sizes {dims:?} are not known yet"));
        }
        let mut operands = Values::new();
        let mut locate = |(value, axis): (Value, usize)| {
            let operand = operands.iter().position(|&operand| operand == value);
            let operand = operand.unwrap_or_else(|| {
                operands.push(value);
                operands.len() - 1
            });
            (operand, axis)
        };
        let product = |dim: &Dim| SizeProduct {
            factor: dim.factor(),
            sizes: dim.symbols().map(|symbol| locate(self.origin(symbol))).collect(),
        };
        let products = dims.iter().map(product).collect();
        self.apply(Sizes { products }, &operands)
    }

    /// An int64 of rank 0 that holds a size, which may be a symbol.
    pub fn size_value(&mut self, dim: Dim) -> Result<Value> {
        let sizes = self.sizes(&[dim])?;
        self.reshape(sizes, &[])
    }

    /// The size of `x` along an axis that may count from the end.
    pub fn dim(&self, x: Value, axis: i64) -> Result<Dim> {
        self.axis(x, axis).map(|axis| self[x].dims[axis])
    }

    /// The sizes of `x`, which may be symbols.
    pub fn dims(&self, x: Value) -> Result<Dims> {
        match self[x].ranked {
            true => Ok(self[x].dims.clone()),
            false => Err(error!(Unresolved, "the rank of an operand is not known yet")),
        }
    }

    /// The sizes of `x`, which must have `N` axes. `what` names it in errors.
    pub fn dims_of_rank<const N: usize>(&self, x: Value, what: &str) -> Result<[Dim; N]> {
        let dims = self.dims(x)?;
        self[x].expect_rank(N, what).map(|()| std::array::from_fn(|axis| dims[axis]))
    }

    /// The number of axes of `x`.
    pub fn rank(&self, x: Value) -> Result<usize> {
        self.dims(x).map(|dims| dims.len())
    }

    /// The shape of `x`, all of which must be known.
    pub fn shape(&self, x: Value) -> Result<Shape> {
        self[x].shape()
    }

    /// An axis of `x` that may count from the end.
    pub fn axis(&self, x: Value, axis: i64) -> Result<usize> {
        resolve_axis(axis, self.rank(x)?)
    }

    /// Distinct axes of a value of rank `rank`, which may count from the end, in ascending order.
    pub fn sorted_axes(axes: &[i64], rank: usize) -> Result<Shape> {
        let mut sorted =
            axes.iter().map(|&axis| resolve_axis(axis, rank)).collect::<Result<Shape>>()?;
        sorted.sort_unstable();
        ensure!(sorted.is_sorted_by(|a, b| a < b), "the axes {axes:?} name one axis twice");
        Ok(sorted)
    }

    /// The elements of `x`, which must follow from constants alone.
    pub fn known(&self, x: Value) -> Result<Tensor> {
        if let Some(tensor) = self[x].constant() {
            return Ok(tensor.clone());
        }
        match self.extract(&[], &[x]) {
            Ok(part) if part.is_pure() => Ok(part.evaluate(&[])?.remove(0)),
            _ => Err(error!(Unresolved, "an operand of type {} must be a constant", self[x].ty)),
        }
    }

    /// The elements of `x` as integers. They must follow from constants alone.
    pub fn known_ints(&self, x: Value) -> Result<Vec<i64>> {
        self[x].expect_number()?;
        try_collect(self.known(x)?.scalars().map(|number| Ok(number.to_i64())))
    }

    /// The elements of `x`, which lists a few settings and must follow from constants alone.
    pub fn known_floats(&self, x: Value) -> Result<Vec<f64>> {
        self[x].expect_number()?;
        self.known_list(x)?.to_floats()
    }

    /// The elements of `x`, which lists axes or sizes and must follow from constants alone.
    pub fn known_axes(&self, x: Value) -> Result<Vec<i64>> {
        self[x].expect_number()?;
        Ok(self.known_list(x)?.scalars().map(Scalar::to_i64).collect())
    }

    /// A list with an entry or two for each axis. Longer ones are refused before they are copied.
    fn known_list(&self, x: Value) -> Result<Tensor> {
        let (list, most) = (self.known(x)?, Fact::FEW);
        ensure!(
            list.len() <= most,
            "expected a list of at most {most} numbers, found {}",
            list.len()
        );
        Ok(list)
    }

    /// The elements of `x`, which must follow from constants and from the sizes of other values.
    pub fn symbolic_ints(&self, x: Value) -> Result<Vec<Dim>> {
        match self[x].elements().filter(|elements| !elements.contains(&Dim::UNKNOWN)) {
            Some(elements) => Ok(elements),
            None => Ok(self.known_axes(x)?.into_iter().map(Dim::int).collect()),
        }
    }

    /// The one element of `x` as an integer. It must follow from constants alone.
    pub fn known_int(&self, x: Value) -> Result<i64> {
        self[x].expect_number()?;
        self.known_single(x, "a count or a position").map(Scalar::to_i64)
    }

    /// The one number or bool of `x`, which must follow from constants alone. `what` names it.
    pub fn known_single(&self, x: Value, what: &str) -> Result<Scalar> {
        self[x].expect_single(what)?;
        // A size that depends on the data has passed for 1.
        let tensor = self.known(x)?;
        ValueType::from(&tensor).expect_single(what).map(|()| tensor.get(0))
    }

    /// The size of `x` along an axis, which must be known.
    pub fn size(&self, x: Value, axis: i64) -> Result<usize> {
        let size = self[x].dims[self.axis(x, axis)?].known();
        size.ok_or_else(|| error!(Unresolved, "axis {axis} of {} needs a known size", self[x].ty))
    }
}
