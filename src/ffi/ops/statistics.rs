//! Losses and counts.

use std::mem::MaybeUninit;

use crate::ffi::abi::*;
use crate::ffi::operator::operator;
use crate::graph::primitive::Reduction;
use crate::graph::{Dim, ValueType};
use crate::ops::{Late, Weighting};
use crate::tensor::DType;

/// Minus the element of `input` [batch, classes, ...] that each target in `gt` [batch, ...] names,
/// times the optional `weight` of its class. Targets equal to `ignored` weigh nothing, and the mean
/// divides by the sum of the weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_NegativeLogLikeliHoodLoss(
    input: odla_value,
    gt: odla_value,
    ignored: odla_int32,
    reduction: MaybeUninit<odla_reduction_mode>,
    weight: odla_value,
    output_shape: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the enums and the id are the caller's.
    unsafe {
        operator("odla_NegativeLogLikeliHoodLoss", value_id, |call| {
            let (operands, weight) = (call.operands([input, gt])?, call.optional(weight)?);
            let reduction = match CEnum::read(reduction)? {
                odla_reduction_mode::ODLA_REDUCE_NONE => None,
                odla_reduction_mode::ODLA_REDUCE_MEAN => Some(Reduction::Mean),
                odla_reduction_mode::ODLA_REDUCE_SUM => Some(Reduction::Sum),
            };
            let loss =
                call.negative_log_likelihood(operands, weight, Some(ignored.into()), reduction)?;
            call.declared(loss, &output_shape)
        })
    }
}

/// The weighted counts of n-grams in each row of integers or strings, as ODLA_FLOAT32.
///
/// `pool` holds the tokens of all 1-grams, then of all 2-grams and so on, and `gram_counts` the
/// offset at which each length starts. `output_indices` gives the column of each n-gram in the
/// result, and the optional `weights` have an element for each column.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_TFIDFVectorize(
    input: odla_value,
    min_gram_length: odla_int32,
    max_gram_length: odla_int32,
    max_skip_count: odla_int32,
    mode: MaybeUninit<odla_tf_idf_mode>,
    pool: odla_value,
    gram_counts: odla_value,
    output_indices: odla_value,
    weights: odla_value,
    output_shape: odla_value_shape,
    value_id: odla_value_id,
) -> odla_value {
    // SAFETY: the enums and the id are the caller's.
    unsafe {
        operator("odla_TFIDFVectorize", value_id, |call| {
            let mut operands = call.operands([pool, gram_counts, output_indices, input])?.to_vec();
            operands.extend(call.optional(weights)?);
            let weighting = match CEnum::read(mode)? {
                odla_tf_idf_mode::ODLA_TFIDF_TF => Weighting::Tf,
                odla_tf_idf_mode::ODLA_TFIDF_IDF => Weighting::Idf,
                odla_tf_idf_mode::ODLA_TFIDF_TFIDF => Weighting::TfIdf,
            };
            let ty = ValueType::new(DType::F32, vec![Dim::UNKNOWN; call.rank(operands[3])?.max(1)]);
            let lengths = [min_gram_length, max_gram_length].map(i64::from);
            let count = Late::TfIdf { lengths, max_skip: max_skip_count.into(), weighting };
            let counts = call.deferrable(&operands, |at| at < 3, |_| Ok(vec![ty]), count)?;
            call.declared(counts[0], &output_shape)
        })
    }
}
