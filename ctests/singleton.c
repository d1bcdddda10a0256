// The current computation: who shares it, and when a new one starts.

#include "support.h"

static const float X[] = {-3, 0, 2};

static void on_another_thread(void *(*body)(void *), void *argument) {
  finish(start(body, argument));
}

static void *create(void *computation) {
  OK(odla_CreateComputation(computation));
  return NULL;
}

static void it_is_the_same_until_it_has_an_output_or_fails(void) {
  odla_computation first, again, elsewhere, next, last;
  create(&first);
  odla_value x = odla_CreateArgument(floats(3), ID("x"));
  create(&again);
  on_another_thread(create, &elsewhere);
  CHECK(again == first && elsewhere == first);
  OK(odla_SetValueAsOutput(x));
  create(&next);
  CHECK(next != first && odla_Relu(NULL, NULL) == NULL);
  create(&last);
  CHECK(last != next && last != first);
}

static void two_models_share_their_ids(void) {
  model a = build_model(3, 1), b = build_model(3, 10);
  odla_context for_a = new_context(), for_b = new_context();
  float y[3];
  OK(run(a.computation, for_a, X, y));
  FLOATS(y, 0, 1, 3);
  OK(run(b.computation, for_b, X, y));
  FLOATS(y, 7, 10, 12);
  OK(odla_DestroyComputation(b.computation));
  OK(run(a.computation, for_b, X, y));
  FLOATS(y, 0, 1, 3);
}

static void an_earlier_one_can_be_made_active(void) {
  model a = build_model(3, 1), b = build_model(3, 10);
  odla_uint32 outputs;
  OK(odla_SetActiveComputation(a.computation));
  OK(odla_SetValueAsOutput(odla_Add(a.x, a.y, ID("z"))));
  OK(odla_GetNumOfOutputsFromComputation(a.computation, &outputs));
  CHECK(outputs == 2);
  REFUSED(odla_Add(a.x, b.x, ID("mixed")), NULL, "\"x\" belongs to another computation");
}

static void *build_another(void *unused) {
  build_model(3, 10);
  return unused;
}

static void a_thread_keeps_acting_on_its_own(void) {
  model mine = build_model(3, 1);
  on_another_thread(build_another, NULL);
  CHECK(odla_Relu(mine.y, ID("more")) != NULL);
}

static void *add_the_output(void *x) {
  OK(odla_SetValueAsOutput(odla_Relu(x, ID("y"))));
  return NULL;
}

static void a_thread_may_finish_what_another_created(void) {
  odla_computation computation;
  float y[3];
  create(&computation);
  on_another_thread(add_the_output, odla_CreateArgument(floats(3), ID("x")));
  OK(run(computation, new_context(), X, y));
  FLOATS(y, 0, 0, 2);
}

static void *create_and_build(void *made) {
  *(model *)made = build_model(3, 1);
  return NULL;
}

static void two_creators_never_merge_their_graphs(void) {
  odla_computation computation;
  model theirs;
  create(&computation);
  on_another_thread(create_and_build, &theirs);
  CHECK(theirs.computation == computation);
  REFUSED(odla_CreateArgument(floats(3), ID("mine")), NULL, "two threads");
  REFUSED(odla_BindToArgument(theirs.x, X, new_context()), ODLA_FAILURE, "two threads");
}

static void *run_theirs(void *made) {
  float y[3];
  OK(run(((model *)made)->computation, new_context(), X, y));
  FLOATS(y, 0, 1, 3);
  return NULL;
}

static void a_creator_that_comes_too_late_does_not_run_the_others_model(void) {
  odla_computation computation;
  model theirs;
  float y[3];
  create(&computation);
  on_another_thread(create_and_build, &theirs);
  on_another_thread(run_theirs, &theirs);
  REFUSED(odla_CreateArgument(floats(3), ID("x")), NULL, "two threads");
  REFUSED(run(computation, new_context(), X, y), ODLA_FAILURE, "two threads");
  on_another_thread(run_theirs, &theirs);
}

static void one_that_has_run_cannot_be_changed_or_failed(void) {
  model m = build_model(3, 1);
  run_theirs(&m);
  REFUSED(odla_Relu(m.x, ID("late")), NULL, "has run");
  REFUSED(odla_SetValueAsOutput(m.x), ODLA_INVALID_PARAM, "has run");
  CHECK(odla_Relu(NULL, NULL) == NULL && odla_CreateArgument(floats(1), NULL) == NULL);
  run_theirs(&m);
}

static void a_failure_leaves_the_others_alone(void) {
  model good = build_model(3, 1);
  odla_computation bad;
  create(&bad);
  odla_CreateArgument(floats(3), ID("x"));
  CHECK(odla_Relu(NULL, NULL) == NULL);
  run_theirs(&good);
}

static void destroying_the_current_one_leaves_none(void) {
  build_model(3, 1);
  OK(odla_DestroyComputation(build_model(3, 10).computation));
  float y[3];
  OK(odla_GetValueData(odla_Relu(odla_CreateConstant(floats(3), X, NULL), NULL), y, NULL));
  FLOATS(y, 0, 0, 2);
}

int main(void) {
  return RUN(it_is_the_same_until_it_has_an_output_or_fails) + RUN(two_models_share_their_ids) +
         RUN(an_earlier_one_can_be_made_active) + RUN(a_thread_keeps_acting_on_its_own) +
         RUN(a_thread_may_finish_what_another_created) +
         RUN(two_creators_never_merge_their_graphs) +
         RUN(a_creator_that_comes_too_late_does_not_run_the_others_model) +
         RUN(one_that_has_run_cannot_be_changed_or_failed) +
         RUN(a_failure_leaves_the_others_alone) + RUN(destroying_the_current_one_leaves_none);
}
