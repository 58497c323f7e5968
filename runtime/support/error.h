#pragma once

#include <stdexcept>
#include <string>

#include "kiln/runtime.h"

namespace kiln::runtime {

// Any failure but a bad argument, which is std::invalid_argument in every layer.
class Error : public std::runtime_error {
 public:
  Error(kiln_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  kiln_status status() const { return status_; }

 private:
  kiln_status status_;
};

}  // namespace kiln::runtime
