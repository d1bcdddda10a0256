// The elementwise primitives, under their names in the graph. graph/primitive defines them.

#define NUMERIC template <class E> INLINE E

// ---- Conversions ----

// The low bits of x rounded towards zero, as if it saturated at 128 bits.
template <class E>
INLINE u64 low_bits(E x) {
  if (fabs(x) < E(0x1p63)) return i64(x);
  if (!(fabs(x) < E(0x1p127))) return x > 0 ? ~0ull : 0;
  return u64(f64(x) - floor(f64(x) * 0x1p-64) * 0x1p64);
}

template <class To, class From>
INLINE To convert(From x) {
  if constexpr (same<To, From>) {
    return x;
  } else if constexpr (same<From, f16>) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return convert<To>(wide);
  } else if constexpr (same<From, bf16>) {
    return convert<To>(__uint_as_float(u32(x.bits) << 16));
  } else if constexpr (same<To, f16>) {
    f16 narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(f32(x)));
    return narrow;
  } else if constexpr (same<To, bf16>) {
    bf16 narrow;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(f32(x)));
    return narrow;
  } else if constexpr (is_float<From> && !is_float<To> && !same<To, bool>) {
    return To(low_bits(x));
  } else {
    return To(x);
  }
}

// Two 16-bit floats in one word, the first in its low half.
template <class Half>
INLINE u32 to_pair(f32 first, f32 second) {
  u32 pair;
  if (same<Half, f16>) asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  else asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
}

template <class Half>
INLINE f32 from_pair(u32 pair, int which) {
  return convert<f32>(Half{u16(pair >> 16 * which)});
}

template <class To, class From, int COUNT>
INLINE void store_pack(To* place, Pack<From, COUNT> pack) {
  if constexpr ((same<To, f16> || same<To, bf16>) && COUNT > 1) {
    Pack<u32, COUNT / 2> pairs;
    UNROLL for (int i = 0; i < COUNT / 2; i++) pairs[i] = to_pair<To>(pack[2 * i], pack[2 * i + 1]);
    *(decltype(pairs)*)place = pairs;
  } else {
    Pack<To, COUNT> converted;
    UNROLL for (int i = 0; i < COUNT; i++) converted[i] = convert<To>(pack[i]);
    *(decltype(converted)*)place = converted;
  }
}

// ---- Two operands ----

// Signed overflow is undefined in C, and wraps in a graph.
#define WRAPPING(name, op)                    \
  NUMERIC name(E x, E y) {                    \
    if constexpr (is_float<E>) return x op y; \
    else return E(u64(x) op u64(y));          \
  }
WRAPPING(Add, +)
WRAPPING(Sub, -)
WRAPPING(Mul, *)

template <class E> constexpr bool is_signed = E(-1) < E(0);

NUMERIC Div(E x, E y) { return x / y; }
NUMERIC Rem(E x, E y) { return fmod(x, y); }
NUMERIC Mod(E x, E y) {
  E rest = fmod(x, y);
  return rest == 0 ? copysign(E(0), y) : (rest < 0) != (y < 0) ? rest + y : rest;
}
NUMERIC Pow(E x, E y) { return y == 2 ? x * x : y == 3 ? x * x * x : pow(x, y); }

NUMERIC Div(E x, E y, Faults faults) {
  if (y == 0) return faults.report(Fault::DIVISION, x);
  return is_signed<E> && y == E(-1) ? Sub(E(0), x) : E(x / y);
}
NUMERIC Rem(E x, E y, Faults faults) { return Sub(x, Mul(Div(x, y, faults), y)); }
NUMERIC Mod(E x, E y, Faults faults) {
  E rest = Rem(x, y, faults);
  return rest != 0 && (rest < 0) != (y < 0) ? E(rest + y) : rest;
}

template <class E, class Exponent>
INLINE E Pow(E x, Exponent y, Faults faults) {
  if (y < 0 && x == 0) return faults.report(Fault::POWER, y);
  if (y < 0 && x != 1 && !(is_signed<E> && x == E(-1))) return 0;
  E power = 1;
  for (u64 bits = y < 0 ? 0 - u64(y) : u64(y); bits; bits /= 2, x = Mul(x, x))
    if (bits % 2) power = Mul(power, x);
  return power;
}

NUMERIC Max(E x, E y) { return x != x || x > y ? x : y; }
NUMERIC Min(E x, E y) { return x != x || x < y ? x : y; }
INLINE f32 Max(f32 x, f32 y) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}
INLINE f32 Min(f32 x, f32 y) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

NUMERIC PRelu(E x, E y) { return x < 0 ? Mul(x, y) : x; }
NUMERIC And(E x, E y) { return x & y; }
NUMERIC Or(E x, E y) { return x | y; }
NUMERIC Xor(E x, E y) { return x ^ y; }
NUMERIC ShiftLeft(E x, E y) { return u64(y) < 64 ? E(u64(x) << y) : E(0); }
NUMERIC ShiftRight(E x, E y) { return u64(y) < 8 * sizeof(E) ? E(x >> y) : E(-(x < 0)); }
NUMERIC Select(bool condition, E x, E y) { return condition ? x : y; }
template <class E> INLINE bool Equal(E x, E y) { return x == y; }
template <class E> INLINE bool Less(E x, E y) { return x < y; }
template <class E> INLINE bool LessOrEqual(E x, E y) { return x <= y; }

// ---- One operand ----

#define FROM_C(name, function) NUMERIC name(E x) { return function(x); }
FROM_C(Floor, floor) FROM_C(Ceil, ceil) FROM_C(Round, rint) FROM_C(Exp, exp) FROM_C(Log, log)
FROM_C(Sqrt, sqrt) FROM_C(Erf, erf) FROM_C(Sin, sin) FROM_C(Cos, cos) FROM_C(Tan, tan)
FROM_C(Asin, asin) FROM_C(Acos, acos) FROM_C(Atan, atan) FROM_C(Sinh, sinh) FROM_C(Cosh, cosh)
FROM_C(Tanh, tanh) FROM_C(Asinh, asinh) FROM_C(Acosh, acosh) FROM_C(Atanh, atanh)

NUMERIC Neg(E x) {
  if constexpr (is_float<E>) return -x;
  else return Sub(E(0), x);
}
NUMERIC Abs(E x) {
  if constexpr (is_float<E>) return fabs(x);
  else return x < 0 ? Neg(x) : x;
}
NUMERIC Sign(E x) { return x > 0 ? E(1) : x < 0 ? E(-1) : x == 0 ? E(0) : x; }
NUMERIC Clamp(E x, E low, E high) { return Min(Max(x, low), high); }
NUMERIC Reciprocal(E x) { return 1 / x; }
NUMERIC Rsqrt(E x) { return 1 / sqrt(x); }
NUMERIC Sigmoid(E x) { return 1 / (1 + exp(-x)); }
NUMERIC Softplus(E x) { return fmax(x, E(0)) + log1p(exp(-fabs(x))); }
NUMERIC Softsign(E x) { return x / (1 + fabs(x)); }
NUMERIC Silu(E x) { return x * Sigmoid(x); }
NUMERIC Gelu(E x) { return x * fma(erf(x * E(0.70710678118654752)), E(0.5), E(0.5)); }
NUMERIC GeluTanh(E x) { return x * Sigmoid(E(1.5957691216057307) * fma(E(0.044715) * x * x, x, x)); }
NUMERIC HardSigmoid(E x, E alpha, E beta) { return Clamp(fma(alpha, x, beta), E(0), E(1)); }
NUMERIC HardSwish(E x) { return x * Clamp((x + 3) * E(1. / 6), E(0), E(1)); }
NUMERIC LeakyRelu(E x, E alpha) { return x < 0 ? alpha * x : x; }
NUMERIC Elu(E x, E alpha) { return x < 0 ? alpha * expm1(x) : x; }
NUMERIC Snap(E x, E step, E low, E high) {
  return fmin(fmax(E(rintf(f32(x) / f32(step))), low), high) * step + 0;
}
INLINE bool Not(bool x) { return !x; }
template <class E> INLINE bool IsNan(E x) { return x != x; }

// ---- Positions that are data ----

// `place`, moved on to an index that may count from the end. It is -1 once one is out of range.
template <class E>
INLINE int Advance(int place, E index, u32 size, int stride, Faults faults) {
  i64 wide = same<E, u64> && i64(index) < 0 ? 0x7fffffffffffffff : i64(index);
  u64 position = wide < 0 ? wide + size : wide;
  if (position >= size) return faults.report(Fault::INDEX, wide, size) - 1;
  return place < 0 ? -1 : place + int(position) * stride;
}

template <class To, class From>
INLINE To LoadAt(const From* start, int place) { return place < 0 ? To(0) : convert<To>(start[place]); }
