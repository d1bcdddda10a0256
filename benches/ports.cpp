// What each port costs through the C API and through the C++ wrapper, in models of few and of many.

#include <ODLA/odla.hpp>
#include <array>
#include <cstdio>
#include <functional>
#include <string>
#include <vector>

#include "timing.h"

namespace {

using Buffers = std::vector<std::array<float, 4>>;
using Names = std::vector<std::string>;
using odla::check;

odla_value_id id(const std::string &name) { return (odla_value_id)name.c_str(); }

Names numbered(const char *prefix, std::size_t count) {
  Names names;
  for (std::size_t at = 0; at < count; at++) names.push_back(prefix + std::to_string(at));
  return names;
}

// Each output is the negation of an input.
odla::Executable negations(const Names &inputs, const Names &outputs) {
  odla_computation handle;
  check(odla_CreateComputation(&handle));
  odla::Computation computation(handle);
  for (std::size_t at = 0; at < inputs.size(); at++) {
    odla_value x = odla_CreateArgument({ODLA_FLOAT32, {1, {4}}}, id(inputs[at]));
    check(odla_SetValueAsOutput(odla_Neg(x, id(outputs[at]))));
  }
  return computation.compile();
}

// Prints the nanoseconds for each pair of ports. `work` is told which of two sets of buffers to use.
void report(std::size_t count, const std::function<void(int)> &work) {
  const int laps = 9, turns = 2 + 20000 / count;
  double times[laps];
  for (double &time : times) {
    double start = seconds();
    for (int turn = 0; turn < turns; turn++) work(turn % 2);
    time = (seconds() - start) / turns / count;
  }
  std::printf(" %.0f |", median(times, laps) * 1e9);
}

bool measure(std::size_t count) {
  const Names inputs = numbered("x", count), outputs = numbered("y", count);
  const odla::Executable model = negations(inputs, outputs);
  Buffers x[2] = {Buffers(count, {{1, 2, 3, 4}}), Buffers(count, {{1, 2, 3, 4}})};
  Buffers y[2] = {Buffers(count), Buffers(count)};
  odla::Context bound(model), unbound(model);
  std::printf("| %zu |", count);
  report(count, [&](int set) {
    for (std::size_t at = 0; at < count; at++) {
      check(odla_BindToArgumentById(id(inputs[at]), x[set][at].data(), bound.get()));
      check(odla_BindToOutputById(id(outputs[at]), y[set][at].data(), bound.get()));
    }
    check(odla_LaunchExecutable(model.get(), bound.get()));
  });
  report(count, [&](int set) {
    for (std::size_t at = 0; at < count; at++) {
      bound.bind(inputs[at], x[set][at]);
      bound.bind_output(outputs[at], y[set][at]);
    }
    bound.run();
  });
  for (std::size_t at = 0; at < count; at++) unbound.bind(inputs[at], x[0][at]);
  report(count, [&](int) {
    check(odla_LaunchExecutable(model.get(), unbound.get()));
    for (std::size_t at = 0; at < count; at++) {
      check(odla_GetValueData(model.outputs()[at].value, y[0][at].data(), unbound.get()));
    }
  });
  float last = 0;
  report(count, [&](int) {
    unbound.run();
    for (const std::string &name : outputs) last = unbound.output<float>(name)[3];
  });
  std::printf("\n");
  return last == -4 && y[0] == y[1] && y[1].back()[3] == -4;
}

}  // namespace

int main() {
  std::printf("| pairs of ports | bind and run, C ns | C++ ns | run and read, C ns | C++ ns |\n");
  std::printf("| ---: | ---: | ---: | ---: | ---: |\n");
  if (measure(1) && measure(2000) && measure(20000)) return 0;
  std::fprintf(stderr, "a result is wrong\n");
  return 1;
}
