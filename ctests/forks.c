// A child goes on whatever the other threads of its parent were doing at the fork.

#include <ODLA/odlax_kernel.h>

#include "serving.h"

// Runs `body` in a child, which an alarm ends if it hangs.
static void in_child(void (*body)(void)) {
  pid_t child = fork();
  if (child == 0) {
    alarm(60);
    body();
    leave_child();
  }
  CHECK(ends_well(child));
}

static odla_computation computation;

static void expect_factor(float factor) {
  client c;
  join(&c, computation, 3);
  OK(execute(computation, c.context));
  FLOATS(c.y, 3 * factor, factor);
  OK(odla_DestroyContext(c.context));
}

// y = x w, where `w` is a static argument.
static void build_static(odla_value (*first)(odla_value)) {
  computation = new_computation();
  odla_value x = first(odla_CreateArgument(rows_of(-1, 2), ID("x")));
  OK(odla_SetValueAsOutput(product(x, odla_CreateArgument(rows_of(2, 2), ID("w")), "y")));
}

static odla_value relu(odla_value x) { return odla_Relu(x, NULL); }

static void set_weights(void) {
  OK(odlax_SetStaticArgument(computation, ID("w"), (float[]){2, 0, 0, 2}));
}

static void infer(void) { expect_factor(2); }

static void complain(void) { CHECK(odla_DestroyContext(NULL) == ODLA_INVALID_PARAM); }

// The next thread to come here stays until it is released.
static int is_armed;
static sem_t arrived, released;

static void stay(void) {
  if (!__atomic_exchange_n(&is_armed, 0, __ATOMIC_SEQ_CST)) return;
  sem_post(&arrived);
  await(&released);
}

static const char *stay_in_shape_rule(const odlax_call *call) {
  (void)call;
  stay();
  return NULL;
}

static const char *copy(const odlax_call *call) {
  memcpy(call->outputs[0].data, call->inputs[0].data, 2 * sizeof(float));
  return NULL;
}

static void register_kernel(void) {
  odlax_kernel kernel = {ODLAX_KERNEL_VERSION, "Copy", 1, 1, NULL, stay_in_shape_rule, copy, NULL};
  OK(odlax_RegisterKernel(&kernel));
}

static odla_value copied(odla_value x) {
  register_kernel();
  odla_value_ids ids = {1, {NULL}};
  return odla_CustomOp((odla_values){1, {x}}, "Copy", "Copy", ids).values[0];
}

typedef void (*chore)(void);

static void *do_once(void *work) {
  (*(chore *)work)();
  return NULL;
}

static void *do_for_ever(void *work) {
  for (;;) do_once(work);
  return NULL;
}

static chore chores[] = {infer, infer, infer, set_weights, complain, register_kernel};

static void do_every_chore(void) {
  for (size_t i = 0; i < COUNT(chores); i++) chores[i]();
}

static void a_child_of_a_busy_parent_finds_no_lock_held(void) {
  // The complaints are written, but not shown.
  CHECK(freopen("/dev/null", "w", stderr));
  build_static(relu);
  set_weights();
  for (size_t i = 0; i < COUNT(chores); i++) start(do_for_ever, &chores[i]);
  for (int round = 0; round < repeats(15); round++) in_child(do_every_chore);
  leave_child();
}

static void infer_chain(void) { expect_factor(8); }

static void a_child_finds_a_shared_arena_free(void) {
  static chore work = infer_chain;
  mode = "{\"memory\": {\"shared_arena\": \"all\"}}";
  computation = build_chain();
  infer_chain();
  for (int i = 0; i < 3; i++) start(do_for_ever, &work);
  for (int round = 0; round < repeats(300); round++) in_child(infer_chain);
  leave_child();
}

// Forks while another thread stays in the middle of `work`.
static void fork_during(chore work, chore in_the_child) {
  CHECK(sem_init(&arrived, 0, 0) == 0 && sem_init(&released, 0, 0) == 0);
  is_armed = 1;
  pthread_t thread = start(do_once, &work);
  await(&arrived);
  in_child(in_the_child);
  sem_post(&released);
  finish(thread);
}

static void a_child_packs_the_static_arguments_that_its_parent_was_packing(void) {
  build_static(copied);
  set_weights();
  fork_during(infer, infer);
}

static void build_again(void) {
  REFUSED(execute(computation, new_context()), ODLA_FAILURE, "forked");
  OK(odla_DestroyComputation(computation));
  build_static(copied);
  set_weights();
  infer();
}

static void a_child_is_told_of_a_compilation_that_stayed_with_its_parent(void) {
  build_static(copied);
  fork_during(set_weights, build_again);
  infer();
}

static void stay_at_output(void *argument, odla_value_type type, const void *data) {
  (void)argument, (void)type, (void)data;
  stay();
}

static void train(void) {
  client c;
  odla_value y;
  join(&c, computation, 3);
  OK(odla_GetOutputFromComputationByIdx(computation, 0, &y));
  OK(odlax_SetOutputCallback(c.context, y, stay_at_output, NULL));
  OK(odla_ExecuteComputation(computation, c.context, ODLA_COMPUTE_TRAINING, NULL));
  expect_factor(4);
}

static void a_child_trains_without_the_step_that_stayed_with_its_parent(void) {
  computation = new_computation();
  odla_value weight = odla_CreateVariable(floats(1), ID("w"));
  OK(odla_SetValueData(weight, (float[]){2}));
  odla_value x = odla_CreateArgument(rows_of(-1, 2), ID("x"));
  OK(odla_SetValueAsOutput(odla_Mul(x, weight, ID("y"))));
  OK(odlax_UpdateVariable(weight, odla_Add(weight, weight, NULL)));
  fork_during(train, train);
}

int main(void) {
  return RUN_IN_EVERY_MODE(a_child_of_a_busy_parent_finds_no_lock_held) +
         RUN(a_child_finds_a_shared_arena_free) +
         RUN(a_child_packs_the_static_arguments_that_its_parent_was_packing) +
         RUN(a_child_is_told_of_a_compilation_that_stayed_with_its_parent) +
         RUN(a_child_trains_without_the_step_that_stayed_with_its_parent);
}
