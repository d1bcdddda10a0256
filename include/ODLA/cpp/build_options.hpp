// The build options of docs/building.md, as types. Include <ODLA/odla.hpp>.

#ifndef ODLA_CPP_BUILD_OPTIONS_HPP
#define ODLA_CPP_BUILD_OPTIONS_HPP

#include <map>
#include <string>
#include <vector>

namespace odla {

// Where the choices for each step come from.
enum class Tuning { Disabled, UseCache, TuneAndCache };

// How exact products have to be.
enum class Precision { Exact, High, Bf16, Fp16 };

// How one node is computed.
enum class Kernel { Direct, Depthwise, Winograd, Winograd2x2, Winograd4x4, Reference };

namespace detail {

// The members of a JSON object, each as JSON text.
using Members = std::map<std::string, std::string>;

inline std::string json(bool on) { return on ? "true" : "false"; }

inline std::string json(const std::string &text) {
  std::string quoted = "\"";
  for (char character : text) {
    unsigned code = static_cast<unsigned char>(character);
    if (code < 0x20 || character == '"' || character == '\\') {
      quoted += "\\u00";
      quoted += "0123456789abcdef"[code / 16];
      quoted += "0123456789abcdef"[code % 16];
    } else {
      quoted += character;
    }
  }
  return quoted + '"';
}

inline std::string json(const std::vector<std::string> &texts) {
  std::string list;
  for (const std::string &text : texts) list += (list.empty() ? "" : ", ") + json(text);
  return "[" + list + "]";
}

inline std::string json(const Members &members) {
  std::string list;
  for (const auto &member : members) {
    list += (list.empty() ? "" : ", ") + json(member.first) + ": " + member.second;
  }
  return "{" + list + "}";
}

}  // namespace detail

// What the compiler must do for one node.
class Hint {
 public:
  // Computes it with this kernel.
  Hint &kernel(Kernel kernel) {
    static const char *const names[] = {"direct",       "depthwise",    "winograd",
                                        "winograd_2x2", "winograd_4x4", "reference"};
    return set("kernel", detail::json(std::string(names[static_cast<int>(kernel)])));
  }

  // Runs it on one thread, beside the independent steps that have other numbers.
  Hint &core(unsigned core) { return set("core", std::to_string(core)); }

  // Runs it in this stage of a pipeline.
  Hint &stage(unsigned stage) { return set("stage", std::to_string(stage)); }

  // Runs it after the nodes with these ids.
  Hint &after(const std::vector<std::string> &ids) { return set("after", detail::json(ids)); }

 private:
  friend class BuildOptions;

  Hint &set(const char *key, const std::string &value) {
    members_[key] = value;
    return *this;
  }

  detail::Members members_;
};

// How to compile. What is not set here stays as the computation's configuration has it.
class BuildOptions {
 public:
  // Where the model runs: "cpu", "cuda" or "cuda:N".
  BuildOptions &device(const std::string &name) {
    outer_["device"] = detail::json(name);
    return *this;
  }

  // What the device may do for speed.
  BuildOptions &precision(Precision precision) {
    static const char *const names[] = {"exact", "high", "bf16", "fp16"};
    outer_["precision"] = detail::json(std::string(names[static_cast<int>(precision)]));
    return *this;
  }

  // Whether operators are fused into one step.
  BuildOptions &fusing(bool on) { return set("fusing", detail::json(on)); }

  // Whether layouts are chosen and weights packed.
  BuildOptions &optimize_data(bool on) { return set("optimize_data", detail::json(on)); }

  // Whether every named value is an output too.
  BuildOptions &debug(bool on) { return set("debug", detail::json(on)); }

  // Replaces the outputs with the values that have these ids.
  BuildOptions &outputs(const std::vector<std::string> &ids) {
    return set("outputs", detail::json(ids));
  }

  // Whether candidates are timed, and the file that keeps the winners.
  BuildOptions &tuning(Tuning mode, const std::string &cache_file = "") {
    static const char *const names[] = {"disabled", "use_cache", "tune_and_cache"};
    detail::Members members;
    members["mode"] = detail::json(std::string(names[static_cast<int>(mode)]));
    if (!cache_file.empty()) members["cache_file"] = detail::json(cache_file);
    return set("tuning", detail::json(members));
  }

  // Writes the graph to this folder after each pass.
  BuildOptions &graph_dumps_dir(const std::string &folder) {
    return set("graph_dumps_dir", detail::json(folder));
  }

  // Adds a hint for the node with this id.
  BuildOptions &hint(const std::string &id, const Hint &hint) {
    hints_[id] = detail::json(hint.members_);
    return set("hints", detail::json(hints_));
  }

  // The options as a configuration, for `odlax_Configure` or a file.
  std::string json() const {
    detail::Members all = outer_;
    all["build"] = detail::json(members_);
    return detail::json(all);
  }

 private:
  BuildOptions &set(const char *key, const std::string &value) {
    members_[key] = value;
    return *this;
  }

  // Those of the section "build", those of its hints, and those beside it.
  detail::Members members_, hints_, outer_;
};

}  // namespace odla

#endif
