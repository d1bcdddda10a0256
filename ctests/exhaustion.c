// Calls that run out of memory give ODLA_MEM_ERROR, and the next small job works. Each job runs
// with an allocator that fails its first large request, then its second, and so on; and under caps
// on the address space, from none to spare up to enough.

#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "support.h"

// ---- An allocator that fails on request ----

enum { LARGE = 64 << 10 };

// The large request that takes this from 1 to 0 fails.
static long countdown;

static int refuses(size_t size) {
  if (size < LARGE || __atomic_sub_fetch(&countdown, 1, __ATOMIC_RELAXED) != 0) return 0;
  errno = ENOMEM;
  return 1;
}

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

void *malloc(size_t size) { return refuses(size) ? NULL : __libc_malloc(size); }

void *calloc(size_t count, size_t size) {
  return refuses(count * size) ? NULL : __libc_calloc(count, size);
}

void *realloc(void *block, size_t size) {
  return refuses(size) ? NULL : __libc_realloc(block, size);
}

int posix_memalign(void **block, size_t alignment, size_t size) {
  *block = refuses(size) ? NULL : __libc_memalign(alignment, size);
  return *block ? 0 : ENOMEM;
}

void *mmap(void *start, size_t size, int access, int flags, int file, off_t offset) {
  if (refuses(size)) return MAP_FAILED;
  return (void *)syscall(SYS_mmap, start, size, access, flags, file, offset);
}

void *mmap64(void *start, size_t size, int access, int flags, int file, off64_t offset) {
  return mmap(start, size, access, flags, file, offset);
}

// ---- Jobs. Each gives the first status that is no success, and leaves its result in `y`. ----

enum { SIDE = 16, CHANNELS = 128, LENGTH = SIDE * SIDE * CHANNELS, TAPS = 9 * CHANNELS * CHANNELS };
static float x[LENGTH], weights[TAPS], y[LENGTH];
static char file[64], memory[4 << 20];
static const odla_resource_location on_disk = {ODLA_LOCATION_PATH, file, 0};
static const odla_resource_location in_memory = {ODLA_LOCATION_MEMORY, memory, sizeof memory};

static odla_computation computation;
static odla_context context;

#define TRY(call)                                \
  do {                                           \
    odla_status status_ = (call);                \
    if (status_ != ODLA_SUCCESS) return status_; \
  } while (0)

static odla_value_type typed(odla_element_type element, int rank, odla_int64 a, odla_int64 b,
                             odla_int64 c, odla_int64 d) {
  odla_value_type type = {element, {rank, {a, b, c, d}}};
  return type;
}

static odla_value constant(int rank, odla_int64 a, odla_int64 b, odla_int64 c, odla_int64 d) {
  return odla_CreateConstant(typed(ODLA_FLOAT32, rank, a, b, c, d), weights, NULL);
}

static const odla_value_shape INFER = {0, {0}};

static void begin(void) { OK(odla_CreateComputation(&computation)); }

// A convolution, a pool, a product and a softmax, which the kernels compute from packed weights.
static odla_status build_network(void) {
  const odla_uint32 ones[] = {1, 1}, window[] = {3, 3};
  begin();
  odla_value image = odla_CreateArgument(typed(ODLA_FLOAT32, 4, 1, CHANNELS, SIDE, SIDE), ID("x"));
  image = odla_Conv(image, ODLA_CHANNELS_FIRST, 1, constant(4, CHANNELS, CHANNELS, 3, 3), ODLA_OIS,
                    ones, ones, ones, ones, NULL, INFER, NULL);
  image = odla_Mul(image, constant(3, CHANNELS, 1, 1, 0), NULL);
  image = odla_MaxPool(image, ODLA_CHANNELS_FIRST, window, ones, ones, ones, INFER, NULL);
  odla_value rows = odla_Reshape(image, shape_of(2, CHANNELS, SIDE * SIDE), NULL);
  odla_value folded = odla_Tanh(constant(2, SIDE * SIDE, SIDE * SIDE, 0, 0), NULL);
  rows = odla_Gemm(rows, 0, folded, 1, 1, 0, NULL, INFER, NULL);
  return odla_SetValueAsOutput(odla_Softmax(rows, 1, ID("y")));
}

static odla_status building_and_running(void) {
  TRY(build_network());
  return run(computation, context, x, y);
}

static odla_status reading_an_unbound_output(void) {
  odla_value output;
  TRY(build_network());
  TRY(odla_BindToArgumentById(ID("x"), x, context));
  TRY(execute(computation, context));
  TRY(odla_GetOutputFromComputationByIdx(computation, 0, &output));
  return odla_GetValueData(output, y, context);
}

static odla_status in_a_pipeline(void) {
  TRY(build_network());
  TRY(odlax_Configure(computation, "{\"execution_mode\": \"pipeline\"}"));
  return run(computation, context, x, y);
}

// After a run, the weights have to be unpacked.
static odla_status exporting_and_loading(odla_resource_location location) {
  TRY(building_and_running());
  TRY(odla_StoreComputation(location, computation));
  OK(odla_DestroyComputation(computation));
  computation = NULL;
  TRY(odla_LoadComputation(location, &computation));
  return run(computation, context, x, y);
}

static odla_status through_an_onnx_file(void) { return exporting_and_loading(on_disk); }

static odla_status through_onnx_in_memory(void) { return exporting_and_loading(in_memory); }

static odla_status storing_and_loading(odla_resource_location location) {
  odla_executable executable;
  TRY(build_network());
  TRY(odla_CompileComputation(computation, NULL, &executable));
  odla_status status = odla_StoreExecutable(location, executable);
  OK(odla_DestroyExecutable(executable));
  TRY(status);
  TRY(odla_LoadExecutable(location, NULL, &executable));
  OK(odla_BindToArgumentById(ID("x"), x, context));
  OK(odla_BindToOutputById(ID("y"), y, context));
  status = odla_LaunchExecutable(executable, context);
  OK(odla_DestroyExecutable(executable));
  return status;
}

static odla_status through_a_stored_file(void) { return storing_and_loading(on_disk); }

static odla_status through_a_stored_copy(void) { return storing_and_loading(in_memory); }

// Two steps of training, so that the result shows the first one's update.
static odla_status training(void) {
  const float rate = 0.01f;
  const odla_value_type matrix = typed(ODLA_FLOAT32, 2, SIDE * SIDE, SIDE * SIDE, 0, 0);
  begin();
  odla_value rows =
      odla_CreateArgument(typed(ODLA_FLOAT32, 2, CHANNELS, SIDE * SIDE, 0, 0), ID("x"));
  odla_value learnt = odla_CreateVariable(matrix, ID("learnt"));
  odla_value loss = odla_Sigmoid(odla_Gemm(rows, 0, learnt, 0, 1, 0, NULL, INFER, NULL), ID("y"));
  odlax_MinimizeWithSgd(loss, odla_CreateConstant(floats(1), &rate, NULL), 0.9f, 0);
  TRY(odla_SetValueAsOutput(loss));
  TRY(odla_BindToArgumentById(ID("x"), x, context));
  TRY(odla_BindToOutputById(ID("y"), y, context));
  TRY(odla_ExecuteComputation(computation, context, ODLA_COMPUTE_TRAINING, NULL));
  return odla_ExecuteComputation(computation, context, ODLA_COMPUTE_TRAINING, NULL);
}

// Operators that have no kernel, or whose result's size depends on the data.
static odla_status sorting_and_selecting(void) {
  const odla_value_ids no_ids = {0, {NULL}};
  begin();
  odla_value input = odla_CreateArgument(floats(LENGTH), ID("x"));
  odla_value_type values = {ODLA_FLOAT32, INFER}, indices = {ODLA_INT64, INFER};
  odla_value sorted = odla_TopK(input, LENGTH, 1, 1, 0, values, indices, no_ids).values[0];
  odla_value positive = odla_Greater(sorted, odla_Neg(sorted, NULL), NULL);
  TRY(odla_SetValueAsOutput(odla_Compress(sorted, positive, 0, shape_of(1, LENGTH, 0), ID("y"))));
  return run(computation, context, x, y);
}

static odla_status through_strings(void) {
  enum { COUNT = 9000 };
  static const char *texts[COUNT];
  begin();
  odla_value numbers = odla_Cast(odla_CreateArgument(floats(COUNT), ID("x")), ODLA_INT32, NULL);
  odla_value text = odla_Cast(numbers, ODLA_STRING, ID("text"));
  odla_SetValueAsOutput(odla_Cast(text, ODLA_FLOAT32, ID("y")));
  TRY(odla_SetValueAsOutput(text));
  TRY(odla_BindToOutputById(ID("text"), texts, context));
  return run(computation, context, x, y);
}

// An operator call has no status, so its message has to tell.
static odla_status status_of(odla_value value) {
  if (!value) SAYS("could not allocate");
  return value ? ODLA_SUCCESS : ODLA_MEM_ERROR;
}

static odla_status interpreting(void) {
  odla_value input = odla_CreateValue(typed(ODLA_FLOAT32, 2, 128, LENGTH / 128, 0, 0), ID("x"));
  TRY(status_of(input));
  TRY(odla_SetValueData(input, x));
  odla_value product = odla_Gemm(input, 0, input, 1, 1, 0, NULL, INFER, ID("y"));
  TRY(status_of(product));
  return odla_GetValueData(product, y, NULL);
}

static odla_status copying_a_constants_array(void) {
  const char header[64] =
      "{\"x\":{\"dtype\":\"U8\",\"shape\":[131072],\"data_offsets\":[0,131072]}} ";
  const odla_uint64 length = sizeof header;
  FILE *stream = fopen(file, "wb");
  CHECK(stream && fwrite(&length, 8, 1, stream) && fwrite(header, sizeof header, 1, stream));
  CHECK(fwrite(x, sizeof x, 1, stream) && fclose(stream) == 0);

  odla_constants_array constants;
  TRY(odla_LoadConstantsArray(file, &constants));
  odla_status status = odla_StoreConstantsArray(file, constants);
  OK(odla_DestroyConstantsArray(constants));
  TRY(status);
  CHECK((stream = fopen(file, "rb")) && fseek(stream, -(long)sizeof y, SEEK_END) == 0);
  CHECK(fread(y, sizeof y, 1, stream) && fclose(stream) == 0);
  return ODLA_SUCCESS;
}

// ---- The checks ----

static odla_status (*job)(void);
static float expected[LENGTH];

// Runs the job. It gives the usual result, or else ODLA_MEM_ERROR.
static odla_status attempt(void) {
  memset(y, 0, sizeof y);
  context = new_context();
  odla_status status = job();
  CHECK(status == ODLA_SUCCESS || status == ODLA_MEM_ERROR);
  OK(odla_DestroyContext(context));
  if (computation) OK(odla_DestroyComputation(computation));
  computation = NULL;
  return status;
}

// A step that the library does without, for want of memory, may change the rounding.
static void expect_the_usual_result(void) {
  for (int i = 0; i < LENGTH; i++) CHECK(y[i] - expected[i] < 1e-3f && expected[i] - y[i] < 1e-3f);
}

static void expect_a_small_job_to_work(void) {
  float input[2] = {-3, 1}, output[2];
  model small = build_model(2, 1);
  odla_context own = new_context();
  OK(run(small.computation, own, input, output));
  FLOATS(output, 0, 2);
  OK(odla_DestroyContext(own));
  OK(odla_DestroyComputation(small.computation));
}

static void with_each_large_request_failing(void) {
  int refusals = 0;
  OK(attempt());
  memcpy(expected, y, sizeof y);
  for (long nth = 1; countdown <= 0; nth++) {
    countdown = nth;
    if (attempt() == ODLA_SUCCESS) expect_the_usual_result(); else refusals++;
    expect_a_small_job_to_work();
  }
  CHECK(refusals > 0);
}

static void many_batches_of_numbers_take_no_memory(void) {
  int batches = 4096;
  model m = build_model(1, 20);
  OK(odla_SetComputationItem(m.computation, ODLA_BATCHES_PER_STEP, ITEM(batches)));
  countdown = 1;
  OK(run(m.computation, new_context(), x, y));
  CHECK(countdown == 1 && y[batches - 1] == x[batches - 1] + 20);
}

static rlim_t spare;

// The main thread's stack is mapped as it grows, which a cap would stop in any function at all.
static void map_the_stack(void) {
  volatile char stack[256 << 10];
  for (size_t at = sizeof stack; at > 0; at -= 1024) stack[at - 1] = 0;
}

static void with_a_cap(void) {
  map_the_stack();
  long pages = 0;
  FILE *statm = fopen("/proc/self/statm", "r");
  CHECK(statm && fscanf(statm, "%ld", &pages) == 1 && fclose(statm) == 0);
  struct rlimit cap;
  cap.rlim_cur = cap.rlim_max = pages * sysconf(_SC_PAGESIZE) + spare;
  CHECK(setrlimit(RLIMIT_AS, &cap) == 0);
  odla_status status = attempt();
  expect_a_small_job_to_work();
  exit(status);
}

// Each cap gets a new process, in which the library has no memory and no threads yet.
static void under_rising_caps(void) {
  int status = 0;
  for (spare = 256 << 10; spare < 1 << 30; spare += spare / 6) {
    pid_t child = fork();
    if (child == 0) with_a_cap();
    CHECK(waitpid(child, &status, 0) == child);
    if (!WIFEXITED(status)) fprintf(stderr, "with %ld bytes to spare:\n", (long)spare);
    CHECK(WIFEXITED(status));
    if (WEXITSTATUS(status) != ODLA_MEM_ERROR) break;
  }
  CHECK(WEXITSTATUS(status) == ODLA_SUCCESS);
}

#define RUN_JOB(job) run_job(#job, job)

static int run_job(const char *name, odla_status (*chosen)(void)) {
  printf("%s:\n", name);
  job = chosen;
  return RUN(with_each_large_request_failing) + RUN(under_rising_caps);
}

int main(void) {
  for (int i = 0; i < LENGTH; i++) x[i] = (float)(i * 7 % 23 - 11);
  for (int i = 0; i < TAPS; i++) weights[i] = (float)(i * 5 % 17 - 8) / 256;
  snprintf(file, sizeof file, "exhaustion-%d.tmp", (int)getpid());
  setenv("ODLA_LOG", "off", 1);
  int failures = RUN_JOB(building_and_running) + RUN_JOB(reading_an_unbound_output) +
                 RUN_JOB(in_a_pipeline) + RUN_JOB(through_an_onnx_file) +
                 RUN_JOB(through_onnx_in_memory) + RUN_JOB(sorting_and_selecting) +
                 RUN_JOB(through_a_stored_file) + RUN_JOB(through_a_stored_copy) +
                 RUN_JOB(training) + RUN_JOB(through_strings) + RUN_JOB(interpreting) +
                 RUN_JOB(copying_a_constants_array) + RUN(many_batches_of_numbers_take_no_memory);
  remove(file);
  return failures;
}
