// Kernels that are called, and call their host, as TVM's do: through variables like those of its
// llvm target if LLVM is defined, and otherwise by name, like those of its c target.

#include <ODLA/odlax_kernel.h>
#include <string.h>

typedef struct {
  void *sync_handle;
  int32_t num_task;
} group;

#ifdef LLVM
#define HOST(result, name, ...) result (*__##name)(__VA_ARGS__)
#define CALL(name) __##name
#else
#define HOST(result, name, ...) result name(__VA_ARGS__)
#define CALL(name) name
#endif

HOST(void, TVMAPISetLastError, const char *);
HOST(void *, TVMBackendAllocWorkspace, int, int, uint64_t, int, int);
HOST(int, TVMBackendFreeWorkspace, int, int, void *);
HOST(int, TVMBackendParallelLaunch, int (*)(int, group *, void *), void *, int);
HOST(int, TVMBackendParallelBarrier, int, group *);
HOST(int, TVMBackendGetFuncFromEnv, void *, const char *, void **);
HOST(int, TVMFuncCall, void *, void *, int *, int, void *, int *);
void *__tvm_module_ctx;

#define REQUIRE(condition) \
  if (!(condition)) return CALL(TVMAPISetLastError)("Assert fail: " #condition), -1

#define KERNEL(name, count)                                                              \
  static int name##_body(odlax_tensor **t);                                              \
  int name(odlax_tensor **t, int *codes, int n, void *result, int *code, void *handle) { \
    REQUIRE(n == count && result && *code == 4 && !handle);                              \
    for (int i = 0; i < n; i++) {                                                        \
      REQUIRE(codes[i] == 7 && t[i]->device.device_type == 1);                           \
      REQUIRE((uintptr_t)t[i]->data % 128 == 0 && !t[i]->strides && !t[i]->byte_offset); \
    }                                                                                    \
    return name##_body(t);                                                               \
  }                                                                                      \
  static int name##_body(odlax_tensor **t)

#define FLOATS(index) ((float *)t[index]->data)

static int64_t count_of(const odlax_tensor *tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->ndim; axis++) count *= tensor->shape[axis];
  return count;
}

KERNEL(add, 3) {
  REQUIRE(t[0]->dtype.code == ODLAX_FLOAT);
  for (int64_t i = 0; i < count_of(t[2]); i++) FLOATS(2)[i] = FLOATS(0)[i] + FLOATS(1)[i];
  return 0;
}

// Counts on its input and its output having one storage id.
KERNEL(increment, 2) {
  REQUIRE(t[0]->data == t[1]->data);
  for (int64_t i = 0; i < count_of(t[1]); i++) FLOATS(1)[i]++;
  return 0;
}

// Copies a tensor of any type, and gives the code, the bits, the lanes and the rank that it has.
KERNEL(describe, 3) {
  const int32_t facts[] = {t[0]->dtype.code, t[0]->dtype.bits, t[0]->dtype.lanes, t[0]->ndim};
  memcpy(t[1]->data, t[0]->data, count_of(t[0]) * ((facts[1] * facts[2] + 7) / 8));
  memcpy(t[2]->data, facts, sizeof facts);
  return 0;
}

typedef struct {
  odlax_tensor **t;
  float *doubled;
} closure;

// y = 2 reverse(x) + x. The last task fails if x starts with -1, and skips the barrier for -2.
static int mirror_task(int task, group *all, void *data) {
  odlax_tensor **t = ((closure *)data)->t;
  float *doubled = ((closure *)data)->doubled;
  int64_t n = count_of(t[0]), first = n * task / all->num_task,
          end = n * (task + 1) / all->num_task;
  float *own = CALL(TVMBackendAllocWorkspace)(1, 0, sizeof(float[n]), 2, 32);
  REQUIRE(own && own != doubled && (uintptr_t)own % 128 == 0);
  if (task == all->num_task - 1) {
    REQUIRE(FLOATS(0)[0] != -1);
    if (FLOATS(0)[0] == -2) return 0;
  }
  for (int64_t i = first; i < end; i++) doubled[i] = 2 * FLOATS(0)[i];
  CALL(TVMBackendParallelBarrier)(task, all);
  for (int64_t i = first; i < end; i++) own[i] = doubled[n - 1 - i];
  CALL(TVMBackendParallelBarrier)(task, all);
  for (int64_t i = first; i < end; i++) doubled[i] = 0, FLOATS(1)[i] = own[i] + FLOATS(0)[i];
  return CALL(TVMBackendFreeWorkspace)(1, 0, own);
}

static int launch_mirror(odlax_tensor **t, int tasks) {
  closure data = {t, CALL(TVMBackendAllocWorkspace)(1, 0, 4 * count_of(t[0]), 2, 32)};
  if (!data.doubled || CALL(TVMBackendParallelLaunch)(mirror_task, &data, tasks)) return -1;
  return CALL(TVMBackendFreeWorkspace)(1, 0, data.doubled);
}

KERNEL(mirror, 2) { return launch_mirror(t, 0); }

KERNEL(mirror_in_five, 2) { return launch_mirror(t, 5); }

static int count_tasks(int task, group *all, void *data) {
  float *counts = data;
  if (task != 0) return 0;
  if (counts[0] != 0) return counts[1] = all->num_task, 0;
  counts[0] = all->num_task;
  return CALL(TVMBackendParallelLaunch)(count_tasks, data, 0);
}

// Gives the number of tasks in a launch, and in one inside it.
KERNEL(tasks, 2) {
  FLOATS(1)[0] = 0;
  return CALL(TVMBackendParallelLaunch)(count_tasks, t[1]->data, 0);
}

KERNEL(sort_on_the_host, 2) {
  void *function = NULL;
  if (CALL(TVMBackendGetFuncFromEnv)(__tvm_module_ctx, "tvm.contrib.sort", &function)) return -1;
  return CALL(TVMFuncCall)(function, t, NULL, 0, NULL, NULL);
}

KERNEL(greedy, 2) {
  return CALL(TVMBackendAllocWorkspace)(1, 0, (uint64_t)t[0]->ndim << 60, 2, 32) ? 0 : -1;
}

// As TVM compiled them up to 0.6, with three parameters.
int silent(void *arguments, int *codes, int n) { return arguments && codes ? -n : 0; }
