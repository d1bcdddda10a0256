// The C++ interface of odla.hpp.

#include <ODLA/odla.hpp>
#include <array>

#include "support.h"

using Floats = std::vector<float>;

// The statement must throw an odla::Error with this status, whose message holds `text`.
#define THROWS(statement, expected, text)                                       \
  try {                                                                         \
    statement;                                                                  \
    fail(__FILE__, __LINE__, #statement, "nothing was thrown");                 \
  } catch (const odla::Error &error) {                                          \
    if (error.status() != (expected) || !strstr(error.what(), text)) {          \
      fail(__FILE__, __LINE__, #statement, error.what());                       \
    }                                                                           \
  }
#define INVALID(statement, text) THROWS(statement, ODLA_INVALID_PARAM, text)

// y = relu(sum), where sum = x + 1.
static odla::Computation shifted(odla_int64 length) {
  return odla::Computation(build_model(length, 1).computation);
}

// A model whose output "y" is what `body` makes of its input "x".
template <class Body>
static odla::Executable compile(odla_value_type type, Body body) {
  odla::Computation computation = odla::Computation::create();
  odla_SetValueAsOutput(body(odla_CreateArgument(type, ID("x"))));
  return computation.compile();
}

static odla::Executable identity(odla_element_type element, odla_value_shape shape) {
  return compile({element, shape},
                 [](odla_value x) { return odla_Reshape(x, shape_of(1, -1, 0), ID("y")); });
}

static Floats result(const odla::Executable &executable, const Floats &x, const char *name = "y") {
  odla::Context context(executable);
  context.bind("x", x);
  context.run();
  return context.output<float>(name);
}

static void a_model_loads_and_runs(void) {
  odla::Context context(odla::Computation::load(DIGITS_DIR "/digits.onnx").compile());
  Floats images(2 * 64);
  for (int row = 0; row < 8; row++) images[64 + row * 8 + 3] = images[64 + row * 8 + 4] = 1;
  context.bind("image", images);
  context.run();
  CHECK(context.output_shape("probabilities") == (odla::Shape{2, 10}));
  CHECK(context.output<float>("probabilities")[10 + 1] > 0.9f);
  const odla::Port &input = context.executable().inputs().at(0);
  CHECK(input.name == "image" && input.element_type == ODLA_FLOAT32);
  CHECK(input.shape == (odla::Shape{-1, 64}));
}

static void exceptions_carry_the_librarys_messages(void) {
  THROWS(odla::Computation::load("absent.onnx"), ODLA_FILE_NOT_EXIST, "absent.onnx");
  INVALID(odla::Computation::from_bytes("text", 4), "not an ONNX model");
  INVALID(shifted(2).configure("{\"threads\": 0}"), "\"threads\"");
  INVALID(odla::Context(shifted(2).compile()).run(), "nothing is bound");
  auto clash = [](odla_value x) { return odla_Add(x, odla_CreateArgument(floats(3), 0), ID("y")); };
  INVALID(compile(floats(2), clash), "do not broadcast");
}

static bool is_alive(odla_executable handle) {
  odla_uint32 count;
  return odla_GetNumOfArgsFromExecutable(handle, &count) == ODLA_SUCCESS;
}

static void the_last_reference_releases(void) {
  odla_executable handle;
  {
    odla::Executable first = shifted(1).compile(), second = shifted(2).compile();
    odla_executable replaced = second.get();
    handle = first.get();
    second = first;
    CHECK(!is_alive(replaced) && second.get() == handle);
    odla::Executable third = odla::Executable::retain(handle), fourth = std::move(first);
    odla::Context context(std::move(second));
    CHECK(third.release() == handle && !third.get() && !first.get());
  }
  CHECK(result(odla::Executable(handle), {2}) == Floats{3});
  CHECK(!is_alive(handle));

  odla_computation computation = shifted(1).get();
  CHECK(odla_DestroyComputation(computation) == ODLA_INVALID_PARAM);
  OK(odla_DestroyComputation(shifted(1).release()));
}

static void an_executable_is_stored_and_loaded(void) {
  std::string path = "wrappers-" + std::to_string(getpid()) + ".odla";
  shifted(-1).compile().store(path);
  odla::Executable loaded = odla::Executable::load(path);
  CHECK(result(odla::Executable::load_trusted(path), {4}) == Floats{5});
  CHECK(unlink(path.c_str()) == 0);
  CHECK(result(loaded, {-3, 1, 2}) == (Floats{0, 2, 3}));
}

static void a_wrong_input_shows_both_sides_and_changes_nothing(void) {
  odla::Context context(identity(ODLA_FLOAT32, shape_of(2, -1, 2)));
  const float good[4] = {1, 2, 3, 4};
  std::array<float, 3> odd = {};
  std::vector<double> wide(4);
  context.bind("x", good);
  INVALID(context.bind("z", good), "no input is named \"z\": the model has \"x\" float32[?, 2]");
  INVALID(context.bind("x", wide), "expected float32, found float64");
  INVALID(context.bind("x", odd), "expected a multiple of 2 elements, found 3");
  INVALID(context.bind("x", odd, {1, 3}), "float32[?, 2]: it cannot have the shape [1, 3]");
  INVALID(context.bind("x", odd, {2, 2}), "expected 4 elements for the shape [2, 2], found 3");
  INVALID(context.bind("x", odd, {INT64_MAX, 2}), "found 3");
  INVALID(context.bind("x", odla::Span<float>(nullptr, 2)), "NULL");
  context.run();
  CHECK(context.output<float>("y") == (Floats{1, 2, 3, 4}));
  INVALID(context.output<int>("y"), "expected float32, found int32");

  odla::Context open(identity(ODLA_FLOAT32, shape_of(2, -1, -1)));
  INVALID(open.bind("x", good), "bind it with one");
  open.bind("x", odla::Span<const float>(good, 3), {3, 1});
  CHECK(open.output_shape("y") == odla::Shape{3});
}

static void an_output_is_never_written_past_its_end(void) {
  Floats x = {1, 2, 3}, y(3, -1);
  INVALID(odla::Context(shifted(4).compile()).bind_output("y", y), "4 elements for the shape [4]");

  odla::Context context(shifted(-1).compile());
  context.bind_output("y", odla::Span<float>(y.data(), 2));
  INVALID(context.run(), "nothing is bound");
  context.bind("x", odla::Span<float>(x.data(), 2));
  context.run();
  context.bind("x", x);
  INVALID(context.run(), "the shape [3] overflows a buffer of 2 elements");
  INVALID(context.run_async().get(), "a buffer of 2");
  CHECK(y == (Floats{2, 3, -1}));
  context.bind_output("y", y);
  context.run();
  CHECK(y == (Floats{2, 3, 4}));
}

static void a_trimmed_executable_is_checked_too(void) {
  odla::Executable executable = shifted(-1).compile();
  Floats one = {1}, two = {1, 2}, three = {1, 2, 3}, y(1);
  CHECK(result(executable, one).size() == 1 && result(executable, two).size() == 2);
  executable.trim();
  odla::Context context(executable);
  context.bind("x", one);
  context.bind_output("y", y);
  context.run();
  CHECK(y == Floats{2});
  context.bind("x", three);
  THROWS(context.run(), ODLA_FAILURE, "trimmed");
  context.bind("x", two);
  INVALID(context.run(), "the shape [2] overflows a buffer of 1");
}

static void several_batches_in_a_buffer_are_refused(void) {
  odla::Computation computation = shifted(1);
  int batches = 3;
  OK(odla_SetComputationItem(computation.get(), ODLA_BATCHES_PER_STEP, ITEM(batches)));
  INVALID(odla::Context{computation.compile()}, "expected 1 batch in each buffer, found 3");
}

static void an_output_that_the_data_sizes_must_fit(void) {
  odla::Context context(compile(floats(3), [](odla_value x) {
    odla_value zero = odla_Sub(x, x, 0);
    return odla_Compress(x, odla_Greater(x, zero, 0), 0, shape_of(1, 3, 0), ID("y"));
  }));
  Floats x = {1, 0, 0}, y(1);
  context.bind("x", x);
  context.run();
  context.bind_output("y", y);
  x[2] = 5;
  INVALID(context.run(), "a buffer of 1");
  Floats room(3, -1);
  context.bind_output("y", room);
  context.run();
  CHECK(room == (Floats{1, 5, -1}) && context.output_shape("y") == odla::Shape{2});
}

static void a_state_is_kept_cut_back_and_reset(void) {
  odla::Context context(compile(floats(-1), [](odla_value x) {
    odla_values parts = {2, {x, odla_CreateArgument(floats(1), ID("new"))}};
    return odla_Concat(parts, 0, shape_of(1, -1, 0), ID("y"));
  }));
  Floats start = {9}, next = {0};
  context.bind("x", start);
  context.bind("new", next);
  context.keep_state("y", "x");
  for (next[0] = 1; next[0] < 4; next[0]++) context.run();
  CHECK(context.output<float>("y") == (Floats{9, 1, 2, 3}));
  context.truncate_state(2);
  context.run();
  CHECK(context.output<float>("y") == (Floats{9, 1, 4}));
  INVALID(context.truncate_state(4), "at most the state's 3");
  context.reset_state();
  context.run();
  CHECK(context.output<float>("y") == (Floats{9, 4}));
}

template <class T>
static void passes_through(odla_element_type element) {
  odla::Context context(identity(element, shape_of(1, 2, 0)));
  T x[2] = {1, 0}, y[2] = {};
  context.bind("x", x);
  context.bind_output("y", y);
  context.run();
  CHECK(y[0] == x[0] && y[1] == x[1]);
}

static void each_kind_of_element_has_a_type(void) {
  passes_through<std::int8_t>(ODLA_INT8);
  passes_through<std::uint32_t>(ODLA_UINT32);
  passes_through<long long>(ODLA_INT64);
  passes_through<double>(ODLA_FLOAT64);
  passes_through<odla_float16>(ODLA_FLOAT16);
  passes_through<bool>(ODLA_BOOL);
  passes_through<std::uint8_t>(ODLA_BOOL);
  INVALID(passes_through<std::int16_t>(ODLA_UINT16), "expected uint16, found int16");

  odla::Context context(identity(ODLA_STRING, shape_of(1, -1, 0)));
  const char *texts[] = {"a", "bc"};
  context.bind("x", texts);
  context.run();
  CHECK(context.output<const char *>("y").at(1) == std::string("bc"));
}

static void futures_give_each_outcome(void) {
  for (std::string mode : {"sequence", "parallel", "pipeline_async"}) {
    odla::Executable executable =
        shifted(-1).configure("{\"execution_mode\": \"" + mode + "\"}").compile();
    std::vector<Floats> inputs = {{0}, {1, 1}, {2, 2, 2}};
    std::vector<odla::Context> contexts;
    std::vector<std::future<void>> futures;
    for (const Floats &x : inputs) {
      contexts.emplace_back(executable);
      contexts.back().bind("x", x);
      futures.push_back(contexts.back().run_async());
    }
    for (std::size_t index = 0; index < inputs.size(); index++) {
      futures[index].get();
      CHECK(contexts[index].output<float>("y") == Floats(index + 1, index + 1.0f));
    }
    inputs[0][0] = 7;
    contexts[0].run();
    CHECK(contexts[0].output<float>("y") == Floats{8});
    std::future<void> failed = odla::Context(executable).run_async();
    INVALID(failed.get(), "nothing is bound");
  }
}

static void destroying_a_context_waits_for_its_run(void) {
  Floats x(1 << 18, 1), y(x.size());
  odla::Executable executable = shifted(x.size()).compile();
  {
    odla::Context context(executable);
    context.bind("x", x);
    context.bind_output("y", y);
    context.run_async();
  }
  CHECK(y == Floats(x.size(), 2));
}

static void build_options_reach_the_compiler(void) {
  using odla::BuildOptions;
  odla::Executable trimmed = shifted(2).compile(BuildOptions().outputs({"sum"}).fusing(false));
  CHECK(trimmed.outputs().size() == 1 && result(trimmed, {-3, 1}, "sum") == (Floats{-2, 2}));
  odla::Executable all = shifted(1).compile(BuildOptions().debug(true).optimize_data(false));
  CHECK(result(all, {-3}, "sum") == Floats{-2} && result(all, {-3}) == Floats{0});

  odla::Hint hint = odla::Hint().kernel(odla::Kernel::Reference).after({"sum"});
  CHECK(result(shifted(1).compile(BuildOptions().hint("y", hint)), {1}) == Floats{2});
  INVALID(shifted(1).compile(BuildOptions().hint("a\"\\\né", hint)), R"(a\"\\\né)");
  INVALID(shifted(1).compile(BuildOptions().device("tpu")), "found \"tpu\"");

  // The library knows every name, and warns of no key.
  OK(odla_SetLogger([](const char *file, int line, const char *, odla_log_level, const char *text) {
    fail(file, line, "a log line", text);
  }));
  for (int index = 0; index <= static_cast<int>(odla::Kernel::Reference); index++) {
    BuildOptions options;
    options.hint("y", odla::Hint().kernel(static_cast<odla::Kernel>(index)).core(0).stage(0));
    options.tuning(static_cast<odla::Tuning>(index % 3), "cache").graph_dumps_dir("dumps");
    options.device("cpu").precision(static_cast<odla::Precision>(index % 4));
    shifted(1).configure(options.json());
  }
}

int main(void) {
  return RUN(a_model_loads_and_runs) | RUN(exceptions_carry_the_librarys_messages) |
         RUN(the_last_reference_releases) | RUN(an_executable_is_stored_and_loaded) |
         RUN(a_wrong_input_shows_both_sides_and_changes_nothing) |
         RUN(an_output_is_never_written_past_its_end) | RUN(a_trimmed_executable_is_checked_too) |
         RUN(several_batches_in_a_buffer_are_refused) |
         RUN(an_output_that_the_data_sizes_must_fit) |
         RUN(a_state_is_kept_cut_back_and_reset) | RUN(each_kind_of_element_has_a_type) |
         RUN(futures_give_each_outcome) | RUN(destroying_a_context_waits_for_its_run) |
         RUN(build_options_reach_the_compiler);
}
