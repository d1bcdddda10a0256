// Binding again and executing allocates nothing, on any thread. This program's malloc counts.

#include "tvm_support.h"

// glibc's own allocator, under the names that it keeps for such wrappers.
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

static long allocations;

static void *counted(void *block) {
  __atomic_add_fetch(&allocations, 1, __ATOMIC_RELAXED);
  return block;
}

void *malloc(size_t size) { return counted(__libc_malloc(size)); }

void *calloc(size_t count, size_t size) { return counted(__libc_calloc(count, size)); }

void *realloc(void *block, size_t size) { return counted(__libc_realloc(block, size)); }

int posix_memalign(void **block, size_t alignment, size_t size) {
  return (*block = counted(__libc_memalign(alignment, size))) == NULL;
}

static long counted_so_far(void) { return __atomic_load_n(&allocations, __ATOMIC_RELAXED); }

enum { LENGTH = 4, WARM_UP = 4 };
static float x[2][LENGTH] = {{1}, {2}}, y[2][LENGTH];

static void expect_steady(void (*one_run)(model, odla_context, int), odla_int64 length) {
  model m = build_model(length, 1);
  odla_context context = new_context();
  for (int i = 0; i < WARM_UP; i++) one_run(m, context, i % 2);
  long before = counted_so_far();
  for (int i = 0; i < 100; i++) one_run(m, context, i % 2);
  CHECK(before > 0 && counted_so_far() == before);
  CHECK(y[0][0] == 2 && y[1][0] == 3);
}

static void by_id(model m, odla_context context, int which) {
  OK(run(m.computation, context, x[which], y[which]));
}

static void with_a_batch_size(model m, odla_context context, int which) {
  int batch = 1 + which;
  OK(odla_SetContextItem(context, ODLA_RUN_BATCH_SIZE, ITEM(batch)));
  by_id(m, context, which);
}

static void by_value_and_unbound(model m, odla_context context, int which) {
  odla_value_type type;
  OK(odla_SetRuntimeShape(context, m.x, shape_of(1, LENGTH, 0)));
  OK(odla_BindToArgument(m.x, x[which], context));
  OK(execute(m.computation, context));
  OK(odla_GetRuntimeValueType(context, m.y, &type));
  OK(odla_GetValueData(m.y, y[which], context));
}

static void in_part(model m, odla_context context, int which) {
  OK(odlax_BindToPartialArgument(ID("x"), x[which], 1 + which, ODLAX_PAD_WITH_LAST, context));
  OK(odla_BindToOutput(m.y, y[which], context));
  OK(execute(m.computation, context));
}

static void binding_a_part(void) { expect_steady(in_part, LENGTH); }

// Runs a computation whose only argument is static.
static void expect_steady_with_static(odla_computation computation) {
  OK(odlax_SetStaticArgument(computation, ID("x"), x[0]));
  odla_context context = new_context();
  for (int i = 0; i < WARM_UP; i++) OK(execute(computation, context));
  long before = counted_so_far();
  for (int i = 0; i < 100; i++) OK(execute(computation, context));
  CHECK(counted_so_far() == before);
}

static void calling_a_custom_kernel(void) {
  odla_computation computation;
  OK(odlax_LoadExtension(MODULES "/extension.so"));
  OK(odla_CreateComputation(&computation));
  odla_values inputs = {1, {odla_CreateArgument(floats(LENGTH), ID("x"))}};
  OK(odla_SetValuesAsOutput(
      odla_CustomOp(inputs, "Scale", NULL, (odla_value_ids){0, {0}}, 2.0, 1)));
  expect_steady_with_static(computation);
}

static void calling_a_tvm_kernel_with_workspaces(void) {
  odla_computation computation;
  const char *json = json_of(ONE_NODE("mirror"));
  write_bytes("graph.json", json, strlen(json));
  OK(odlax_LoadTvmModule("graph.json", LLVM_MODULE, NULL, &computation));
  expect_steady_with_static(computation);
}

static void binding_by_id(void) { expect_steady(by_id, LENGTH); }

static void changing_between_known_batch_sizes(void) { expect_steady(with_a_batch_size, -1); }

static void reading_an_unbound_output(void) { expect_steady(by_value_and_unbound, -1); }

static void count_output(void *calls, odla_value_type type, const void *data) {
  (void)type, (void)data;
  ++*(int *)calls;
}

static void parts_with_a_callback_in_a_shared_arena(void) {
  model m = build_model(LENGTH, 1);
  const odla_uint32 part_of_output[] = {0, 1};
  odla_executable parts[2];
  OK(odla_SetValueAsOutput(odla_Mul(m.x, m.y, NULL)));
  OK(odlax_Configure(m.computation, "{\"memory\": {\"shared_arena\": \"one\"}}"));
  OK(odlax_CompileParts(m.computation, 2, part_of_output, 2, parts));
  odla_context context = new_context();
  int calls = 0;
  long before = 0;
  OK(odla_BindToArgument(m.x, x[0], context));
  OK(odlax_SetOutputCallback(context, m.y, count_output, &calls));
  for (int i = 0; i < 100; i++) {
    if (i == WARM_UP) before = counted_so_far();
    OK(odla_LaunchExecutable(parts[i % 2], context));
  }
  CHECK(counted_so_far() == before && calls == 50);
}

static void training_steps(void) {
  const float rate = 0.5f;
  model m = build_model(LENGTH, 1);
  odla_value scaled = odla_Mul(m.y, odla_CreateVariable(floats(LENGTH), ID("w")), NULL);
  odla_value loss = odla_Dropout(scaled, 0.5f, NULL);
  OK(odlax_MinimizeWithSgd(loss, odla_CreateConstant(floats(1), &rate, NULL), 0.9f, 0));
  odla_context context = new_context();
  by_id(m, context, 0);
  long before = 0;
  for (int step = 0; step < 100; step++) {
    if (step == WARM_UP) before = counted_so_far();
    OK(odla_ExecuteComputation(m.computation, context, ODLA_COMPUTE_TRAINING, NULL));
  }
  CHECK(counted_so_far() == before);
}

// Each run appends to its state, which only allocates when its capacity is used up.
static void growing_a_state(void) {
  odla_computation computation;
  OK(odla_CreateComputation(&computation));
  odla_value past = odla_CreateArgument(floats(-1), ID("past"));
  odla_value next = odla_Relu(odla_CreateArgument(floats(LENGTH), ID("x")), NULL);
  odla_value present = odla_Concat((odla_values){2, {past, next}}, 0, shape_of(1, -1, 0), NULL);
  OK(odla_SetValueAsOutput(present));
  odla_context context = new_context();
  OK(odla_SetRuntimeShape(context, past, shape_of(1, 0, 0)));
  OK(odla_BindToArgument(past, x[0], context));
  OK(odlax_KeepState(context, present, past));
  int allocating = 0;
  for (int i = 0; i < 1000; i++) {
    long before = counted_so_far();
    OK(odla_BindToArgumentById(ID("x"), x[i % 2], context));
    OK(execute(computation, context));
    allocating += counted_so_far() != before;
  }
  CHECK(allocating > 0 && allocating < 20);
}

int main(void) {
  return RUN(binding_by_id) + RUN(changing_between_known_batch_sizes) + RUN(training_steps) +
         RUN(reading_an_unbound_output) + RUN(binding_a_part) + RUN(calling_a_custom_kernel) +
         RUN(parts_with_a_callback_in_a_shared_arena) + RUN(growing_a_state) +
         RUN_IN_FOLDER(calling_a_tvm_kernel_with_workspaces);
}
