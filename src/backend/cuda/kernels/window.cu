// Pools, and convolutions with few inputs in each group. One of MAX_POOL, AVERAGE_POOL and
// CONVOLUTION is defined.
//
// A thread computes WIDTH of the CHANNELS of one pixel. The Image has DEPTH rows for each pixel,
// and the Filter for each tap.

constexpr int WIDTH = Image::WIDTH;
typedef Image::Type Element;

// A small window has no branches, so that all its loads start before any is used.
constexpr bool IS_SMALL = KH * KW * DEPTH <= 9;

// How many taps of a window that begins at `start` lie before `end`.
INLINE int taps_before(int end, int start, int dilation, int taps) {
  return min(int(cdiv(max(end - start, 0), dilation)), taps);
}

KERNEL {
  const u32 index = (blockIdx.x * THREADS + threadIdx.x) * WIDTH;
  const u32 pixel = index / CHANNELS, channel = index % CHANNELS, image = pixel / (OH * OW);
  const int top = pixel / OW % OH * SH - PH, left = pixel % OW * SW - PW;
  const int first_y = taps_before(0, top, DH, KH), end_y = taps_before(H, top, DH, KH);
  const int first_x = taps_before(0, left, DW, KW), end_x = taps_before(W, left, DW, KW);
  wait_for_inputs();
  release_next();
  if (pixel >= PIXELS) return;

  Pack<Element, WIDTH> total;
  UNROLL for (int i = 0; i < WIDTH; i++) total[i] = IDENTITY;
  auto take = [&](int y, int x, int depth) {
    const u32 row = top + y * DH, column = left + x * DW;
    const bool is_inside = !IS_SMALL || (row < H && column < W);
    auto tap = evaluate<Image>(a, (is_inside ? (image * H + row) * W + column : 0) * DEPTH + depth, channel);
#if defined CONVOLUTION
    auto weights = evaluate<Filter>(a, (y * KW + x) * DEPTH + depth, channel);
#endif
    UNROLL for (int i = 0; i < WIDTH; i++) {
#if defined CONVOLUTION
      if (is_inside) total[i] = fma(tap[i], weights[i], total[i]);
#elif defined MAX_POOL
      if (is_inside) total[i] = Max(total[i], tap[i]);
#else
      if (is_inside) total[i] += tap[i];
#endif
    }
  };
  if constexpr (IS_SMALL) {
    UNROLL for (int tap = 0; tap < KH * KW * DEPTH; tap++) take(tap / DEPTH / KW, tap / DEPTH % KW, tap % DEPTH);
  } else {
    for (int y = first_y; y < end_y; y++)
      for (int x = first_x; x < end_x; x++)
        UNROLL for (int depth = 0; depth < DEPTH; depth++) take(y, x, depth);
  }

#if defined AVERAGE_POOL
  const Element count = COUNT_PADDING
      ? Element(taps_before(H + BACK_H, top, DH, KH)) * taps_before(W + BACK_W, left, DW, KW)
      : Element(end_y - first_y) * (end_x - first_x);
  UNROLL for (int i = 0; i < WIDTH; i++) total[i] /= count;
#endif
  finish<Target>(a, pixel, channel, total);
}
