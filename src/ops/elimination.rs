//! Determinants and inverses, by Gauss-Jordan elimination with partial pivoting.

use bytemuck::cast_slice;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::Builder;
use crate::error::{Result, ensure};
use crate::graph::onnx::{OnnxWriter, unsupported};
use crate::graph::primitive::Cast;
use crate::graph::stored::Stored;
use crate::graph::{Fact, GradientSite, Graph, Opaque, Primitive, Value, ValueType, operands};
use crate::tensor::{DType, Tensor, try_with_capacity};

impl Builder {
    /// The determinant of each square matrix in the last two axes.
    pub fn determinant(&mut self, x: Value) -> Result<Value> {
        self.apply(Elimination::Determinant, &[x])
    }

    /// The inverse of each square matrix in the last two axes. A singular one fails the run.
    pub fn inverse(&mut self, x: Value) -> Result<Value> {
        self.apply(Elimination::Inverse, &[x])
    }
}

/// What is computed of each square matrix.
#[derive(Debug, PartialEq, Serialize, Deserialize, IntoStaticStr)]
pub enum Elimination {
    /// See [`Builder::determinant`].
    Determinant,
    /// See [`Builder::inverse`].
    Inverse,
}

impl Primitive for Elimination {
    fn infer(&self, inputs: &[&Fact]) -> Result<Vec<ValueType>> {
        let [x] = operands(inputs)?;
        x.expect_float()?;
        ensure!(x.rank() >= 2, "expected a rank of 2 or more, found {}", x.ty);
        let (batch, sides) = x.dims.split_at(x.rank() - 2);
        sides[0].unify(sides[1], "the sides of a square matrix")?;
        let dims = if *self == Self::Inverse { &x.dims } else { batch };
        Ok(vec![ValueType::new(x.dtype, dims.iter().copied())])
    }

    fn eval(&self, inputs: &[&Tensor], results: &[ValueType]) -> Result<Vec<Tensor>> {
        let (x, shape) = (inputs[0], results[0].shape()?);
        if x.is_empty() {
            // The determinant of a matrix with no rows is 1.
            return Ok(vec![Tensor::from_scalars(x.dtype(), &shape, std::iter::repeat(1))?]);
        }
        let side = x.shape()[x.shape().len() - 1];
        // An identity matrix on the right becomes the inverse.
        let width = if *self == Self::Inverse { 2 * side } else { side };
        let doubles = Cast { to: DType::F64 }.eval(inputs, &[])?.remove(0);
        let mut matrix = try_with_capacity(side * width)?;
        let mut elements = try_with_capacity(shape.iter().product())?;
        for (index, square) in cast_slice::<_, f64>(doubles.bytes()).chunks(side * side).enumerate()
        {
            matrix.clear();
            for (row, own) in square.chunks(side).enumerate() {
                matrix.extend(own);
                matrix.extend((0..width - side).map(|column| f64::from(column == row)));
            }
            let determinant = eliminate(&mut matrix, width);
            if *self == Self::Determinant {
                elements.push(determinant.unwrap_or(0.0));
                continue;
            }
            ensure!(determinant.is_some(), "matrix {index} is singular");
            elements.extend(matrix.chunks_exact(width).flat_map(|row| &row[side..]));
        }
        Ok(vec![Tensor::from_scalars(x.dtype(), &shape, elements)?])
    }
}

impl Stored for Elimination {
    const TAG: &str = "elimination";
}

impl Opaque for Elimination {
    fn name(&self) -> &'static str {
        self.into()
    }

    fn gradient(&self, graph: &mut Graph, site: GradientSite) -> Result<Option<Value>> {
        let GradientSite { x, y, g, .. } = site;
        Builder::extend(graph, |b| {
            let inverse = if *self == Self::Inverse { y } else { b.inverse(x)? };
            let turned = b.move_axis(inverse, -1, -2)?;
            if *self == Self::Determinant {
                let factor = b.mul(g, y)?;
                let factor = b.along_axis(factor, 2)?;
                return b.mul(factor, turned).map(Some);
            }
            let left = b.matmul(turned, g)?;
            let both = b.matmul(left, turned)?;
            b.compute(-both, g).map(Some)
        })
    }

    fn export(&self, w: &mut dyn OnnxWriter, x: &[String], _: &[&Fact]) -> Result<Vec<String>> {
        match self {
            Self::Determinant => Ok(w.node("Det", x, &[], 1)),
            Self::Inverse => Err(unsupported(self.name())),
        }
    }
}

/// Gives the determinant of the square at the left of `matrix`, unless that is singular. Any columns
/// to its right are multiplied by its inverse.
fn eliminate(matrix: &mut [f64], width: usize) -> Option<f64> {
    let mut determinant = 1.0;
    let side = matrix.len() / width;
    for column in 0..side {
        let size = |row: usize| matrix[row * width + column].abs();
        let larger = |best, row| if size(row).total_cmp(&size(best)).is_gt() { row } else { best };
        let largest = (column + 1..side).fold(column, larger);
        let (above, rest) = matrix.split_at_mut(column * width);
        let (row, below) = rest.split_at_mut(width);
        if largest > column {
            row.swap_with_slice(&mut below[(largest - column - 1) * width..][..width]);
            determinant = -determinant;
        }
        let pivot = Some(row[column]).filter(|&pivot| pivot != 0.0)?;
        determinant *= pivot;
        let row = &mut row[column + 1..];
        row.iter_mut().for_each(|x| *x /= pivot);
        // The determinant does not depend on the rows above.
        for rows in [below, above].into_iter().take(if width > side { 2 } else { 1 }) {
            for other in rows.chunks_mut(width) {
                let factor = other[column];
                other[column + 1..].iter_mut().zip(&*row).for_each(|(x, own)| *x -= factor * own);
            }
        }
    }
    Some(determinant)
}
