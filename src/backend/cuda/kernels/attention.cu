// softmax(SCALE q k' + Mask) v for each head, with a running softmax.
//
// Rows of q and k can be read up to DEPTH, and those of v up to VALUE_DEPTH; the result has COLUMNS.
// A block has WQ x WK warps. Each takes 16 queries, and SPAN of every WK * SPAN keys, which pass
// through BUFFERS tiles. WK > 1 spreads a small batch over more warps.

constexpr int STEP = 4 * CHUNK;  // the depth of one multiplication
constexpr int D = cdiv(DEPTH, STEP) * STEP, E = cdiv(VALUE_DEPTH, 8) * 8;
constexpr int BQ = 16 * WQ, BKV = SPAN * WK, WIDTH = Target::WIDTH;
constexpr int ROW = cdiv(most(D, E), STEP) * 64 + 16;  // bytes; the padding spreads the banks
constexpr int PITCH = E + 8;  // the floats in a row of results, with its peak and its total
typedef Pack<f32, WIDTH> Results;

static_assert(SPAN % 32 == 0 && SHARED >= most((BQ + BUFFERS * 2 * BKV) * ROW, WK * BQ * PITCH * 4));

#define MINUS_INFINITY __uint_as_float(0xff800000)

INLINE f32 fast_exp(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
  return x;
}

// What to subtract from scores, so that a masked row gives weights of zero.
INLINE f32 base_of(f32 peak) { return peak == MINUS_INFINITY ? 0 : peak; }

// The guard's way, for results that came out as NaN: one thread follows the definition.
INLINE Results plain_results(const Args& a, u32 head, u32 query, u32 column) {
  auto score = [&](u32 key) {
    const Stored *q = QUERY(head) + int(query * QUERY_STEP), *k = KEY(head) + int(key * KEY_STEP);
    f32 dot = 0;
    ROLLED for (int i = 0; i < DEPTH; i++) dot = fmaf(convert<f32>(q[i]), convert<f32>(k[i]), dot);
    return fmaf(dot, SCALE, evaluate<Mask>(a, head * QUERIES + query, key)[0]);
  };
  f32 peak = MINUS_INFINITY, total = 0;
  ROLLED for (u32 key = 0; key < KEYS; key++) peak = Max(peak, score(key));
  const bool is_zeroed = !isfinite(peak) && (peak < 0 ? ZERO_MASKED_ROWS : ZERO_NAN_ROWS);
  Results results = {};
  ROLLED for (u32 key = 0; key < KEYS; key++) {
    const Stored* v = VALUE(head) + int(key * VALUE_STEP + column);
    const f32 weight = is_zeroed ? 0 : expf(score(key) - peak);
    total += weight;
    UNROLL for (int i = 0; i < WIDTH; i++) results[i] = fmaf(weight, convert<f32>(v[i]), results[i]);
  }
  UNROLL for (int i = 0; i < WIDTH; i++) results[i] /= is_zeroed ? 1 : total;
  return results;
}

KERNEL {
  extern __shared__ __align__(128) f32 shared[];
  const u32 tid = threadIdx.x, lane = tid % 32, g = lane / 4, t = lane % 4, wq = tid / 32 % WQ, wk = tid / 32 / WQ;
  const u32 query_tiles = cdiv(QUERIES, BQ), key_tiles = cdiv(KEYS, BKV);
  const u32 q0 = blockIdx.x % query_tiles * BQ, head = blockIdx.x / query_tiles;
  const u32 base = shared_address(shared);

  // Copies some rows of an operand, from `first` on, to those of shared memory from `to` on.
  auto copy_rows = [&](int to, const Stored* from, int step, u32 first, u32 end, int rows, int depth, int padded) {
    UNROLL for (int pass = 0; pass < cdiv(rows * padded / CHUNK, THREADS); pass++) {
      const u32 i = pass * THREADS + tid, row = i / (padded / CHUNK), column = i % (padded / CHUNK) * CHUNK;
      copy<16>(base + (to + row) * ROW + column * sizeof(Stored), from + int((first + row) * step + column),
               first + row < end && column < depth, row < rows);
    }
  };
  const Stored *keys = KEY(head), *values = VALUE(head);
  auto copy_tile = [&](u32 tile) {
    const int to = BQ + tile % BUFFERS * 2 * BKV;
    copy_rows(to, keys, KEY_STEP, tile * BKV, KEYS, BKV, DEPTH, D);
    copy_rows(to + BKV, values, VALUE_STEP, tile * BKV, KEYS, BKV, VALUE_DEPTH, E);
    commit_copies();
  };
  wait_for_inputs();
  copy_rows(0, QUERY(head), QUERY_STEP, q0, QUERIES, BQ, DEPTH, D);
  copy_tile(0);

  f32 out[E / 8][4] = {}, peak[2] = {MINUS_INFINITY, MINUS_INFINITY}, total[2] = {};  // rows g and g + 8
  ROLLED for (u32 tile = 0; tile < key_tiles; tile++) {
    auto key_of = [&](int j) { return tile * BKV + wk * SPAN + j / 2 * 8 + 2 * t + j % 2; };
    f32 added[2][SPAN / 4];
    UNROLL for (int r = 0; r < 2; r++) {
      const u32 row = head * QUERIES + min(q0 + wq * 16 + r * 8 + g, QUERIES - 1);
      UNROLL for (int j = 0; j < SPAN / 4; j++)
        added[r][j] = r > 0 && SAME_MASK_ROWS ? added[0][j] : evaluate<Mask>(a, row, min(key_of(j), KEYS - 1))[0];
    }
    await_copies<0>();
    if (BUFFERS > 1 && tile + 1 < key_tiles) copy_tile(tile + 1);
    const int key_row = BQ + tile % BUFFERS * 2 * BKV + wk * SPAN, value_row = key_row + BKV;

    f32 p[SPAN / 8][4] = {};
    _Pragma("unroll 2") for (int d = 0; d < D / STEP; d++) {
      u32 q[8], k[4];
      ldmatrix(q, base + (wq * 16 + lane % 16) * ROW + d * 64 + lane / 16 * 16);
      ldmatrix(q + 4, base + (wq * 16 + lane % 16) * ROW + d * 64 + lane / 16 * 16 + 32);
      const Operand<8> rows = operand(q);
      UNROLL for (int j = 0; j < SPAN / 8; j++) {
        ldmatrix(k, base + (key_row + j * 8 + lane % 8) * ROW + d * 64 + lane / 8 * 16);
        multiply(p[j], rows, operand(k));
      }
    }

    UNROLL for (int r = 0; r < 2; r++) {
      f32 high = peak[r];
      UNROLL for (int j = 0; j < SPAN / 4; j++) {
        f32& score = p[j / 2][2 * r + j % 2];
        score = KEYS % BKV == 0 || key_of(j) < KEYS ? fmaf(score, SCALE, added[r][j]) : MINUS_INFINITY;
        high = fmaxf(high, score);
      }
      high = fmaxf(high, __shfl_xor_sync(~0u, high, 1));
      high = fmaxf(high, __shfl_xor_sync(~0u, high, 2));
      if (BUFFERS > 1) {
        const f32 fade = fast_exp(peak[r] - base_of(high));
        total[r] *= fade;
        UNROLL for (int j = 0; j < E / 4; j++) out[j / 2][2 * r + j % 2] *= fade;
      }
      peak[r] = high;
      UNROLL for (int j = 0; j < SPAN / 4; j++) {
        f32& score = p[j / 2][2 * r + j % 2];
        total[r] += score = fast_exp(score - base_of(high));
      }
    }

    // The sums of one product already lie as the rows of the next.
    UNROLL for (int s = 0; s < SPAN / STEP; s++) {
      u32 weights[8], v[4];
      UNROLL for (int i = 0; i < 8; i++) {
        if constexpr (IS_SPLIT) weights[i] = __float_as_uint(p[2 * s + i / 4][i % 2 * 2 + i / 2 % 2]);
        else weights[i] = to_pair<Half>(p[4 * s + i / 2][i % 2 * 2], p[4 * s + i / 2][i % 2 * 2 + 1]);
      }
      const Operand<8> rows = operand(weights);
      UNROLL for (int j = 0; j < E / 8; j++) {
        if constexpr (IS_SPLIT) {
          UNROLL for (int i = 0; i < 4; i++)
            v[i] = __float_as_uint(shared[(value_row + s * STEP + i / 2 * 8 + 2 * t + i % 2) * (ROW / 4) + j * 8 + g]);
        } else {
          asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                       : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
                       : "r"(base + (value_row + s * STEP + lane) * ROW + j * 16) : "memory");
        }
        multiply(out[j], rows, operand(v));
      }
    }
  }
  release_next();

  // The WK warps are joined through shared memory.
  __syncthreads();
  UNROLL for (int r = 0; r < 2; r++) {
    f32* row = shared + (wk * BQ + wq * 16 + r * 8 + g) * PITCH;
    total[r] += __shfl_xor_sync(~0u, total[r], 1);
    total[r] += __shfl_xor_sync(~0u, total[r], 2);
    if (t == 0) *(float2*)(row + E) = {peak[r], total[r]};
    UNROLL for (int j = 0; j < E / 8; j++) *(float2*)(row + j * 8 + 2 * t) = {out[j][2 * r], out[j][2 * r + 1]};
  }
  __syncthreads();
  ROLLED for (u32 pack = tid; pack < BQ * COLUMNS / WIDTH; pack += THREADS) {
    const u32 row = pack / (COLUMNS / WIDTH), column = pack % (COLUMNS / WIDTH) * WIDTH;
    if (q0 + row >= QUERIES) break;
    f32 high = MINUS_INFINITY, all = 0;
    UNROLL for (int s = 0; s < WK; s++) high = fmaxf(high, shared[(s * BQ + row) * PITCH + E]);
    Results results = {};
    UNROLL for (int s = 0; s < WK; s++) {
      const f32* from = shared + (s * BQ + row) * PITCH;
      const f32 fade = WK > 1 ? fast_exp(from[E] - base_of(high)) : 1;
      Results part = *(const Results*)(from + column);
      all = fmaf(fade, from[E + 1], all);
      UNROLL for (int i = 0; i < WIDTH; i++) results[i] = fmaf(fade, part[i], results[i]);
    }
    const f32 factor = all == 0 && ZERO_MASKED_ROWS ? 1 : 1 / all;
    bool has_doubts = false;
    UNROLL for (int i = 0; i < WIDTH; i++) has_doubts |= !isfinite(results[i] *= factor);
    if (has_doubts && (IS_SPLIT || ZERO_NAN_ROWS)) results = plain_results(a, head, q0 + row, column);
    finish<Target>(a, head * QUERIES + q0 + row, column, results);
  }
}
