//! The table of calibrated ranges, which two items give between them.

use std::{ptr, slice};

use super::abi::odla_value_quant_info;
use super::convert;
use crate::error::{Result, ensure};
use crate::odla::Computation;
use crate::passes::Ranges;

/// Notes the table's address or its size, and reads it once it has both.
///
/// # Safety
/// An address is that of so many entries, whose ids are valid.
pub(super) unsafe fn set(
    computation: &Computation,
    address: Option<usize>,
    size: Option<usize>,
) -> Result<()> {
    let (earlier_address, earlier_size) = computation.settings().quantization.unread;
    let unread = (address.or(earlier_address), size.or(earlier_size));
    let (Some(address), Some(size)) = unread else {
        return computation.configure(|settings| settings.quantization.unread = unread);
    };
    computation.configure(|settings| settings.quantization.unread = (None, None))?;
    // SAFETY: the caller's contract.
    let ranges =
        unsafe { read(slice::from_raw_parts(ptr::with_exposed_provenance(address), size)) }?;
    computation.configure(|settings| settings.quantization.ranges = ranges.into())
}

/// The range of an id spans those of all its entries, such as one for each channel.
unsafe fn read(entries: &[odla_value_quant_info]) -> Result<Ranges> {
    let mut ranges = Ranges::new();
    for &odla_value_quant_info { value_id, scale, offset, min, max, .. } in entries {
        // SAFETY: passed on to the caller.
        let id = unsafe { convert::id(value_id) }.name().into_owned();
        let is_given = [min, max] != [0.0; 2];
        let [min, max] =
            if is_given { [min, max] } else { [0.0, 255.0].map(|byte| (byte - offset) * scale) };
        let is_range = min.is_finite() && max.is_finite() && min <= max;
        ensure!(is_range, "expected a finite range for {id:?}, found {min} to {max}");
        let known = ranges.entry(id).or_insert([min, max]);
        *known = [known[0].min(min), known[1].max(max)];
    }
    Ok(ranges)
}
