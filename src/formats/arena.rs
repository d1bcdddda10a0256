//! The report of what fills an arena, which docs/memory.md describes.

use std::cmp::Reverse;

use serde_json::{Value, json};

use crate::graph::ValueType;
use crate::plan::{LiveBuffer, Plan, Slot};

/// The size of a plan's arena, and the values that are in it when it holds the most.
pub fn arena_report(plan: &Plan) -> Value {
    let (steps, usage) = (plan.steps(), plan.usage());
    let peak = (0..steps.len()).min_by_key(|&step| Reverse(usage[step])).unwrap_or(0);
    let mut live_buffers = plan.live_buffers();
    live_buffers.retain(|live| live.steps.contains(&peak));
    live_buffers.sort_by_key(|live| Reverse(live.bytes.len()));
    let value = |LiveBuffer { buffer, bytes, steps, source }: &LiveBuffer| {
        let Slot { dtype, shape } = &plan.buffers()[*buffer];
        json!({
            "name": &**source,
            "type": ValueType::fixed(*dtype, shape).to_string(),
            "offset": bytes.start,
            "bytes": bytes.len(),
            "first_step": steps.start,
            "last_step": steps.end - 1,
        })
    };
    let in_use = steps.iter().zip(&usage).map(|(step, values)| values + step.scratch.len());
    let transfers = steps.iter().filter_map(|step| step.kernel.as_transfer());
    json!({
        "bytes": plan.arena_size(),
        "peak_value_bytes": usage.get(peak).unwrap_or(&0),
        "peak_bytes": in_use.max().unwrap_or(0),
        "swap_bytes": transfers.map(|transfer| transfer.bytes.end).max().unwrap_or(0),
        "steps": steps.len(),
        "peak_step": peak,
        "values": live_buffers.iter().map(value).collect::<Vec<_>>(),
    })
}
