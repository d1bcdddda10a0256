// Checks, a runner and small models, for the C and C++ tests.

#ifndef SUPPORT_H
#define SUPPORT_H

#include <ODLA/odla.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define ID(text) ((odla_value_id)(text))
#define ITEM(variable) ((odla_item_value) & (variable))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static inline void fail(const char *file, int line, const char *what, const char *detail) {
  fprintf(stderr, "%s:%d: failed: %s\n  %s\n", file, line, what, detail);
  _exit(1);
}

// A program that does not link to the library defines UNLINKED.
#ifdef UNLINKED
#define LAST_ERROR ""
#else
#define LAST_ERROR odlax_GetLastError()
#endif

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition, LAST_ERROR))
#define OK(call) CHECK((call) == ODLA_SUCCESS)

// The thread's last message must hold `text`.
#define SAYS(text) CHECK(strstr(odlax_GetLastError(), text))

// The call must return `result`, which is a status or NULL, with a message that holds `text`.
#define REFUSED(call, result, text) (CHECK((call) == (result)), SAYS(text))

// `found` must begin with the listed floats.
#define FLOATS(found, ...)                                   \
  do {                                                       \
    const float expected_[] = {__VA_ARGS__};                 \
    CHECK(memcmp(found, expected_, sizeof(expected_)) == 0); \
  } while (0)

// Valgrind is slow, and the memory of the process is mostly its own.
static inline int under_valgrind(void) {
  return getenv("LD_PRELOAD") && strstr(getenv("LD_PRELOAD"), "vgpreload");
}

// A count of repetitions, of which Valgrind gets a few.
static inline long repeats(long usual) { return under_valgrind() ? 2 + usual / 100 : usual; }

// Ends a child that was forked while other threads ran. What those held is lost to the child, and
// would count as a leak at an ordinary exit.
static inline void leave_child(void) {
  execlp("true", "true", (char *)NULL);
  _exit(1);
}

static inline int ends_well(pid_t child) {
  int status = 1;
  return waitpid(child, &status, 0) == child && status == 0;
}

// Whether ODLA_TEST_DEVICE asks for the tests' models to run on the first GPU.
static inline int tests_a_gpu(void) { return getenv("ODLA_TEST_DEVICE") != NULL; }

static inline odla_device new_gpu(void) {
  odla_device gpu;
  odla_scalar_value driver;
  OK(odla_AllocateDevice(NULL, ODLA_DEVICE_NVIDIA_GPU, 0, &gpu));
  OK(odla_GetDeviceInfo(gpu, ODLA_DEVICE_INFO_DRIVER_VERSION, &driver));
  CHECK(strstr(driver.val_str, "CUDA"));
  return gpu;
}

// Runs a test in a process of its own, since the current computation belongs to the process.
// Gives 1 if it failed.
#define RUN(test) run_alone(#test, test)

static inline int run_alone(const char *name, void (*test)(void)) {
  fflush(stdout);
  pid_t child = fork();
  if (child == 0) {
#ifndef UNLINKED
    if (tests_a_gpu()) OK(odla_SetCurrentDevice(new_gpu()));
#endif
    test();
    exit(0);
  }
  int passed = ends_well(child);
  printf("%s %s\n", passed ? "ok    " : "FAILED", name);
  return !passed;
}

static inline pthread_t start(void *(*body)(void *), void *argument) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, body, argument) == 0);
  return thread;
}

static inline void finish(pthread_t thread) { CHECK(pthread_join(thread, NULL) == 0); }

static inline odla_value_shape shape_of(int rank, odla_int64 first, odla_int64 second) {
  odla_value_shape shape = {rank, {first, second}};
  return shape;
}

static inline odla_value_type vector_of(odla_element_type element, odla_int64 length) {
  odla_value_type type = {element, shape_of(1, length, 0)};
  return type;
}

static inline odla_value_type floats(odla_int64 length) { return vector_of(ODLA_FLOAT32, length); }

// y = relu(x + offset), on vectors of floats.
typedef struct {
  odla_computation computation;
  odla_value x, y;
} model;

static inline model build_model(odla_int64 length, float offset) {
  model made;
  OK(odla_CreateComputation(&made.computation));
  made.x = odla_CreateArgument(floats(length), ID("x"));
  odla_value constant = odla_CreateConstant(floats(1), &offset, ID("offset"));
  made.y = odla_Relu(odla_Add(made.x, constant, ID("sum")), ID("y"));
  OK(odla_SetValueAsOutput(made.y));
  return made;
}

static inline odla_context new_context(void) {
  odla_context context;
  OK(odla_CreateContext(&context));
  return context;
}

static inline odla_device new_device(void) {
  odla_device device;
  OK(odla_AllocateDevice(NULL, ODLA_DEVICE_DEFAULT, 0, &device));
  return device;
}

static inline odla_status execute(odla_computation computation, odla_context context) {
  return odla_ExecuteComputation(computation, context, ODLA_COMPUTE_INFERENCE, NULL);
}

// Binds "x" and "y" and executes, as generated code does in each run.
static inline odla_status run(odla_computation computation, odla_context context, const void *x,
                              void *y) {
  odla_status status = odla_BindToArgumentById(ID("x"), x, context);
  if (status == ODLA_SUCCESS) status = odla_BindToOutputById(ID("y"), y, context);
  return status == ODLA_SUCCESS ? execute(computation, context) : status;
}

// A check on the memory that the process uses.
#define CHECK_MEMORY(condition) CHECK(under_valgrind() || (condition))

// The bytes of this process that are in memory.
static inline long resident_bytes(void) {
  long pages = 0;
  FILE *statm = fopen("/proc/self/statm", "r");
  CHECK(statm && fscanf(statm, "%*d %ld", &pages) == 1);
  fclose(statm);
  return pages * sysconf(_SC_PAGESIZE);
}

#endif
