// odla-rs for C++11 and later. It is all in headers, over the C API, and docs/cpp.md describes it.
//
//   odla::Context context(odla::Computation::load("digits.onnx").compile());
//   std::vector<float> image(64);
//   context.bind("image", image);
//   context.run();
//   std::vector<float> probabilities = context.output<float>("probabilities");

#ifndef ODLA_ODLA_HPP
#define ODLA_ODLA_HPP

#include "cpp/build_options.hpp"
#include "cpp/context.hpp"
#include "cpp/error.hpp"
#include "cpp/handles.hpp"
#include "cpp/types.hpp"

#endif
