// Binding buffers and running. Include <ODLA/odla.hpp>.

#ifndef ODLA_CPP_CONTEXT_HPP
#define ODLA_CPP_CONTEXT_HPP

#include <future>
#include <memory>
#include <utility>

#include "handles.hpp"

namespace odla {

// The bindings and working memory of one run at a time. It keeps its executable alive.
//
// A buffer is an array, a Span, or anything with `data()` and `size()`, and is used in place: it
// must stay where it is for as long as it is bound. A binding that is refused changes nothing.
// Destroying a context waits for its run.
class Context {
 public:
  // A context for `executable`, with nothing bound. Each buffer must hold one batch.
  explicit Context(Executable executable) : executable_(std::move(executable)), handle_(create()) {
    odla_uint64 batches;
    check(odlax_GetCounter(executable_.get(), "batches_in_buffer", &batches));
    if (batches != 1) {
      throw Error(ODLA_INVALID_PARAM,
                  "expected 1 batch in each buffer, found " + std::to_string(batches));
    }
  }

  // Binds an input. If the model leaves one size open, the number of elements decides it.
  template <class T>
  void bind(const std::string &name, Span<T> elements) {
    bind(name, elements, infer(input_port(name), elements.size()));
  }

  // Binds an input, and gives it a shape.
  template <class T>
  void bind(const std::string &name, Span<T> elements, const Shape &shape) {
    const Port &port = input_port(name);
    detail::expect_elements(port, detail::element_type<T>());
    expect_shape(port, shape, elements.size());
    expect_data(port, elements.data(), elements.size());
    check(odla_BindToArgument(port.value, elements.data(), get()));
    check(odla_SetRuntimeShape(get(), port.value, detail::to_c(shape)));
  }

  // Binds an array or a container, which cannot be a temporary, as an input.
  template <class Buffer>
  void bind(const std::string &name, Buffer &buffer) {
    bind(name, detail::span(buffer));
  }

  // The same, with a shape.
  template <class Buffer>
  void bind(const std::string &name, Buffer &buffer, const Shape &shape) {
    bind(name, detail::span(buffer), shape);
  }

  // Makes each run write an output to the start of `elements`. A run that would not fit is refused.
  template <class T>
  void bind_output(const std::string &name, Span<T> elements) {
    static_assert(!std::is_const<T>::value, "an output is written to");
    const Port &port = output_port(name);
    detail::expect_elements(port, detail::element_type<T>());
    expect_data(port, elements.data(), elements.size());
    if (port.ranked && detail::is_known(port.shape)) expect_room(port, port.shape, elements.size());
    check(odlax_BindToOutputWithSize(port.value, elements.data(), elements.size(), get()));
  }

  // The same, for an array or a container.
  template <class Buffer>
  void bind_output(const std::string &name, Buffer &buffer) {
    bind_output(name, detail::span(buffer));
  }

  // Runs the model, and waits for the end.
  void run() {
    // In the mode pipeline_async, a callback would make the call return at once.
    if (has_callback_) set_callback(nullptr, nullptr);
    check(odla_LaunchExecutable(executable_.get(), get()));
  }

  // Starts a run in the background. Its future throws the Error if the run fails. Until that is
  // ready, the context refuses other calls, and the buffers must be left alone.
  std::future<void> run_async() {
    std::unique_ptr<std::promise<void>> promise(new std::promise<void>);
    std::future<void> future = promise->get_future();
    set_callback(fulfil, promise.get());
    check(odla_AsyncLaunchExecutable(executable_.get(), nullptr, get(), ODLA_COMPUTE_INFERENCE,
                                     nullptr));
    // The callback owns it from here, and may have freed it already.
    promise.release();
    handle_.get_deleter().has_launched = true;
    return future;
  }

  // Makes the run that is going on fail with ODLA_TIMEOUT. Any thread may call this.
  void cancel() { check(odlax_Cancel(get())); }

  // Makes an output of each run that succeeds an input of the next, with no copy. The first run
  // reads what is bound to the input. `output` and `output_shape` give the state.
  void keep_state(const std::string &output, const std::string &input) {
    check(odlax_KeepState(get(), output_port(output).value, input_port(input).value));
  }

  // Makes the next run read what is bound again.
  void reset_state() { check(odlax_ResetState(get())); }

  // Cuts each state that grows, such as a KV cache, back to its first positions.
  void truncate_state(std::size_t length) { check(odlax_TruncateState(get(), length)); }

  // The shape that the last run gave an output, or else that the bound inputs imply for it.
  Shape output_shape(const std::string &name) const {
    odla_value_shape shape;
    check(odla_GetRuntimeShape(get(), output_port(name).value, &shape));
    return detail::from_c(shape);
  }

  // A copy of an output that is not bound, as the last run gave it. Strings last until the next.
  template <class T>
  std::vector<T> output(const std::string &name) const {
    static_assert(!std::is_same<T, bool>::value, "read bools as std::uint8_t");
    const Port &port = output_port(name);
    detail::expect_elements(port, detail::element_type<T>());
    std::vector<T> elements(detail::count(output_shape(name)));
    check(odla_GetValueData(port.value, elements.data(), get()));
    return elements;
  }

  // The model that it runs.
  const Executable &executable() const noexcept { return executable_; }

  // The handle, for calls of the C API. What they bind or reshape is not checked.
  odla_context get() const noexcept { return handle_.get(); }

 private:
  struct Destroy {
    Destroy() noexcept : has_launched(false) {}
    void operator()(odla_context context) const noexcept {
      if (has_launched) odlax_Wait(context, -1, nullptr);
      odla_DestroyContext(context);
    }
    bool has_launched;
  };
  using Handle = std::unique_ptr<_odla_context, Destroy>;

  static Handle create() {
    odla_context context;
    check(odla_CreateContext(&context));
    return Handle(context);
  }

  const Port &input_port(const std::string &name) const {
    return executable_.inputs_.named("input", name);
  }

  const Port &output_port(const std::string &name) const {
    return executable_.outputs_.named("output", name);
  }

  static Shape infer(const Port &port, std::size_t size) {
    Shape shape = port.shape;
    std::size_t others = detail::count(shape);
    auto open = std::find(shape.begin(), shape.end(), -1);
    if (open != shape.end() && others != 0) {
      if (size % others != 0) {
        throw detail::mismatch(port, "expected a multiple of " + std::to_string(others) +
                                         " elements, found " + std::to_string(size));
      }
      *open = static_cast<odla_int64>(size / others);
    }
    if (!port.ranked || !detail::is_known(shape)) {
      throw detail::mismatch(port, "its elements do not tell its shape, so bind it with one");
    }
    return shape;
  }

  static void expect_shape(const Port &port, const Shape &shape, std::size_t size) {
    if (shape.size() > ODLA_MAX_DIMENSION || !detail::is_known(shape) ||
        !detail::admits(port, shape)) {
      throw detail::mismatch(port, "it cannot have the shape " + detail::show(shape));
    }
    if (size != detail::count(shape)) throw wrong_size(port, shape, size);
  }

  static void expect_data(const Port &port, const void *data, std::size_t size) {
    if (!data && size != 0) throw detail::mismatch(port, "expected a buffer, found NULL");
  }

  static void expect_room(const Port &port, const Shape &shape, std::size_t size) {
    if (size < detail::count(shape)) throw wrong_size(port, shape, size);
  }

  static Error wrong_size(const Port &port, const Shape &shape, std::size_t size) {
    return detail::mismatch(port, "expected " + std::to_string(detail::count(shape)) +
                                      " elements for the shape " + detail::show(shape) +
                                      ", found " + std::to_string(size));
  }

  void set_callback(int (*function)(void *, odla_status), void *argument) {
    check(odla_SetContextItem(get(), ODLA_ASYNC_CALLBACK_FUNC,
                              reinterpret_cast<odla_item_value>(function)));
    has_callback_ = function != nullptr;
    check(odla_SetContextItem(get(), ODLA_ASYNC_CALLBACK_ARG,
                              static_cast<odla_item_value>(argument)));
  }

  static int fulfil(void *argument, odla_status status) {
    std::unique_ptr<std::promise<void>> promise(static_cast<std::promise<void> *>(argument));
    try {
      check(status);
      promise->set_value();
    } catch (...) {
      promise->set_exception(std::current_exception());
    }
    return 0;
  }

  Executable executable_;
  Handle handle_;
  bool has_callback_ = false;
};

}  // namespace odla

#endif
