// Calls every function with each of its handles NULL, stale, made up and of the wrong kind.

#include <algorithm>
#include <string>
#include <type_traits>
#include <vector>

#include "support.h"

namespace {

enum Fault { NONE, IS_NULL, STALE, MADE_UP, WRONG_KIND };

// A live object of each kind, beside a computation that is being built.
struct Objects {
  odla_executable executable;
  odla_computation computation;
  odla_value value;
  odla_context context;
  odla_vendor vendor;
  odla_device device;
  odla_device_config config;
  odla_device_trace trace;

  void create() {
    odla_computation compiled = build_model(2, 1).computation;
    OK(odla_CompileComputation(compiled, NULL, &executable));
    OK(odla_DestroyComputation(compiled));
    OK(odla_CreateComputation(&computation));
    value = odla_CreateArgument(floats(2), ID("x"));
    context = new_context();
    OK(odla_GetVendor(ODLA_VENDOR_DEFAULT, &vendor));
    OK(odla_AllocateDevice(vendor, ODLA_DEVICE_DEFAULT, 0, &device));
    OK(odla_CreateDeviceConfig(&config));
    OK(odla_CreateDeviceTrace(&trace));
  }

  // The call under test may have destroyed any of them.
  void destroy() {
    odla_DestroyExecutable(executable);
    odla_DestroyComputation(computation);
    odla_DestroyContext(context);
    odla_DestroyDevice(device);
    odla_DestroyDeviceConfig(config);
    odla_ReleaseDeviceTrace(trace);
    vendor = reinterpret_cast<odla_vendor>(device);
  }
} live, dead;

// Zeros for whatever a call reads, and room for whatever it writes.
odla_int64 scratch[256];

// A number, or the sizes of a shape, a type or a value. For a pointer, any stands for NULL.
using Need = std::vector<odla_int64>;

// The parameters that a call checks before one of its handles, and would refuse otherwise.
const struct {
  const char *function;
  std::vector<int> positions;
  Need need;
} NEEDS[] = {
    {"odla_AsyncLaunchExecutable", {1}, {0}},
    {"odla_GRU", {0}, {1, 1, 1}},
    {"odla_GRU", {2}, {ODLA_RNN_URO}},
    {"odla_GRU", {4, 5, 6}, {3}},
    {"odla_GRU", {9}, {1}},
    {"odla_GroupNormalization", {0}, {1, 2}},
    {"odla_GroupNormalization", {2}, {1}},
    {"odla_LSTM", {0}, {1, 1, 1}},
    {"odla_LSTM", {4, 5, 6}, {4}},
    {"odla_LSTM", {11}, {1}},
    {"odla_LpNormalize", {0}, {1, 2}},
    {"odla_LpNormalize", {1}, {2}},
    {"odla_MultiHeadAttention", {0}, {1, 2, 64}},
    {"odla_MultiHeadAttention", {2, 4, 6}, {64, 64}},
    {"odla_MultiHeadAttention", {3, 5, 7}, {64}},
    {"odla_RNN", {0}, {1, 1, 1}},
    {"odla_RNN", {3, 4, 5, 8}, {1}},
    {"odla_ROIAlign", {5}, {1, 1, 1, 1}},
    {"odla_ROIMaxPool", {3, 4}, {1}},
    {"odla_SetRuntimeValueType", {2}, {2}},
};

Need need_of(const std::string &function, int position) {
  for (const auto &row : NEEDS) {
    bool is_listed = std::count(row.positions.begin(), row.positions.end(), position);
    if (function == row.function && is_listed) return row.need;
  }
  return {};
}

odla_value_type floats_of(const Need &sizes) {
  odla_value_type type = {ODLA_FLOAT32, {odla_int32(sizes.size()), {}}};
  std::copy(sizes.begin(), sizes.end(), type.shape.dims);
  return type;
}

// What to pass for a parameter of type T: zeros, unless there is something better.
template <class T>
struct Parameter {
  static const bool is_handle = false;
  static T make(Fault, Need need) { return need.empty() ? T() : of(need, T()); }
  static odla_value_type of(Need sizes, odla_value_type) { return floats_of(sizes); }
  static odla_value_shape of(Need sizes, odla_value_shape) { return floats_of(sizes).shape; }
  static T of(Need number, odla_int64) { return T(number[0]); }
  static T of(Need, ...) { abort(); }
};

template <class T>
struct Parameter<T *> {
  static const bool is_handle = false;
  static T *make(Fault, Need need) {
    return std::is_function<T>::value || !need.empty() ? NULL : (T *)(uintptr_t)scratch;
  }
};

#define HANDLE(type, member, other)                                                      \
  template <>                                                                            \
  struct Parameter<type> {                                                               \
    static const bool is_handle = true;                                                  \
    static type make(Fault fault, Need) {                                                \
      void *handles[] = {live.member, NULL, dead.member, scratch, live.other};           \
      return static_cast<type>(handles[fault]);                                          \
    }                                                                                    \
  };
HANDLE(odla_executable, executable, computation)
HANDLE(odla_computation, computation, executable)
HANDLE(odla_context, context, value)
HANDLE(odla_vendor, vendor, device)
HANDLE(odla_device, device, vendor)
HANDLE(odla_device_config, config, trace)
HANDLE(odla_device_trace, trace, config)

template <>
struct Parameter<odla_value> {
  static const bool is_handle = true;
  static odla_value make(Fault fault, Need sizes) {
    odla_value good = sizes.empty() ? live.value : odla_CreateArgument(floats_of(sizes), NULL);
    void *handles[] = {good, NULL, dead.value, scratch, live.context};
    return static_cast<odla_value>(handles[fault]);
  }
};

template <>
struct Parameter<odla_values> {
  static const bool is_handle = true;
  static odla_values make(Fault fault, Need) {
    return {1, {Parameter<odla_value>::make(fault, {})}};
  }
};

// Whether a call's result tells of a bad handle.
bool refused(odla_status status) { return status == ODLA_INVALID_PARAM; }
bool refused(odla_value value) { return value == NULL; }
bool refused(const odla_values &values) { return values.size == 0; }

template <class Result>
struct Outcome {
  template <class Function, class... Arguments>
  static bool of(Function function, Arguments... arguments) {
    return refused(function(arguments...));
  }
};

template <>
struct Outcome<void> {
  template <class Function, class... Arguments>
  static bool of(Function function, Arguments... arguments) {
    function(arguments...);
    return true;
  }
};

template <int... At>
struct Positions {};
template <int N, int... At>
struct Count : Count<N - 1, N - 1, At...> {};
template <int... At>
struct Count<0, At...> : Positions<At...> {};

// Whether the last error is that of this function, and has the fault as its cause.
bool blames(const std::string &function, Fault fault) {
  const char *stale = "found a handle that was destroyed or never made";
  const char *causes[] = {"", "NULL", stale, stale, ", found a"};
  return std::string(LAST_ERROR).find(function) == 0 && strstr(LAST_ERROR, causes[fault]);
}

int calls, failures;

template <class Result, class... Types, class Function, int... At>
void spoil_each(const char *name, Function function, Positions<At...>) {
  const bool is_handle[] = {Parameter<Types>::is_handle...};
  // A vendor, a device, a configuration and many operands may be left out.
  const bool is_required[] = {(std::is_same<Types, odla_computation>::value ||
                               std::is_same<Types, odla_executable>::value)...};
  for (int spoilt = 0; spoilt < int(sizeof...(At)); spoilt++) {
    for (int fault = IS_NULL; is_handle[spoilt] && fault <= WRONG_KIND; fault++, calls++) {
      live.create();
      if (!strcmp(name, "odla_EndLoop")) OK(odla_BeginLoop(NULL, NULL));
      memset(scratch, 0, sizeof scratch);
      // The error of the last round must not count for this one.
      CHECK(odla_SetLogLevel(odla_log_level(7)) == ODLA_INVALID_PARAM);
      bool was_refused = Outcome<Result>::of(
          function,
          Parameter<Types>::make(At == spoilt ? Fault(fault) : NONE, need_of(name, At))...);
      bool is_bad = fault != IS_NULL || is_required[spoilt];
      // This one may do without its computation, and is given a value that is not set yet.
      if (!strcmp(name, "odla_InitValue")) is_bad = spoilt == 0 && fault != IS_NULL;
      if (is_bad && !(was_refused && blames(name, Fault(fault)))) {
        printf("%s missed fault %d in parameter %d: %s\n", name, fault, spoilt, LAST_ERROR);
        failures++;
      }
      live.destroy();
    }
  }
}

template <class Result, class... Types>
void test(const char *name, Result (*function)(Types...)) {
  spoil_each<Result, Types...>(name, function, Count<sizeof...(Types)>());
}

template <class Result, class... Types>
void test(const char *name, Result (*function)(Types..., ...)) {
  spoil_each<Result, Types...>(name, function, Count<sizeof...(Types)>());
}

template <class Result>
void test(const char *, Result (*function)()) {
  CHECK(function() != NULL);
}

}  // namespace

int main() {
  OK(odla_SetLogLevel(ODLA_LOG_LEVEL_OFF));
  dead.create();
  dead.destroy();
#define FUNCTION(result, name, ...) test(#name, static_cast<result (*)(__VA_ARGS__)>(name));
#include "functions.inc"
  printf("%d calls, %d missed\n", calls, failures);
  return failures != 0;
}
