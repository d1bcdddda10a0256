// What every kernel begins with. There are no include files.
//
// A kernel's source is: its macros, this file, arithmetic.cu, its `Args`, its stages, and its own
// file. A macro that is a size may stand for a field of `a`, so that one kernel serves many shapes.
//
// A stage is a struct that the compiler generates from an elementwise expression over rows and
// columns. It handles WIDTH neighbouring columns at once:
//   fetch(a, row, column)        starts to load the operands
//   value(a, own)                computes from those, and from the kernel's own results
//   store(a, row, column, pack)  writes the result, if the stage is a Target

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
// Without the 1, ptxas spills a few registers so that another block fits a multiprocessor.
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 1) run(const Args a)

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class A> constexpr bool is_float = same<A, f32> || same<A, f64>;

constexpr __device__ u32 cdiv(u32 a, u32 b) { return (a + b - 1) / b; }
constexpr __device__ int least(int a, int b) { return a < b ? a : b; }
constexpr __device__ int most(int a, int b) { return a < b ? b : a; }

// Neighbouring elements, which are loaded and stored together.
template <class E, int COUNT>
struct alignas(least(16, sizeof(E) * COUNT)) Pack {
  E all[COUNT];
  INLINE E& operator[](int i) { return all[i]; }
};

template <class E, int COUNT>
INLINE void operator+=(Pack<E, COUNT>& sum, Pack<E, COUNT> term) {
  UNROLL for (int i = 0; i < COUNT; i++) sum[i] += term[i];
}

template <class Stage, class Arguments>
INLINE auto evaluate(const Arguments& a, u32 row, u32 column) {
  Stage stage;
  stage.fetch(a, row, column);
  return stage.value(a, 0);
}

template <class Stage, class Arguments, class Own>
INLINE void finish(const Arguments& a, u32 row, u32 column, Own own) {
  Stage stage;
  stage.fetch(a, row, column);
  Stage::store(a, row, column, stage.value(a, own));
}

// ---- Dependent launch ----
// Above wait_for_inputs() a kernel reads only weights, and writes no global memory. Every kernel
// calls it, which orders it after all earlier ones. No pointer is `const __restrict__`, since the
// compiler may move such a load above the wait.

INLINE void wait_for_inputs() {
#if DEPENDENT
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel start. That is best done late: after the main loop.
INLINE void release_next() {
#if DEPENDENT
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// ---- Faults ----

// The first fault of a run. It lies in the host's memory; stream.rs has the same record.
struct Fault {
  enum : u32 { NONE, INDEX, DIVISION, POWER, LENGTH };
  u32 kind;
  u64 site;
  i64 value, limit;
};

struct Faults {
  Fault* first;
  u64 site;

  INLINE int report(u32 kind, i64 value, i64 limit = 0) const {
    if (atomicCAS(&first->kind, Fault::NONE, kind) == Fault::NONE)
      first->site = site, first->value = value, first->limit = limit;
    return 0;
  }
};
