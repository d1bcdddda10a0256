// Computations and executables that free themselves. Include <ODLA/odla.hpp>.

#ifndef ODLA_CPP_HANDLES_HPP
#define ODLA_CPP_HANDLES_HPP

#include <map>
#include <memory>
#include <utility>

#include "build_options.hpp"
#include "types.hpp"

namespace odla {
namespace detail {

inline odla_resource_location file(const std::string &path) {
  return {ODLA_LOCATION_PATH, path.c_str(), 0};
}

template <class Handle, odla_status (*destroy)(Handle)>
struct Destroy {
  void operator()(Handle handle) const noexcept { destroy(handle); }
};

template <class Object, odla_status (*destroy)(Object *)>
using Owner = std::unique_ptr<Object, Destroy<Object *, destroy>>;

}  // namespace detail

// A compiled model. A copy retains it, and the last to go releases it. Any thread may use it.
class Executable {
 public:
  // Takes over one reference that the caller has.
  explicit Executable(odla_executable handle) : handle_(handle) {
    inputs_ = list(odla_GetNumOfArgsFromExecutable, odla_GetArgFromExecutableByIdx);
    outputs_ = list(odla_GetNumOfOutputsFromExecutable, odla_GetOutputFromExecutableByIdx);
  }

  // Adds a reference, and leaves the caller its own.
  static Executable retain(odla_executable handle) { return Executable(retained(handle)); }

  // Maps a file that `store` wrote.
  static Executable load(const std::string &path) {
    odla_executable handle;
    check(odla_LoadExecutable(detail::file(path), nullptr, &handle));
    return Executable(handle);
  }

  // Like `load`, and loads the libraries that the file holds or names, which runs their code.
  static Executable load_trusted(const std::string &path) {
    odla_executable handle;
    check(odlax_LoadTrustedExecutable(detail::file(path), nullptr, &handle));
    return Executable(handle);
  }

  // Another reference to the same model.
  Executable(const Executable &other)
      : handle_(other.handle_ ? retained(other.get()) : nullptr),
        inputs_(other.inputs_),
        outputs_(other.outputs_) {}

  // Takes the other's reference.
  Executable(Executable &&) noexcept = default;

  // Releases its reference, and takes the other's.
  Executable &operator=(Executable other) noexcept {
    handle_.swap(other.handle_);
    std::swap(inputs_, other.inputs_);
    std::swap(outputs_, other.outputs_);
    return *this;
  }

  // Writes it to a file, which starts faster than the model that it was compiled from.
  void store(const std::string &path) const {
    check(odla_StoreExecutable(detail::file(path), get()));
  }

  // Frees what only compilation needs. New shapes and storing are refused after that.
  void trim() { check(odlax_TrimExecutable(get())); }

  // What the model takes.
  const std::vector<Port> &inputs() const noexcept { return inputs_.list(); }

  // What the model gives.
  const std::vector<Port> &outputs() const noexcept { return outputs_.list(); }

  // The keys and values that the model's file has, such as the names of its classes.
  std::map<std::string, std::string> metadata() const {
    std::map<std::string, std::string> entries;
    odla_uint32 count;
    check(odlax_GetNumOfMetadata(get(), &count));
    for (odla_uint32 index = 0; index < count; index++) {
      const odla_char *key, *value;
      check(odlax_GetMetadataByIdx(get(), index, &key, &value));
      entries[key] = value;
    }
    return entries;
  }

  // The handle, for calls of the C API.
  odla_executable get() const noexcept { return handle_.get(); }

  // Hands its reference to the caller, who ends it with `odla_DestroyExecutable`.
  odla_executable release() noexcept { return handle_.release(); }

 private:
  friend class Context;

  static odla_executable retained(odla_executable handle) {
    check(odlax_RetainExecutable(handle));
    return handle;
  }

  template <class Count, class Get>
  detail::Ports list(Count count, Get port) const {
    odla_uint32 size;
    check(count(get(), &size));
    std::vector<Port> ports;
    for (odla_uint32 index = 0; index < size; index++) {
      odla_value value;
      check(port(get(), index, &value));
      ports.push_back(detail::describe(value));
    }
    return detail::Ports(std::move(ports));
  }

  detail::Owner<_odla_executable, odla_DestroyExecutable> handle_;
  detail::Ports inputs_, outputs_;
};

// A model before it is compiled. It has one owner, so it can be moved but not copied.
class Computation {
 public:
  // Takes over a handle.
  explicit Computation(odla_computation handle) noexcept : handle_(handle) {}

  // The computation that the C API's operator calls then add to.
  static Computation create() {
    odla_computation handle;
    check(odla_CreateComputation(&handle));
    return Computation(handle);
  }

  // Loads an ONNX file.
  static Computation load(const std::string &path) { return from(detail::file(path)); }

  // Loads an ONNX model from memory, which is not needed afterwards.
  static Computation from_bytes(const void *bytes, std::size_t size) {
    return from({ODLA_LOCATION_MEMORY, bytes, size});
  }

  // Sets the configuration keys that a JSON object has, and keeps the others.
  Computation &configure(const std::string &json) {
    check(odlax_Configure(get(), json.c_str()));
    return *this;
  }

  // Compiles it, or throws the first error in building it. The executable outlives it.
  Executable compile(const BuildOptions &options = BuildOptions()) {
    configure(options.json());
    odla_executable executable;
    check(odla_CompileComputation(get(), nullptr, &executable));
    return Executable(executable);
  }

  // The handle, for calls of the C API.
  odla_computation get() const noexcept { return handle_.get(); }

  // Hands it to the caller, who ends it with `odla_DestroyComputation`.
  odla_computation release() noexcept { return handle_.release(); }

 private:
  static Computation from(odla_resource_location location) {
    odla_computation handle;
    check(odla_LoadComputation(location, &handle));
    return Computation(handle);
  }

  detail::Owner<_odla_computation, odla_DestroyComputation> handle_;
};

}  // namespace odla

#endif
