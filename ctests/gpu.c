// A GPU through ODLA's own calls: devices, their memory, and faults. It is skipped without one.

#include <dlfcn.h>
#include <stdint.h>

#include "serving.h"

enum { SKIPPED = 77, LENGTH = 1024, BYTES = LENGTH * sizeof(float) };

// Makes sure that `count` of something happen in `work`, where a simulated driver counts them.
#define COUNTS(name, count, work)                                    \
  do {                                                               \
    int64_t before_ = driver_counter(name);                          \
    work;                                                            \
    CHECK(before_ < 0 || driver_counter(name) - before_ == (count)); \
  } while (0)

static int64_t driver_counter(const char *name) {
  int64_t (*read)(const char *);
  *(void **)&read = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuStandInCounter");
  return read ? read(name) : -1;
}

static float *on_device(size_t bytes) {
  void *block;
  OK(odla_AllocateDeviceMemory(&block, bytes));
  return block;
}

static float *ramp(void) {
  static float numbers[LENGTH];
  for (int i = 0; i < LENGTH; i++) numbers[i] = (float)i;
  return numbers;
}

static int is_ramp_plus(float *anywhere, float offset) {
  float found[LENGTH];
  OK(odla_CopyMemory(found, anywhere, BYTES, ODLA_MEMCPY_D2H));
  for (int i = 0; i < LENGTH; i++) {
    if (found[i] != (float)i + offset) return 0;
  }
  return 1;
}

static int runs_on_gpu(void *runnable) {
  const char *info;
  OK(odlax_GetCompilationInfo(runnable, &info));
  return strstr(info, "\"device\":\"cuda\"") != NULL;
}

static void the_device_describes_the_gpu(void) {
  odla_device gpu = new_gpu(), other;
  odla_scalar_value uuid, before, after, total;
  OK(odla_GetDeviceInfo(gpu, ODLA_DEVICE_INFO_DEV_UUID, &uuid));
  CHECK(strncmp(uuid.val_str, "GPU-", 4) == 0 && strlen(uuid.val_str) == 40);
  OK(odla_GetDeviceInfo(gpu, ODLA_DEVICE_INFO_USED_MEMORY, &before));
  on_device(64 << 20);
  OK(odla_GetDeviceInfo(gpu, ODLA_DEVICE_INFO_USED_MEMORY, &after));
  OK(odla_GetDeviceInfo(gpu, ODLA_DEVICE_INFO_TOTAL_MEMORY, &total));
  CHECK(after.val_int64 - before.val_int64 >= 64 << 20 && after.val_int64 < total.val_int64);
  REFUSED(odla_AllocateDevice(NULL, ODLA_DEVICE_NVIDIA_GPU, 99, &other), ODLA_INVALID_PARAM,
          "found 99");
}

static void the_device_of_a_call_counts(void) {
  odla_device gpu = new_gpu(), cpu;
  odla_executable for_gpu, for_cpu, loaded;
  OK(odla_AllocateDevice(NULL, ODLA_DEVICE_INTEL_X86, 0, &cpu));
  OK(odla_SetCurrentDevice(NULL));
  model m = build_model(LENGTH, 1);
  OK(odla_CompileComputation(m.computation, cpu, &for_cpu));
  OK(odla_CompileComputation(m.computation, gpu, &for_gpu));
  CHECK(runs_on_gpu(for_gpu) && !runs_on_gpu(for_cpu));

  static char stored[1 << 20];
  odla_resource_location place = {ODLA_LOCATION_MEMORY, stored, sizeof stored};
  OK(odla_StoreExecutable(place, for_cpu));
  OK(odla_LoadExecutable(place, gpu, &loaded));
  CHECK(runs_on_gpu(loaded));
  OK(odla_StoreExecutable(place, for_gpu));
  OK(odla_LoadExecutable(place, cpu, &loaded));
  CHECK(!runs_on_gpu(loaded));

  float y[LENGTH];
  odla_context context = new_context();
  OK(odla_BindToArgument(m.x, ramp(), context));
  OK(odla_BindToOutput(m.y, y, context));
  OK(odla_ExecuteComputation(m.computation, context, ODLA_COMPUTE_INFERENCE, gpu));
  CHECK(is_ramp_plus(y, 1) && runs_on_gpu(m.computation));
  REFUSED(odla_ExecuteComputation(m.computation, context, ODLA_COMPUTE_INFERENCE, cpu),
          ODLA_INVALID_PARAM, "compiled for the device cuda:0");
}

static void a_steady_run_is_one_launch_in_place(void) {
  model m = build_model(LENGTH, 1);
  odla_context context = new_context();
  float *x = on_device(BYTES), *y = on_device(BYTES);
  OK(odla_CopyMemory(x, ramp(), BYTES, ODLA_MEMCPY_H2D));
  OK(run(m.computation, context, x, y));
  const char *nothing[] = {"kernel_launches", "graph_instantiations", "allocations",
                           "host_allocations", "modules_loaded", "copies"};
  for (size_t i = 0; i < COUNT(nothing); i++) {
    COUNTS(nothing[i], 0, OK(run(m.computation, context, x, y)));
  }
  COUNTS("graph_launches", 1, OK(run(m.computation, context, x, y)));
  CHECK(is_ramp_plus(y, 1));
}

// Buffers on the host, on the device, pinned, off the alignment of a vector, and over each other.
static void buffers_may_be_anywhere(void) {
  void *pinned;
  float pageable[LENGTH];
  OK(odla_AllocateHostMemory(&pinned, BYTES));
  float *places[] = {pageable, pinned, on_device(BYTES), on_device(BYTES + 4) + 1, on_device(BYTES)};
  const char *devices[] = {"{\"device\": \"cuda\"}", "{\"device\": \"cpu\"}"};
  for (size_t device = 0; device < COUNT(devices); device++) {
    model m = build_model(LENGTH, 2);
    OK(odlax_Configure(m.computation, devices[device]));
    odla_context context = new_context();
    for (size_t pair = 0; pair < COUNT(places) * COUNT(places); pair++) {
      float *x = places[pair / COUNT(places)], *y = places[pair % COUNT(places)];
      OK(odla_CopyMemory(x, ramp(), BYTES, ODLA_MEMCPY_H2D));
      OK(run(m.computation, context, x, y));
      CHECK(is_ramp_plus(y, 2));
    }
  }
  OK(odla_FreeHostMemory(pinned));
  OK(odla_FreeDeviceMemory(places[2]));
  REFUSED(odla_FreeDeviceMemory(places[2]), ODLA_INVALID_PARAM, "freed already");
}

static void values_are_copied_to_and_from_the_device(void) {
  float *block = on_device(BYTES + 16);
  OK(odla_CopyMemory(block, ramp(), BYTES, ODLA_MEMCPY_H2D));
  OK(odla_CopyMemory(block + 4, block, BYTES, ODLA_MEMCPY_D2D));
  odla_value value = odla_CreateValue(floats(LENGTH), ID("value"));
  OK(odla_SetValueData(value, block + 4));
  OK(odla_GetValueData(value, block, NULL));
  CHECK(is_ramp_plus(block, 0));
}

static void merged_requests_take_device_buffers(void) {
  client stopper, clients[3];
  float *places = on_device(sizeof(float[3][4]));
  mode = PARALLEL;
  plug(&stopper, build_chain());
  for (int i = 0; i < 3; i++) {
    join(&clients[i], stopper.computation, (float)i);
    OK(odla_CopyMemory(places + 4 * i, clients[i].x, sizeof clients[i].x, ODLA_MEMCPY_H2D));
    OK(odla_BindToArgumentById(ID("x"), places + 4 * i, clients[i].context));
    OK(odla_BindToOutputById(ID("y"), places + 4 * i + 2, clients[i].context));
    OK(submit(&clients[i]));
  }
  unplug(&stopper);
  for (int i = 0; i < 3; i++) {
    OK(outcome(&clients[i]));
    OK(odla_CopyMemory(clients[i].y, places + 4 * i + 2, sizeof clients[i].y, ODLA_MEMCPY_D2H));
    CHECK(is_served(&clients[i]));
  }
  CHECK(counter(stopper.computation, "merged") == 3);
}

static void a_loop_keeps_its_values_on_the_device(void) {
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(floats(LENGTH), ID("x"));
  odla_int64 trips = 20;
  OK(odla_BeginLoop(odla_CreateArgument(vector_of(ODLA_INT64, 1), ID("trips")), NULL));
  odla_values next = {1, {odla_Add(odla_CreateLoopVariable(x, NULL), constant(1), NULL)}};
  OK(odla_SetValuesAsOutput(odla_EndLoop(NULL, next, NULL, (odla_value_ids){1, {ID("y")}})));
  odla_context context = new_context();
  OK(odla_BindToArgumentById(ID("trips"), &trips, context));
  float y[LENGTH];
  OK(run(computation, context, ramp(), y));
  COUNTS("bytes_to_host", BYTES, OK(run(computation, context, ramp(), y)));
  COUNTS("bytes_to_device", BYTES, OK(run(computation, context, ramp(), y)));
  COUNTS("allocations", 0, OK(run(computation, context, ramp(), y)));
  CHECK(is_ramp_plus(y, 20));
}

static void weights_are_uploaded_once_for_all_contexts_and_shapes(void) {
  static float weights[64 * 64], x[5 * 64], y[5 * 64];
  odla_computation computation = new_computation();
  odla_value rows = odla_CreateArgument(rows_of(-1, 64), ID("x"));
  OK(odla_SetValueAsOutput(product(rows, odla_CreateConstant(rows_of(64, 64), weights, NULL), "y")));
  odla_context contexts[] = {new_context(), new_context()};
  for (size_t i = 0; i < COUNT(contexts); i++) {
    set_rows(contexts[i], 1);
    OK(run(computation, contexts[i], x, y));
  }
  set_rows(contexts[1], 5);
  COUNTS("bytes_to_device", (int64_t)sizeof x, OK(run(computation, contexts[1], x, y)));
  set_rows(contexts[0], 3);
  COUNTS("modules_loaded", 0, OK(run(computation, contexts[0], x, y)));
}

static void an_index_out_of_range_fails_only_its_run(void) {
  odla_computation computation = new_computation();
  odla_value table = odla_CreateConstant(floats(LENGTH), ramp(), NULL);
  odla_value indices = odla_CreateArgument(vector_of(ODLA_INT32, 2), ID("x"));
  OK(odla_SetValueAsOutput(odla_Gather(table, indices, 0, shape_of(1, 2, 0), ID("y"))));
  odla_context context = new_context();
  odla_int32 wrong[] = {3, 1 << 30}, right[] = {3, -1};
  float y[2];
  REFUSED(run(computation, context, wrong, y), ODLA_INVALID_PARAM,
          "node \"y\": index 1073741824 is out of range for a dimension of size 1024");
  OK(run(computation, context, right, y));
  FLOATS(y, 3, LENGTH - 1);
}

static void exhausted_memory_fails_only_what_is_too_large(void) {
  enum { LARGE = 16 << 20 };
  model m = build_model(-1, 1);
  odla_context context = new_context();
  float *x = calloc(LARGE, sizeof(float)), y[LENGTH];
  set_rows(context, LENGTH);
  OK(run(m.computation, context, ramp(), y));
  void *block;
  for (size_t size = (size_t)1 << 38; size >= LARGE; size /= 2) {
    while (odla_AllocateDeviceMemory(&block, size) == ODLA_SUCCESS) continue;
  }
  set_rows(context, LARGE);
  REFUSED(run(m.computation, context, x, x), ODLA_MEM_ERROR, "the GPU is out of memory");
  set_rows(context, LENGTH);
  OK(run(m.computation, context, ramp(), y));
  CHECK(is_ramp_plus(y, 1));
  free(x);
}

static void the_cpu_works(void) {
  model m = build_model(LENGTH, 3);
  float y[LENGTH];
  OK(odlax_Configure(m.computation, "{\"device\": \"cpu\"}"));
  OK(run(m.computation, new_context(), ramp(), y));
  CHECK(is_ramp_plus(y, 3));
}

// Far too small a buffer makes a kernel read memory that is not there.
static void after_a_sticky_error_only_the_cpu_works(void) {
  model m = build_model(-1, 1);
  odla_context context = new_context();
  float *x = on_device(BYTES), *y = on_device(256 << 20), small[LENGTH];
  set_rows(context, 64 << 20);
  REFUSED(run(m.computation, context, x, y), ODLA_FAILURE, "CUDA_ERROR_ILLEGAL_ADDRESS");
  set_rows(context, LENGTH);
  REFUSED(run(m.computation, context, ramp(), small), ODLA_FAILURE, "needs a new process");
  REFUSED(odla_CopyMemory(small, x, BYTES, ODLA_MEMCPY_D2H), ODLA_FAILURE, "needs a new process");
  OK(odla_DestroyContext(context));
  OK(odla_DestroyComputation(m.computation));
  the_cpu_works();
}

static void after_a_fork_only_the_cpu_works(void) {
  model m = build_model(LENGTH, 1);
  odla_context context = new_context();
  float *x = on_device(BYTES), y[LENGTH];
  OK(run(m.computation, context, ramp(), y));
  pid_t child = fork();
  if (child == 0) {
    REFUSED(run(m.computation, context, ramp(), y), ODLA_FAILURE, "after a fork");
    REFUSED(odla_CopyMemory(y, x, BYTES, ODLA_MEMCPY_D2H), ODLA_FAILURE, "after a fork");
    OK(odla_DestroyContext(context));
    OK(odla_DestroyComputation(m.computation));
    the_cpu_works();
    leave_child();
  }
  CHECK(ends_well(child));
  OK(run(m.computation, context, ramp(), y));
  CHECK(is_ramp_plus(y, 1));
}

int main(void) {
  if (!tests_a_gpu()) return SKIPPED;
  return RUN(the_device_describes_the_gpu) + RUN(the_device_of_a_call_counts) +
         RUN(a_steady_run_is_one_launch_in_place) + RUN(buffers_may_be_anywhere) +
         RUN(values_are_copied_to_and_from_the_device) + RUN(merged_requests_take_device_buffers) +
         RUN(a_loop_keeps_its_values_on_the_device) +
         RUN(weights_are_uploaded_once_for_all_contexts_and_shapes) +
         RUN(an_index_out_of_range_fails_only_its_run) +
         RUN(exhausted_memory_fails_only_what_is_too_large) +
         RUN(after_a_sticky_error_only_the_cpu_works) + RUN(after_a_fork_only_the_cpu_works);
}
