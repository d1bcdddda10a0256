//! Stops a graph that a small file makes large before memory runs out.

use crate::error::Result;
use crate::tensor::expect_headroom;

/// Nodes take many small allocations, which cannot fail softly. So whenever a graph has doubled,
/// there must be room for it to double again.
#[derive(Default)]
pub struct Growth {
    checked: usize,
}

impl Growth {
    /// Notes that the graph has `count` nodes or values.
    pub fn reach(&mut self, count: usize) -> Result<()> {
        const SMALL: usize = 1 << 12;
        /// A node with its results and its name, in lists that double as they grow.
        const BYTES_EACH: usize = 2 << 10;
        if count < SMALL.max(2 * self.checked) {
            return Ok(());
        }
        self.checked = count;
        let room = expect_headroom(count * BYTES_EACH);
        room.map_err(|error| error.within(format_args!("a graph of over {count} nodes")))
    }
}
