// A matrix product or an NHWC convolution, for each group or each matrix of a batch.
//
// Shape: IMAGE is [images][H][W][C], with pixels PIXEL_STEP apart. WEIGHTS is [N][KH][KW][C], with
//   rows WEIGHT_STEP apart that can be read up to WEIGHT_DEPTH. The result has M pixels.
// Tile: a block computes BM x BN, BK at a time, with WM x WN x WK warps, of which WK share the
//   depth. Both operands pass through rings of STAGES tiles, of which RING are ever used.
// Split: SPLIT blocks share the depth, and leave their sums in PARTS. The last to arrive adds them
//   in a fixed order, unless that is DEFERRED to the next kernel. TICKETS start and end as zeros.

constexpr int ROW = BK * sizeof(Stored), CHUNKS = ROW / 16;  // a row of a tile, in bytes and in copies
constexpr int PASS = THREADS / CHUNKS;                       // the rows that the block copies at once
constexpr int MI = BM / WM / 16, NI = BN / WN / 8;           // a warp's share, in steps
constexpr int PITCH = BN | 8;  // the floats in a row of staged sums; an odd multiple of 8 spreads the banks
constexpr int WIDTH = Target::WIDTH, PACKS = BM * BN / WIDTH, ITEMS = cdiv(PACKS, THREADS);
constexpr bool IS_JOINED = SPLIT > 1 && !DEFERRED, IS_SCALED = ARITHMETIC == F16X3;
constexpr bool HAS_PACKED_PARTS = CONSTANT_WEIGHTS && HAS_HALF_PARTS;
// A warp's steps in one tile. Given too many split products at once, ptxas spills their partial sums.
constexpr int STEPS = ROW / 64 / WK, STEPS_AT_ONCE = IS_SPLIT && MI * NI * STEPS >= 32 ? 1 : STEPS;
typedef Pack<f32, WIDTH> Sums;

static_assert(BM == MI * WM * 16 && BN == NI * WN * 8 && ROW % (64 * WK) == 0 && THREADS % CHUNKS == 0);
static_assert(SHARED >= BN * 8 + most(RING * (BM + BN) * ROW, WK * BM * PITCH * 4) && STAGES >= 2);

#define K (KH * KW * C)

// Eight rows of one chunk land in eight different groups of banks.
INLINE u32 swizzle(int row, int chunk) { return row * ROW + (chunk ^ (ROW == 64 ? row / 2 % 4 : row % 8)) * 16; }

// The window of one pixel of the result.
struct Window {
  int origin, top, left;

  INLINE void find(const Args& a, u32 m) {
    top = m / OW % OH * SH - PH, left = m % OW * SW - PW;
    origin = (POINTWISE && SH * SW == 1 ? m : (m / (OH * OW) * H + top) * W + left) * PIXEL_STEP;
  }
};

// One position along the depth.
struct Tap {
  int offset, down, right;

  INLINE Tap(const Args& a, u32 k) {
    down = POINTWISE ? 0 : k / (KW * C) * DH, right = POINTWISE ? 0 : k / C % KW * DW;
    offset = POINTWISE ? k : (down * W + right) * PIXEL_STEP + k % C;
  }

  INLINE bool is_inside(const Args& a, const Window& window) const {
    return POINTWISE || (u32(window.top + down) < H && u32(window.left + right) < W);
  }
};

// Four weights of column n, from depth k on, in float32.
template <class Element>
INLINE Pack<f32, 4> plain_weights(const Args& a, const Element* weights, u32 group, u32 n, u32 k) {
#if defined PLAIN_WEIGHTS
  return *(const Pack<f32, 4>*)(PLAIN_WEIGHTS + ((group * N + n) * WEIGHT_STEP + k));
#else
  if (!HAS_PACKED_PARTS) return *(const Pack<f32, 4>*)(weights + int(n * WEIGHT_STEP + k));
  auto parts = (const Pack<u32, 4>*)(weights + (n * WEIGHT_STEP + k / 8 * 8));
  Pack<u32, 4> high = parts[0], low = parts[1];
  Pack<f32, 4> joined;
  UNROLL for (int i = 0; i < 4; i++) {
    joined[i] = fmaf(from_pair<Half>(low[i], k / 4 % 2), 1 / LOW_SCALE, from_pair<Half>(high[i], k / 4 % 2));
#if defined SCALES
    joined[i] *= SCALES[group * N + n].x;
#endif
  }
  return joined;
#endif
}

// The guard's way: a whole warp computes some sums of row m in plain float32.
template <class Element>
INLINE Sums plain_sums(const Args& a, const Element* image, const Element* weights, u32 group, u32 m, u32 n, u32 from, u32 to) {
  Window window;
  window.find(a, m);
  Sums sums = {};
  for (u32 k = from + threadIdx.x % 32 * 4; k < to; k += 128) {
    const Tap tap(a, k);
    if (!tap.is_inside(a, window)) continue;
    auto x = *(const Pack<f32, 4>*)(image + (window.origin + tap.offset));
    UNROLL for (int column = 0; column < WIDTH; column++) {
      auto w = plain_weights(a, weights, group, n + column, k);
      UNROLL for (int i = 0; i < 4; i++) sums[column] = fmaf(x[i], w[i], sums[column]);
    }
  }
  UNROLL for (int distance = 16; distance; distance /= 2)
    UNROLL for (int column = 0; column < WIDTH; column++) sums[column] += __shfl_xor_sync(~0u, sums[column], distance);
  return sums;
}

KERNEL {
  extern __shared__ __align__(128) f32 shared[];
  const u32 tid = threadIdx.x, lane = tid % 32, warp = tid / 32;
  const u32 m_tiles = cdiv(M, BM), n_tiles = cdiv(N, BN), k_tiles = cdiv(cdiv(K, BK), SPLIT);
  const u32 tiles = GROUPS * m_tiles * n_tiles;
  const u32 tile = SPLIT > 1 ? blockIdx.x % tiles : blockIdx.x, slice = SPLIT > 1 ? blockIdx.x / tiles : 0;
  const u32 group = GROUPS > 1 ? tile / n_tiles / m_tiles : 0, m_tile = tile / n_tiles - group * m_tiles;
  const u32 m0 = m_tile * BM, n0 = tile % n_tiles * BN, k0 = slice * k_tiles * BK;
  const bool is_ragged = k_tiles * SPLIT * BK != K;
  const Stored* image = IMAGE + int(group * IMAGE_GROUP_STEP);
  const Stored* weights = WEIGHTS + int(group * WEIGHT_GROUP_STEP);
  const u32 image_ring = shared_address(shared), weight_ring = image_ring + RING * BM * ROW;
  float2* scales = (float2*)(shared + SHARED / 4) - BN;

  // A thread copies the same chunk of every PASS-th row.
  const int chunk = tid % CHUNKS, row0 = tid / CHUNKS;
  Window windows[cdiv(BM, PASS)];
  UNROLL for (int i = 0; i < cdiv(BM, PASS); i++) windows[i].find(a, m0 + row0 + i * PASS);
  auto copy_image = [&](u32 t) {
    UNROLL for (int piece = 0; piece < 16 / PIECE; piece++) {
      const u32 k = k0 + t * BK + chunk * CHUNK + piece * CHUNK / 2;
      const Tap tap(a, k);
      UNROLL for (int i = 0; i < cdiv(BM, PASS); i++) {
        const int row = row0 + i * PASS;
        const bool is_inside = (M % BM == 0 || m0 + row < M) && (!is_ragged || k < K) && tap.is_inside(a, windows[i]);
        copy<PIECE>(image_ring + t % STAGES * BM * ROW + swizzle(row, chunk) + piece * PIECE,
                    image + (windows[i].origin + tap.offset), is_inside, t < k_tiles && (BM % PASS == 0 || row < BM));
      }
    }
  };
  auto copy_weights = [&](u32 t) {
    const u32 k = k0 + t * BK + chunk * CHUNK;
    UNROLL for (int i = 0; i < cdiv(BN, PASS); i++) {
      const int row = row0 + i * PASS;
      const bool is_inside = (N % BN == 0 || n0 + row < N) && (!is_ragged || k < WEIGHT_DEPTH);
      copy<16>(weight_ring + t % STAGES * BN * ROW + swizzle(row, chunk), weights + int((n0 + row) * WEIGHT_STEP + k),
               is_inside, t < k_tiles && (BN % PASS == 0 || row < BN));
    }
  };

  // In the epilogue a thread owns ITEMS packs. `visit` is called for each, with whether it exists.
  auto each_item = [&](auto visit) {
    auto item = [&](int i) {
      const u32 pack = tid + i * THREADS, row = pack / (BN / WIDTH), column = pack % (BN / WIDTH) * WIDTH;
      const bool is_in_tile = PACKS % THREADS == 0 || pack < PACKS;
      visit(i, row, column, is_in_tile && (M % BM == 0 || m0 + row < M) && (N % BN == 0 || n0 + column < N));
    };
    if constexpr (ITEMS <= 4) {
      UNROLL for (int i = 0; i < ITEMS; i++) item(i);
    } else {
      _Pragma("unroll 4") for (int i = 0; i < ITEMS; i++) item(i);
    }
  };
  const u32 target_row = group * GROUP_ROWS + (DEFERRED ? slice * M : 0) + m0;
  const u32 target_column = group * GROUP_COLUMNS + n0;
  constexpr bool FETCHES_EARLY = ITEMS <= 4 && ITEMS * sizeof(Target) <= 192;
  Target targets[FETCHES_EARLY ? ITEMS : 1];

  // While the kernel before still runs: fill the ring of weights, and pull the others into L2.
  if (!CONSTANT_WEIGHTS) wait_for_inputs();
#if defined SCALES
  for (u32 n = tid; n < BN; n += THREADS) copy<8>(shared_address(scales + n), SCALES + group * N + n0 + n, n0 + n < N);
#endif
  ROLLED for (int t = 0; t < STAGES - 1; t++) copy_weights(t);
  if (CONSTANT_WEIGHTS) {
    const u32 lines = max(int(k_tiles) - STAGES + 1, 0) * ROW / 128;
    ROLLED for (u32 i = m_tile * THREADS + tid; i < BN * lines; i += m_tiles * THREADS) {
      const u32 n = n0 + i / max(lines, 1), k = k0 + (STAGES - 1) * BK + i % max(lines, 1) * 8 * CHUNK;
      if (n < N && k < K) asm volatile("prefetch.global.L2 [%0];" ::"l"(weights + (n * WEIGHT_STEP + k)));
    }
    wait_for_inputs();
  }
  ROLLED for (int t = 0; t < STAGES - 1; t++) {
    copy_image(t);
    commit_copies();
  }
  if constexpr (FETCHES_EARLY)
    each_item([&](int i, u32 row, u32 column, bool exists) {
      if (exists) targets[i].fetch(a, target_row + row, target_column + column);
    });

  const int wn = warp % WN, wm = warp / WN % WM, wk = WK > 1 ? warp / (WN * WM) : 0;
  f32 sums[MI][NI][4] = {};
  ROLLED for (u32 t = 0; t < k_tiles; t++) {
    await_copies<STAGES - 2>();  // tile t is here, and every warp has left tile t - 1
    const u32 image_rows = image_ring + (t % STAGES * BM + wm * MI * 16) * ROW;
    const u32 weight_rows = weight_ring + (t % STAGES * BN + wn * NI * 8) * ROW;
    _Pragma("unroll STEPS_AT_ONCE") for (int step = 0; step < STEPS; step++) {
      const int first = (step * WK + wk) * 4;
      Operand<8> rows[MI];
      UNROLL for (int i = 0; i < MI; i++) {
        u32 words[8];
        ldmatrix(words, image_rows + i * 16 * ROW + swizzle(lane % 16, first + lane / 16));
        ldmatrix(words + 4, image_rows + i * 16 * ROW + swizzle(lane % 16, first + 2 + lane / 16));
        rows[i] = operand(words);
      }
      UNROLL for (int j = 0; j < NI; j++) {
        u32 words[4];
        ldmatrix(words, weight_rows + j * 8 * ROW + swizzle(lane % 8, first + lane / 8));
        const Operand<4> columns = HAS_PACKED_PARTS ? Operand<4>{{words[0], words[2]}, {words[1], words[3]}} : operand(words);
        UNROLL for (int i = 0; i < MI; i++) multiply(sums[i][j], rows[i], columns);
      }
      if (step == 0) {  // behind the first products, so that the tensor cores start at once
        if (STAGES <= k_tiles) copy_image(t + STAGES - 1), copy_weights(t + STAGES - 1);
        commit_copies();
      }
    }
  }
  release_next();

  // The sums pass through shared memory, which joins the WK warps and makes the stores wide.
  __syncthreads();
  f32* own = shared + (wk * BM + wm * MI * 16 + lane / 4) * PITCH + wn * NI * 8 + lane % 4 * 2;
  UNROLL for (int i = 0; i < 2 * MI; i++)
    UNROLL for (int j = 0; j < NI; j++)
      *(float2*)(own + i * 8 * PITCH + j * 8) = {sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]};
  __syncthreads();

  auto staged = [&](u32 row, u32 column) { return (Sums*)(shared + row * PITCH + column); };
  auto of_block = [&](u32 row, u32 column) {
    Sums total = *staged(row, column);
    UNROLL for (int other = 1; other < WK; other++) total += *staged(other * BM + row, column);
    return total;
  };
#if SPLIT > 1 && !DEFERRED
  auto part = [&](u32 which, u32 row, u32 column) {
    return (Sums*)(PARTS + ((which * GROUPS + group) * M + m0 + row) * N + n0 + column);
  };
  each_item([&](int, u32 row, u32 column, bool exists) {
    if (exists) *part(slice, row, column) = of_block(row, column);
  });
  __syncthreads();
  u32 ticket = 0;
  if (tid == 0)  // releases the whole block's parts, acquires those of the others, and wraps to zero
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(ticket) : "l"(TICKETS + tile), "r"(SPLIT - 1) : "memory");
  if (!__syncthreads_or(ticket == SPLIT - 1)) return;
  auto total_of = [&](u32 row, u32 column) {
    Sums total = *part(0, row, column);
    UNROLL for (int which = 1; which < SPLIT; which++) total += *part(which, row, column);
    return total;
  };
#else
  auto total_of = of_block;
#endif

  // The guard. Splitting makes NaN of an infinity, and float16 parts overflow and underflow. So sums
  // that are not finite, or are below their column's floor, are computed again.
  if constexpr (IS_SPLIT) {
    bool has_doubts = false;
    auto is_doubtful = [&](f32 sum, u32 column) {
      return !(fabsf(sum) >= (IS_SCALED ? scales[column].y : 0) && isfinite(sum));
    };
    each_item([&](int, u32 row, u32 column, bool exists) {
      if (!exists) return;
      Sums total = total_of(row, column);
      UNROLL for (int i = 0; i < WIDTH; i++) {
        if (IS_SCALED) total[i] *= scales[column + i].x;
        has_doubts |= is_doubtful(total[i], column + i);
      }
      *staged(row, column) = total;
    });
    if (__any_sync(~0u, has_doubts)) {
      const u32 from = IS_JOINED ? 0 : k0, to = IS_JOINED ? K : min(K, k0 + k_tiles * BK);
      __syncwarp();
      ROLLED for (u32 first = warp * 32; first < PACKS; first += THREADS) {
        auto row = [&](u32 owner) { return (first + owner) / (BN / WIDTH); };
        auto column = [&](u32 owner) { return (first + owner) % (BN / WIDTH) * WIDTH; };
        bool doubts = false;
        if (first + lane < PACKS && m0 + row(lane) < M && n0 + column(lane) < N)
          UNROLL for (int i = 0; i < WIDTH; i++) doubts |= is_doubtful((*staged(row(lane), column(lane)))[i], column(lane) + i);
        for (u32 owners = __ballot_sync(~0u, doubts); owners; owners &= owners - 1) {
          const u32 owner = __ffs(owners) - 1;
          const Sums plain = plain_sums(a, image, weights, group, m0 + row(owner), n0 + column(owner), from, to);
          if (lane == owner) *staged(row(owner), column(owner)) = plain;
        }
      }
    }
  }

  each_item([&](int i, u32 row, u32 column, bool exists) {
    if (!exists) return;
    const Sums total = IS_SPLIT ? *staged(row, column) : total_of(row, column);
    if constexpr (FETCHES_EARLY) Target::store(a, target_row + row, target_column + column, targets[i].value(a, total));
    else finish<Target>(a, target_row + row, target_column + column, total);
  });
}
