// Combines each Update with the element of RESULT at its Place.
//
// Updates in different rows never meet, and those of one row must be taken in their order. So each
// of OWNERS threads goes through a whole row, and takes the updates whose places it owns.

KERNEL {
  const u32 index = blockIdx.x * THREADS + threadIdx.x, row = index % ROWS, owner = index / ROWS;
  wait_for_inputs();
  release_next();
  if (owner >= OWNERS) return;
  for (u32 column = 0; column < COLUMNS; column++) {
    const int place = evaluate<Place>(a, row, column)[0];
    // Places are often evenly spaced, so they are hashed.
    if (place < 0 || __umulhi(place * 2654435761u, OWNERS) != owner) continue;
    const Update::Type old = RESULT[place], update = evaluate<Update>(a, row, column)[0];
    RESULT[place] = COMBINED;
  }
}
