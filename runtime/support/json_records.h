// The syntax of a manifest: flat JSON objects, one after another or in arrays.
#pragma once

#include <functional>
#include <string_view>

#include "codegen/fields.h"

namespace kiln::runtime {

// Calls `take` with each object and the line that it starts on. A value that is not a list comes as
// a list of one, and null as "none". Any std::invalid_argument, from `take` too, gains the line.
void for_each_record(std::string_view text,
                     const std::function<void(int line, codegen::Choices record)>& take);

}  // namespace kiln::runtime
