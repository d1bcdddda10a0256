// Spans, shapes, and the inputs and outputs of a model. Include <ODLA/odla.hpp>.

#ifndef ODLA_CPP_TYPES_HPP
#define ODLA_CPP_TYPES_HPP

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "error.hpp"

namespace odla {

// The size of each dimension. In a port's shape, -1 is a size that the model leaves open.
using Shape = std::vector<odla_int64>;

// Elements that lie side by side, and belong to someone else.
template <class T>
class Span {
 public:
  // The `size` elements at `data`.
  Span(T *data, std::size_t size) noexcept : data_(data), size_(size) {}

  // The first element.
  T *data() const noexcept { return data_; }

  // The number of elements.
  std::size_t size() const noexcept { return size_; }

 private:
  T *data_;
  std::size_t size_;
};

// An input or an output of a model.
struct Port {
  std::string name;
  odla_element_type element_type;
  // Whether the number of dimensions is known. If not, `shape` is empty.
  bool ranked;
  Shape shape;
  // For calls of the C API. It lasts as long as the executable.
  odla_value value;
};

namespace detail {

template <class T, std::size_t N>
Span<T> span(T (&array)[N]) {
  return {array, N};
}

template <class Container>
auto span(Container &container)
    -> Span<typename std::remove_pointer<decltype(container.data())>::type> {
  return {container.data(), container.size()};
}

template <class Qualified>
odla_element_type element_type() {
  using T = typename std::remove_cv<Qualified>::type;
  static_assert((std::is_arithmetic<T>::value && sizeof(T) <= 8) ||
                    std::is_same<T, const char *>::value,
                "an element is a number, a bool or a const char *");
  if (std::is_pointer<T>::value) return ODLA_STRING;
  if (std::is_same<T, bool>::value) return ODLA_BOOL;
  if (std::is_floating_point<T>::value) return sizeof(T) == 4 ? ODLA_FLOAT32 : ODLA_FLOAT64;
  // The integers of 1, 2, 4 and 8 bytes follow one another.
  std::size_t first = std::is_signed<T>::value ? ODLA_INT8 : ODLA_UINT8;
  return static_cast<odla_element_type>(first + (sizeof(T) == 8 ? 3 : sizeof(T) / 2));
}

// C++ has no 16-bit floats, and a vector of bool has no elements to point at.
inline bool stands_for(odla_element_type found, odla_element_type expected) {
  return found == expected || (found == ODLA_UINT8 && expected == ODLA_BOOL) ||
         (found == ODLA_UINT16 && (expected == ODLA_FLOAT16 || expected == ODLA_BFLOAT16));
}

inline std::string show(odla_element_type type) {
  static const char *const sizes[] = {"8", "16", "32", "64"};
  static const char *const others[] = {"float16", "bfloat16", "float32",
                                       "float64", "bool",     "string"};
  if (type >= ODLA_FLOAT16) return others[type - ODLA_FLOAT16];
  return std::string(type / 4 % 2 ? "uint" : "int") + sizes[type % 4];
}

inline std::string show(const Shape &shape) {
  std::string text;
  for (odla_int64 size : shape) {
    text += (text.empty() ? "" : ", ") + (size == -1 ? "?" : std::to_string(size));
  }
  return "[" + text + "]";
}

inline std::string show(const Port &port) {
  return '"' + port.name + "\" " + show(port.element_type) +
         (port.ranked ? show(port.shape) : "[...]");
}

inline Error mismatch(const Port &port, const std::string &problem) {
  return Error(ODLA_INVALID_PARAM, show(port) + ": " + problem);
}

inline void expect_elements(const Port &port, odla_element_type found) {
  if (!stands_for(found, port.element_type)) {
    throw mismatch(port, "expected " + show(port.element_type) + ", found " + show(found));
  }
}

inline bool is_known(const Shape &shape) {
  return std::all_of(shape.begin(), shape.end(), [](odla_int64 size) { return size >= 0; });
}

// The product of the sizes that are known, or SIZE_MAX if it overflows.
inline std::size_t count(const Shape &shape) {
  std::size_t product = 1;
  for (odla_int64 size : shape) {
    std::size_t factor = size < 0 ? 1 : static_cast<std::size_t>(size);
    product = factor != 0 && product > SIZE_MAX / factor ? SIZE_MAX : product * factor;
  }
  return product;
}

inline bool admits(const Port &port, const Shape &shape) {
  auto fits = [](odla_int64 own, odla_int64 given) { return own < 0 || own == given; };
  return !port.ranked || (port.shape.size() == shape.size() &&
                          std::equal(port.shape.begin(), port.shape.end(), shape.begin(), fits));
}

inline Shape from_c(const odla_value_shape &shape) {
  return Shape(shape.dims, shape.dims + std::max(shape.size, 0));
}

// The shape has at most ODLA_MAX_DIMENSION sizes.
inline odla_value_shape to_c(const Shape &shape) {
  odla_value_shape result = {static_cast<odla_int32>(shape.size()), {}};
  std::copy(shape.begin(), shape.end(), result.dims);
  return result;
}

inline Port describe(odla_value value) {
  odla_value_id id;
  odla_value_type type;
  check(odla_GetValueId(value, &id));
  check(odla_GetValueType(value, &type));
  std::uintptr_t number = reinterpret_cast<std::uintptr_t>(id);
  std::string name = number < 65536 ? (id ? std::to_string(number) : "")
                                    : reinterpret_cast<const char *>(id);
  return {name, type.element_type, type.shape.size >= 0, from_c(type.shape), value};
}

// The inputs or the outputs of a model.
class Ports {
 public:
  Ports() noexcept {}

  explicit Ports(std::vector<Port> list) : list_(std::move(list)), by_name_(list_.size()) {
    std::iota(by_name_.begin(), by_name_.end(), std::size_t{0});
    std::stable_sort(by_name_.begin(), by_name_.end(), [this](std::size_t a, std::size_t b) {
      return list_[a].name < list_[b].name;
    });
  }

  const std::vector<Port> &list() const noexcept { return list_; }

  // The first with this name.
  const Port &named(const char *side, const std::string &name) const {
    auto found = std::partition_point(by_name_.begin(), by_name_.end(),
                                      [&](std::size_t at) { return list_[at].name < name; });
    if (found != by_name_.end() && list_[*found].name == name) return list_[*found];
    std::string all;
    for (const Port &port : list_) all += (all.empty() ? "" : ", ") + show(port);
    throw Error(ODLA_INVALID_PARAM, std::string("no ") + side + " is named \"" + name +
                                        "\": the model has " + (all.empty() ? "none" : all));
  }

 private:
  std::vector<Port> list_;
  std::vector<std::size_t> by_name_;
};

}  // namespace detail
}  // namespace odla

#endif
