//! The self-attention that HALO fuses in models of BERT's kind.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Result, ensure, invalid};
use crate::ffi::abi::*;
use crate::ffi::operator::operator;
use crate::graph::{Dim, Value};
use crate::ops::{Attending, Builder};

/// The size of a head in every size of BERT.
const HEAD_SIZE: usize = 64;

/// What is added to the score of a masked key.
const PENALTY: f32 = -10_000.0;

/// Self-attention of `input`, as [batch, length, heads, head size].
///
/// The input is [batch, length, width], or has those elements in another shape if the mask's last
/// size is the length. Each weight is [heads * head size, width], and each bias may be NULL. The
/// optional mask broadcasts to [batch, heads, length, length], and -10000 * (1 - mask) is added to
/// the scores. A head has 64 elements, unless the mask has an entry for each of several heads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_MultiHeadAttention(
    input: odla_value,
    mask: odla_value,
    query_weight: odla_value,
    query_bias: odla_value,
    key_weight: odla_value,
    key_bias: odla_value,
    value_weight: odla_value,
    value_bias: odla_value,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the id is the caller's.
    unsafe {
        operator("odla_MultiHeadAttention", value_id, |call| {
            let (input, mask) = (call.operand(input)?, call.optional(mask)?);
            call[input].expect_float()?;
            let weights = call.operands([query_weight, key_weight, value_weight])?;
            let [_, width] = call.dims_of_rank(weights[0], "the weight of the queries")?;
            let tokens = sequences(call, input, mask, width)?;
            let heads = head_count(call, mask, call.size(weights[0], 0)?)?;
            let mut project = |weight: Value, bias| {
                call[weight].expect_rank(2, "a weight")?;
                let bias = call.optional(bias)?;
                let projected = call.gemm([(tokens, false), (weight, true)], bias, [1.0, 1.0])?;
                call.split_heads(projected, heads)
            };
            let projections = [
                project(weights[0], query_bias)?,
                project(weights[1], key_bias)?,
                project(weights[2], value_bias)?,
            ];
            let bias = mask.map(|mask| penalties(call, mask, input)).transpose()?;
            let attended =
                call.attention(&Attending { bias, ..Attending::default() }, projections)?;
            call.move_axis(attended, 1, 2)
        })
    }
}

/// `input` as [batch, length, width]. BERT keeps its tokens in one matrix between layers.
fn sequences(call: &mut Builder, input: Value, mask: Option<Value>, width: Dim) -> Result<Value> {
    if matches!(call[input].dims[..], [_, _, last] if last.may_equal(width)) {
        return Ok(input);
    }
    let keys = mask.and_then(|mask| call[mask].dims.last().copied());
    let length = keys.ok_or_else(|| {
        let found = &call[input].ty;
        invalid!("without a mask, the input must be [batch, length, {width}], found {found}")
    })?;
    call.reshape(input, &[Dim::UNKNOWN, length, width])
}

/// The number of heads in projections of `width` elements, which HALO leaves out of the call.
fn head_count(call: &Builder, mask: Option<Value>, width: usize) -> Result<usize> {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    const ADVICE: &str = "give the mask an entry for each head, or run HALO without -fuse-mha";
    let of_mask = mask.and_then(|mask| call[mask].dims.iter().nth_back(2)?.known());
    if let Some(heads @ 2..) = of_mask {
        return Ok(heads);
    }
    ensure!(
        width.is_multiple_of(HEAD_SIZE),
        "cannot split {width} into heads of {HEAD_SIZE}: {ADVICE}"
    );
    if !HAS_WARNED.swap(true, Ordering::Relaxed) {
        log::warn!("odla_MultiHeadAttention takes heads of {HEAD_SIZE}; for others, {ADVICE}");
    }
    Ok(width / HEAD_SIZE)
}

/// What `mask` adds to the scores, in the element type of `like`.
fn penalties(call: &mut Builder, mask: Value, like: Value) -> Result<Value> {
    let rank = call.rank(mask)?;
    ensure!(rank <= 4, "the mask can have up to 4 dimensions, found {}", call[mask].ty);
    let dtype = call[like].dtype;
    let (one, mask) = (call.scalar(dtype, 1)?, call.cast(mask, dtype)?);
    let masked = call.sub(one, mask)?;
    call.scale(masked, PENALTY)
}
