// Block-quantised weights, as the model has them: a row of CODES, of SCALES and of any ZERO_POINTS
// for each of COLUMNS.
//
// With DECODE, a thread gives one weight. Otherwise a warp multiplies one row of X by AT_ONCE
// columns, and its lanes take the words of their codes in turn.

constexpr u32 BLOCKS = cdiv(DEPTH, BLOCK), PER_WORD = 32 / BITS;

// What a code stands for, before it is scaled.
INLINE float number(u32 bits, float zero_point) {
  const u32 code = bits % (1 << BITS);
#ifdef CODEBOOK
  const float numbers[] = {CODEBOOK};
  return numbers[code];
#else
  // A conversion would take four times as long as these two.
  const float shifted = __uint_as_float(code | 0x4b000000);
#ifdef ZERO_POINTS
  return shifted - 0x1p23f - zero_point;
#else
  return shifted - (0x1p23f + (1 << (BITS - 1)));
#endif
#endif
}

INLINE float zero_point(const Args& a, u32 index) {
#ifdef ZERO_POINTS
  return ZERO_POINTS[index];
#else
  return 0;
#endif
}

#ifdef DECODE

KERNEL {
  const u32 index = blockIdx.x * THREADS + threadIdx.x, column = index / DEPTH, at = index % DEPTH;
  wait_for_inputs();
  release_next();
  if (column >= COLUMNS) return;
  const u32 block = column * BLOCKS + at / BLOCK;
  const u32 bits = CODES[column * ROW_BYTES + at / (8 / BITS)] >> at % (8 / BITS) * BITS;
  finish<Target>(a, column, at, Pack<f32, 1>{number(bits, zero_point(a, block)) * SCALES[block]});
}

#else

KERNEL {
  const u32 lane = threadIdx.x % 32, warp = (blockIdx.x * THREADS + threadIdx.x) / 32;
  const u32 row = warp % ROWS, first = warp / ROWS * AT_ONCE;
  wait_for_inputs();
  if (first >= COLUMNS) return;

  float totals[AT_ONCE] = {};
  _Pragma("unroll 4") for (u32 word = lane; word < DEPTH / PER_WORD; word += 32) {
    Pack<f32, 4> x[PER_WORD / 4];
    UNROLL for (u32 i = 0; i < PER_WORD / 4; i++) x[i] = evaluate<X>(a, row, word * PER_WORD + 4 * i);
    UNROLL for (u32 c = 0; c < AT_ONCE; c++) {
      const u32 column = min(first + c, COLUMNS - 1), block = column * BLOCKS + word * PER_WORD / BLOCK;
      const u32 codes = ((const u32*)CODES)[column * (ROW_BYTES / 4) + word];
      const float zero = zero_point(a, block);
      float sum = 0;
      UNROLL for (u32 i = 0; i < PER_WORD; i++) sum = fmaf(number(codes >> i * BITS, zero), x[i / 4][i % 4], sum);
      totals[c] = fmaf(sum, SCALES[block], totals[c]);
    }
  }
  release_next();

  UNROLL for (u32 c = 0; c < AT_ONCE; c++) {
    UNROLL for (int step = 16; step > 0; step /= 2) totals[c] += __shfl_xor_sync(~0u, totals[c], step);
    if (lane == c && first + c < COLUMNS) finish<Target>(a, row, first + c, Pack<f32, 1>{totals[c]});
  }
}

#endif
