// Failures as exceptions. Include <ODLA/odla.hpp>.

#ifndef ODLA_CPP_ERROR_HPP
#define ODLA_CPP_ERROR_HPP

#include <stdexcept>
#include <string>

#include "../odla.h"

namespace odla {

// A failure. `what()` names the cause, with what was expected and found.
class Error : public std::runtime_error {
 public:
  // An error with this status and message.
  Error(odla_status status, const std::string &message)
      : std::runtime_error(message), status_(status) {}

  // What the C API returned, or would have.
  odla_status status() const noexcept { return status_; }

 private:
  odla_status status_;
};

// Throws the library's message if the C call that returned `status` failed.
inline void check(odla_status status) {
  if (status != ODLA_SUCCESS) throw Error(status, odlax_GetLastError());
}

}  // namespace odla

#endif
