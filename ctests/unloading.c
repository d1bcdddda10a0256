// A host that opens the library, runs it on a thread, closes it and lets the thread end.

#include <ODLA/odlax_tvm.h>
#include <dlfcn.h>

#define UNLINKED
#include "support.h"

static void *library;

// The function of that name in `library`.
#define CALL(name) (__extension__(__typeof__(&name)) dlsym(library, #name))

enum { LENGTH = 1 << 18 };

static void *use_and_close(void *unused) {
  static float x[LENGTH] = {-1, 2}, y[LENGTH];
  odla_computation computation;
  odla_context context;
  CHECK((library = dlopen(LIBRARY, RTLD_NOW)) != NULL);
  OK(CALL(odla_CreateComputation)(&computation));
  odla_value input = CALL(odla_CreateArgument)(floats(LENGTH), ID("x"));
  OK(CALL(odla_SetValueAsOutput)(CALL(odla_Relu)(input, ID("y"))));
  OK(CALL(odla_CreateContext)(&context));
  OK(CALL(odla_BindToArgumentById)(ID("x"), x, context));
  OK(CALL(odla_BindToOutputById)(ID("y"), y, context));
  OK(CALL(odla_ExecuteComputation)(computation, context, ODLA_COMPUTE_DEFAULT, NULL));
  FLOATS(y, 0, 2);
  // The message is freed by the library's code, when the thread ends.
  CHECK(CALL(odla_DestroyContext)(NULL) == ODLA_INVALID_PARAM);
  CHECK(dlclose(library) == 0);
  return unused;
}

static void closing_with_live_handles_is_safe(void) {
  for (int round = 0; round < 3; round++) finish(start(use_and_close, NULL));
  // So is forking afterwards, which runs the library's fork handlers.
  pid_t child = fork();
  if (child == 0) leave_child();
  CHECK(ends_well(child));
}

static void a_tvm_module_finds_its_host_in_a_library_that_was_opened_locally(void) {
  const char *path = MODULES "/tvm_c.so";
  CHECK((library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL)) != NULL);
  CHECK(!CALL(UTVMRuntimeDSOModuleCreate)("none.so", 7));
  CHECK(!dlsym(RTLD_DEFAULT, "TVMBackendAllocWorkspace"));
  CHECK(CALL(UTVMRuntimeDSOModuleCreate)(path, strlen(path)));
}

int main(void) {
  return RUN(closing_with_live_handles_is_safe) +
         RUN(a_tvm_module_finds_its_host_in_a_library_that_was_opened_locally);
}
