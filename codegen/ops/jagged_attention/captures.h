// The tensors and numbers that score_mod and mask_mod name.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/dtype.h"

namespace kiln::codegen {

// All that a kernel is specialised on. Its subscripts are for the expressions to say.
struct CaptureForm {
  std::string name;
  DType dtype;
  bool has_gradient = false;
};

// Such as "slopes:fp32:grad window:int64".
std::string text_of(std::span<const CaptureForm> captures);

// Throws std::invalid_argument for text that no call could have made.
std::vector<CaptureForm> parse_captures(std::string_view text);

// The subscripts that either expression gives a capture. It allocates nothing.
int count_subscripts(std::string_view score_mod, std::string_view mask_mod, std::string_view name);

}  // namespace kiln::codegen
