// Writes a Target, and so serves elementwise chains, gathers and copies.
//
// Its rows may have more columns than the expression: from COLUMNS up to PADDED, they get zeros.

KERNEL {
  const u32 index = (blockIdx.x * THREADS + threadIdx.x) * Target::WIDTH;
  const u32 row = index / PADDED, column = index % PADDED;
  wait_for_inputs();
  release_next();
  if (row >= ROWS) return;
  if (column < COLUMNS) finish<Target>(a, row, column, 0);
  else Target::store(a, row, column, {});
}
