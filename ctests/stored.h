// Folders, locations and a model, for the tests of stored executables.

#ifndef STORED_H
#define STORED_H

#include "serving.h"

// Runs a test in an empty working folder, which is removed afterwards.
#define RUN_IN_FOLDER(test) run_in_folder(#test, test)

static inline int run_in_folder(const char *name, void (*test)(void)) {
  char folder[] = "/tmp/odla-test-XXXXXX", command[64];
  CHECK(mkdtemp(folder) && chdir(folder) == 0);
  int failed = run_alone(name, test);
  snprintf(command, sizeof command, "rm -r %s", folder);
  CHECK(chdir("/") == 0 && system(command) == 0);
  return failed;
}

static inline odla_resource_location at_path(const char *path) {
  odla_resource_location location = {ODLA_LOCATION_PATH, path, 0};
  return location;
}

static inline odla_resource_location in_memory(const void *start, size_t size) {
  odla_resource_location location = {ODLA_LOCATION_MEMORY, start, size};
  return location;
}

// y = factor * x on rows of two floats, as a product.
static inline odla_computation build_scaling(float factor) {
  const float weights[] = {factor, 0, 0, factor};
  odla_computation computation = new_computation();
  odla_value x = odla_CreateArgument(rows_of(-1, 2), ID("x"));
  OK(odla_SetValueAsOutput(product(x, odla_CreateConstant(rows_of(2, 2), weights, NULL), "y")));
  return computation;
}

// The executable of a computation, which is destroyed.
static inline odla_executable compiled(odla_computation computation) {
  odla_executable executable;
  OK(odla_CompileComputation(computation, NULL, &executable));
  OK(odla_DestroyComputation(computation));
  return executable;
}

static inline odla_executable loaded(const char *path) {
  odla_executable executable;
  OK(odla_LoadExecutable(at_path(path), NULL, &executable));
  return executable;
}

// A context that has "x" and "y" bound, to `rows` rows.
static inline odla_context bound(int rows, const float *x, float *y) {
  odla_context context = new_context();
  set_rows(context, rows);
  OK(odla_BindToArgumentById(ID("x"), x, context));
  OK(odla_BindToOutputById(ID("y"), y, context));
  return context;
}

// What an executable multiplies a row by.
static inline float factor_of(odla_executable executable) {
  float x[2] = {1, 2}, y[2];
  odla_context context = bound(1, x, y);
  OK(odla_LaunchExecutable(executable, context));
  OK(odla_DestroyContext(context));
  CHECK(y[1] == 2 * y[0]);
  return y[0];
}

static inline int stage_threads(void) {
  char command[80];
  int count = 0;
  snprintf(command, sizeof command, "cat /proc/%d/task/*/comm | grep -c stage", (int)getpid());
  FILE *answer = popen(command, "r");
  CHECK(answer && fscanf(answer, "%d", &count) == 1);
  pclose(answer);
  return count;
}

static inline void flip_byte(const char *path, long offset) {
  FILE *file = fopen(path, "r+b");
  CHECK(file && fseek(file, offset, SEEK_SET) == 0);
  int byte = fgetc(file);
  CHECK(fseek(file, offset, SEEK_SET) == 0 && fputc(byte ^ 1, file) != EOF && fclose(file) == 0);
}

#endif
