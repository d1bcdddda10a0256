// What products and attention share. ARITHMETIC picks how operands are stored and multiplied, and
// sums are always float32.

enum {
  F16,     // float16
  BF16,    // bfloat16
  TF32X3,  // float32, split into two tf32 parts, of which three products are added
  F16X3,   // the same with float16 parts, whose range is narrow
  BF16X3,  // the same with bfloat16 parts, which hold 16 bits between them
};

template <bool, class A, class B> struct Either { typedef A Type; };
template <class A, class B> struct Either<false, A, B> { typedef B Type; };

constexpr bool IS_SPLIT = ARITHMETIC >= TF32X3, HAS_HALF_PARTS = ARITHMETIC > TF32X3;
typedef Either<ARITHMETIC == F16 || ARITHMETIC == F16X3, f16, bf16>::Type Half;
typedef Either<IS_SPLIT, f32, Half>::Type Stored;
constexpr int CHUNK = 16 / sizeof(Stored);  // the elements of one copy
constexpr f32 LOW_SCALE = ARITHMETIC == F16X3 ? 2048 : 1;  // keeps low parts clear of denormals

// ---- Asynchronous copies into shared memory ----

INLINE u32 shared_address(const void* place) { return (u32)__cvta_generic_to_shared(place); }

// Copies if `is_inside`, and else writes zeros and reads nothing. `is_wanted` is a predicate and not
// a branch, so that the compiler can spread the address arithmetic among the products.
template <int BYTES>
INLINE void copy(u32 to, const void* from, bool is_inside, bool is_wanted = true) {
  const u32 size = is_inside ? BYTES : 0;
  if (BYTES == 16)
    asm volatile("{.reg .pred p; setp.ne.u32 p, %3, 0; @p cp.async.cg.shared.global [%0], [%1], 16, %2;}"
                 ::"r"(to), "l"(from), "r"(size), "r"(u32(is_wanted)) : "memory");
  else
    asm volatile("{.reg .pred p; setp.ne.u32 p, %3, 0; @p cp.async.ca.shared.global [%0], [%1], 8, %2;}"
                 ::"r"(to), "l"(from), "r"(size), "r"(u32(is_wanted)) : "memory");
}

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING>
INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
  __syncthreads();
}

INLINE void ldmatrix(u32* words, u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(address) : "memory");
}

// ---- Products ----
// One step multiplies 16 rows by 8 columns over 64 bytes of depth, so every arithmetic has the same
// layout in shared memory. Lane 4g + t holds the sums (g, 2t), (g, 2t + 1), (g + 8, 2t) and
// (g + 8, 2t + 1).

#define MMA(shape)                                                                          \
  asm("mma.sync.aligned." shape " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"    \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                          \
      : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(columns[0]), "r"(columns[1]))

INLINE void mma(f32* sums, const u32* rows, const u32* columns) {
  if (ARITHMETIC == TF32X3) MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
  else if (same<Half, f16>) MMA("m16n8k16.row.col.f32.f16.f16.f32");
  else MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
}

template <int WORDS>  // 8 for the 16 rows, 4 for the 8 columns
struct Operand { u32 high[WORDS], low[WORDS]; };

// Splits words as ldmatrix delivers them.
template <int WORDS>
INLINE Operand<WORDS> operand(const u32 (&words)[WORDS]) {
  Operand<WORDS> parts;
  UNROLL for (int i = 0; i < (HAS_HALF_PARTS ? WORDS / 2 : WORDS); i++) {
    if (!IS_SPLIT) {
      parts.high[i] = words[i];
    } else if (HAS_HALF_PARTS) {  // depths k and k + 4 share a word, in both operands
      const int first = WORDS == 8 ? i / 2 * 4 + i % 2 : 2 * i;
      const f32 x = __uint_as_float(words[first]), y = __uint_as_float(words[first + WORDS / 4]);
      const u32 high = parts.high[i] = to_pair<Half>(x, y);
      parts.low[i] = to_pair<Half>((x - from_pair<Half>(high, 0)) * LOW_SCALE, (y - from_pair<Half>(high, 1)) * LOW_SCALE);
    } else {
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(parts.high[i]) : "f"(__uint_as_float(words[i])));
      parts.low[i] = __float_as_uint(__uint_as_float(words[i]) - __uint_as_float(parts.high[i]));
    }
  }
  return parts;
}

INLINE void multiply(f32* sums, const Operand<8>& rows, const Operand<4>& columns) {
  if (!IS_SPLIT) {
    mma(sums, rows.high, columns.high);
    mma(sums, rows.high + 4, columns.high + 2);
    return;
  }
  // Tensor cores truncate as they add, so the running sums stay outside them.
  f32 small[4] = {}, large[4] = {};
  UNROLL for (int i = 0; i < (HAS_HALF_PARTS ? 1 : 2); i++) {
    mma(small, rows.low + 4 * i, columns.high + 2 * i);
    mma(small, rows.high + 4 * i, columns.low + 2 * i);
    mma(large, rows.high + 4 * i, columns.high + 2 * i);
  }
  UNROLL for (int i = 0; i < 4; i++) sums[i] += fmaf(small[i], 1 / LOW_SCALE, large[i]);
}
