//! The operators on block-quantised weights.

use super::super::{Call, Operator, one};
use super::refuse;
use crate::error::{Result, ensure};
use crate::formats::onnx::model::Node;
use crate::graph::primitive::{BlockFormat, Codebook};
use crate::graph::{Dim, Value};
use crate::ops::{Builder, Quantization};
use crate::tensor::shape::element_count;
use crate::tensor::{DType, Tensor};

pub const OPERATORS: &[Operator] = &[
    one("GatherBlockQuantized", gather),
    one("MatMulBnb4", matmul_bnb4),
    one("MatMulNBits", matmul_bits),
];

/// Whether the node lets the rows that it multiplies be rounded to 8 bits.
pub fn may_round(n: &Call) -> Result<bool> {
    Ok(n.or("accuracy_level", 0)? == 4_i64)
}

fn matmul_bits(b: &mut Builder, n: &Call) -> Result<Value> {
    refuse(n, &["weight_prepacked"], &[(4, "g_idx")])?;
    let ([x, codes, scales], rows) = (n.first()?, n.required("N")?);
    let (depth, block) = (n.required("K")?, n.required::<usize>("block_size")?);
    ensure!(block > 0 && block % 8 == 0, "the block size must be a multiple of 8, found {block}");
    let format = BlockFormat { bits: n.or("bits", 4)?, depth, block, codebook: None };
    if rows == 0 || depth == 0 {
        let nothing = b.zeros(b[x].dtype, &[depth, rows].map(Dim::from))?;
        return b.matmul(x, nothing).and_then(|zeros| b.affine(zeros, None, n.optional(5)));
    }
    let weights = b.block_weights((format, &[rows]), [codes, scales], n.optional(3))?;
    let expected = element_count(&[rows, format.blocks(), block])? * format.bits / 8;
    let found = b[codes].element_count();
    ensure!(found == expected.into(), "expected {expected} bytes of weights, found {found}");
    let product = b.block_matmul(x, &weights, may_round(n)?)?;
    b.affine(product, None, n.optional(5))
}

/// Its blocks run through all rows, and the first code of a byte has the highest bits.
fn matmul_bnb4(b: &mut Builder, n: &Call) -> Result<Value> {
    let [x, codes, scales] = n.first()?;
    let (rows, depth, block): (usize, usize, usize) =
        (n.required("N")?, n.required("K")?, n.required("block_size")?);
    ensure!(block.is_power_of_two(), "the block size must be a power of 2, found {block}");
    let (kind, count) = (n.required::<usize>("quant_type")?, element_count(&[rows, depth])?);
    ensure!(kind < 2, "expected a quant_type of 0 or 1, found {kind}");
    let (codes, scales) = (b.known(codes)?, b.known(scales)?);
    let fits = codes.dtype() == DType::U8 && codes.len() == count.div_ceil(2);
    ensure!(fits, "expected {} bytes of weights, found {codes:?}", count.div_ceil(2));
    let fits = scales.dtype().is_float() && scales.len() == count.div_ceil(block);
    ensure!(
        fits,
        "expected {} scales for blocks of {block}, found {scales:?}",
        count.div_ceil(block)
    );
    // Blocks of this size divide the rows, and lie within those of the model.
    let own = block.min(1 << depth.trailing_zeros().min(62));
    let format = BlockFormat {
        bits: 4,
        depth,
        block: own,
        codebook: Some([Codebook::Fp4, Codebook::Nf4][kind]),
    };
    let (bytes, row_len) = (codes.bytes(), depth.div_ceil(2));
    let code = |at: usize| bytes.get(at / 2).map_or(0, |byte| byte >> (4 - at % 2 * 4) & 0xf);
    let codes = Tensor::build(DType::U8, &[rows, row_len], |packed| {
        for (row, to) in packed.chunks_mut(row_len.max(1)).enumerate() {
            let starts = (row * depth..).step_by(2);
            to.iter_mut().zip(starts).for_each(|(to, at)| *to = code(at) | code(at + 1) << 4);
        }
        Ok(())
    })?;
    let scale = |at: &[usize]| scales.get((at[0] * depth + at[1] * own) / block);
    let operands = [b.constant(codes), b.tabulate(DType::F32, &[rows, format.blocks()], scale)?];
    let weights = b.block_weights((format, &[rows]), operands, None)?;
    if n.or("transB", 1)? != 0_i64 {
        return b.block_matmul(x, &weights, false);
    }
    let weights = b.decode(format, &weights.operands).and_then(|own| b.cast(own, b[x].dtype))?;
    b.matmul(x, weights)
}

fn gather(b: &mut Builder, n: &Call) -> Result<Value> {
    let ([mut data, indices, scale], mut zero_point) = (n.first()?, n.optional(3));
    let (shape, dtype, rank) = (b.shape(data)?, b[scale].dtype, b.rank(data)?);
    let along = b.axis(data, n.or("gather_axis", 0)?)?;
    let axis = b.axis(data, n.or("quantize_axis", 1)?)?;
    let block =
        Some(n.or("block_size", 128)?).filter(|&block| block > 0).unwrap_or(shape[axis].max(1));
    let is_table = rank == 2 && (along, axis) == (0, 1);
    // Integers of 4 bits were given a byte each as they were read, and uint8 may hold several.
    if b[data].dtype == DType::U8 && !n.flag(Node::WIDENED)? {
        let bits: usize = n.or("bits", 4)?;
        ensure!(matches!(bits, 2 | 4 | 8), "expected 2, 4 or 8 bits, found {bits}");
        let format =
            BlockFormat { bits, depth: shape[rank - 1] * (8 / bits), block, codebook: None };
        if is_table {
            let weights = b.block_weights((format, &shape[..1]), [data, scale], zero_point)?;
            return b.block_gather(indices, &weights).and_then(|rows| b.cast(rows, dtype));
        }
        let zeros = BlockFormat { depth: b.size(scale, -1)?, ..format };
        data = b.spread_codes(format, data)?;
        zero_point = Some(match zero_point {
            Some(packed) => {
                let bytes = Dim::from((zeros.depth * bits).div_ceil(8));
                b[packed].expect_dims(
                    &b[scale].with_dim(b.axis(scale, -1)?, bytes).dims,
                    "the zero points",
                )?;
                b[packed].expect_like(&b[n.input(0)?])?;
                b.spread_codes(zeros, packed)?
            }
            None => b.scalar(DType::F32, f32::from(format.middle()))?,
        });
    }
    let how = Quantization { scale, zero_point, axis: axis as i64, block };
    let numbers = b.dequantize(&how, data, dtype)?;
    b.gather(numbers, indices, along as i64)
}
