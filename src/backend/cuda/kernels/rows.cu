// Kernels that combine the columns of each row of a Source. One of REDUCE, ARG_REDUCE, SCAN,
// SOFTMAX and NORMALIZE is defined.
//
// LANES threads share a row. They are neighbours, unless ACROSS says that rows are neighbours in
// memory. LANES is a power of two, or a multiple of 32.

constexpr int WIDTH = Source::WIDTH, LINES = THREADS / LANES;
typedef Source::Type Element;
typedef Pack<Element, WIDTH> Elements;

INLINE u32 lane() { return ACROSS ? threadIdx.x / LINES : threadIdx.x % LANES; }
INLINE u32 line() { return ACROSS ? threadIdx.x % LINES : threadIdx.x / LANES; }

template <class E>
INLINE E exchange(E own, int distance) {
  union { u32 words[cdiv(sizeof(E), 4)]; E value; } both = {};
  both.value = own;
  UNROLL for (u32& word : both.words) word = __shfl_xor_sync(~0u, word, distance);
  return both.value;
}

// Gives each lane of a row the combination of all their values. Each use needs a closure of its own.
template <class E, class Combine>
INLINE E of_all_lanes(E own, Combine combine) {
  constexpr int IN_WARP = ACROSS ? 1 : least(LANES, 32), PARTS = LANES / IN_WARP;
  UNROLL for (int distance = IN_WARP / 2; distance; distance /= 2)
    own = combine(own, exchange(own, distance));
  if constexpr (PARTS > 1) {
    __shared__ E parts[PARTS][LINES];
    if (lane() % IN_WARP == 0) parts[lane() / IN_WARP][line()] = own;
    __syncthreads();
    own = parts[0][line()];
    _Pragma("unroll 8") for (int part = 1; part < PARTS; part++) own = combine(own, parts[part][line()]);
  }
  return own;
}

#if defined REDUCE

// A long row is cut into SLICES of SLICE columns, each of which gives one row of the Target.
KERNEL {
  const u32 index = blockIdx.x * LINES + line(), row = index / SLICES, first = index % SLICES * SLICE;
  const u32 end = row < ROWS ? min(first + SLICE, COLUMNS) : 0;
  wait_for_inputs();
  Element total = IDENTITY;
  _Pragma("unroll 4") for (u32 column = first + lane() * WIDTH; column < end; column += LANES * WIDTH) {
    Elements x = evaluate<Source>(a, row, column);
    UNROLL for (int i = 0; i < WIDTH; i++) total = REDUCE(total, x[i]);
  }
  release_next();
  total = of_all_lanes(total, [](Element x, Element y) { return REDUCE(x, y); });
  if (row < ROWS && lane() == 0) finish<Target>(a, index, 0, Pack<Element, 1>{total});
}

#elif defined ARG_REDUCE

struct Candidate { Element value; int column; };

INLINE Candidate winner(Candidate x, Candidate y) {
  if (x.column < 0 || y.column < 0) return x.column < 0 ? y : x;
  auto beats = [](Element p, Element q) { return q == q && (p != p || (GREATEST ? p > q : p < q)); };
  if (beats(x.value, y.value)) return x;
  return beats(y.value, x.value) || (y.column > x.column) == LAST ? y : x;
}

KERNEL {
  const u32 row = blockIdx.x * LINES + line(), end = row < ROWS ? COLUMNS : 0;
  wait_for_inputs();
  Candidate best = {0, -1};
  for (u32 column = lane() * WIDTH; column < end; column += LANES * WIDTH) {
    Elements x = evaluate<Source>(a, row, column);
    UNROLL for (int i = 0; i < WIDTH; i++) best = winner(best, {x[i], int(column) + i});
  }
  release_next();
  best = of_all_lanes(best, [](Candidate x, Candidate y) { return winner(x, y); });
  if (row < ROWS && lane() == 0) finish<Target>(a, row, 0, Pack<i64, 1>{best.column});
}

#elif defined SCAN

// Each lane takes a run of columns twice: for its total, and then from the total of those before.
KERNEL {
  __shared__ Element totals[LANES][LINES];
  const u32 row = blockIdx.x * LINES + line(), run = cdiv(COLUMNS, LANES), first = lane() * run;
  const u32 end = row < ROWS ? min(first + run, COLUMNS) : 0;
  wait_for_inputs();
  Element total = IDENTITY;
  for (u32 column = first; column < end; column++) total = SCAN(total, evaluate<Source>(a, row, column)[0]);
  totals[lane()][line()] = total;
  __syncthreads();
  total = IDENTITY;
  for (u32 earlier = 0; earlier < lane(); earlier++) total = SCAN(total, totals[earlier][line()]);
  release_next();
  for (u32 column = first; column < end; column++) {
    const Element before = total;
    total = SCAN(total, evaluate<Source>(a, row, column)[0]);
    finish<Target>(a, row, column, Pack<Element, 1>{EXCLUSIVE ? before : total});
  }
}

#else

typedef Pack<Element, 2> Squares;

// A row that is KEPT has one pack for each lane, which stays in registers. Any other is read again
// in each pass.
KERNEL {
  const u32 row = blockIdx.x * LINES + line(), first = lane() * WIDTH, end = row < ROWS ? COLUMNS : 0;
  wait_for_inputs();
  Elements kept;
  Target target;
  if (KEPT && first < end) target.fetch(a, row, first), kept = evaluate<Source>(a, row, first);
  if (KEPT) release_next();
  auto each_pack = [&](auto visit) {
    if (KEPT && first < end) visit(first, kept);
    if (KEPT) return;
    for (u32 column = first; column < end; column += LANES * WIDTH) visit(column, evaluate<Source>(a, row, column));
  };
  auto fold = [&](auto total, auto combine, auto term) {
    each_pack([&](u32, Elements x) { UNROLL for (int i = 0; i < WIDTH; i++) total = combine(total, term(x[i])); });
    return of_all_lanes(total, combine);
  };
  auto sum = [&](auto term) { return fold(Element(0), [](Element x, Element y) { return x + y; }, term); };

#if defined SOFTMAX
  const Element lowest = __uint_as_float(0xff800000);
  const Element peak = fold(lowest, [](Element x, Element y) { return Max(x, y); }, [](Element x) { return x; });
  // For a logarithm the peaks are counted apart, since the others would be lost beside them.
  const Element total = sum([&](Element x) { return LOG && x - peak == 0 ? 0 : exp(x - peak); });
  const Element peaks = LOG ? sum([&](Element x) { return Element(x - peak == 0); }) : 0;
  const bool is_zeroed = !isfinite(peak) && (peak < 0 ? ZERO_MASKED_ROWS : ZERO_NAN_ROWS);
  const Element factor = LOG ? log1p(total + (peaks - 1)) : 1 / total;
  auto rescale = [&](Element x) { return is_zeroed ? 0 : LOG ? x - peak - factor : exp(x - peak) * factor; };
#else
  const Element mean = CENTRED ? sum([](Element x) { return x; }) / Element(COLUMNS) : 0;
  // The second sum is scaled down, and serves where the first overflows.
  const Element TINY = 0x1p-80;
  const Squares squares = fold(Squares{}, [](Squares x, Squares y) { return x += y, x; }, [&](Element x) {
    return Squares{(x - mean) * (x - mean), ((x - mean) * TINY) * ((x - mean) * TINY)};
  });
  const Element share = 1 / Element(COLUMNS), plain = squares.all[0], scaled = squares.all[1];
  const Element factor = isinf(plain) ? rsqrt(scaled * share) * TINY : rsqrt(fma(plain, share, Element(EPSILON)));
  auto rescale = [&](Element x) { return (x - mean) * factor; };
#endif

  if (!KEPT) release_next();
  each_pack([&](u32 column, Elements x) {
    UNROLL for (int i = 0; i < WIDTH; i++) x[i] = rescale(x[i]);
    if (!KEPT) target.fetch(a, row, column);
    Target::store(a, row, column, target.value(a, x));
  });
}

#endif
