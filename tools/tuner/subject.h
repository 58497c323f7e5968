#pragma once

#include <cstddef>
#include <string>

#include "codegen/any_problem.h"

namespace kiln::tuner {

// An operator's example call, and the problem in it that is tuned.
struct Subject {
  std::string op;
  codegen::Settings fields;
  std::size_t part = 0;

  // To and from an entry's example: a manifest line, with "kernel" for any part but the first.
  codegen::Settings to_example() const;
  static Subject from_example(codegen::Settings example);

  // The same problem, in a call that runs nothing else if its operator has one.
  Subject isolated() const;

  std::string name() const;
  codegen::AnyProblem problem() const;  // Throws std::invalid_argument if it poses none.
};

}  // namespace kiln::tuner
