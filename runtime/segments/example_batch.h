#pragma once

#include <cstdint>

#include "runtime/registry/operator.h"

namespace kiln::runtime {

// The segments of a jagged operator's example. No kernel depends on them.
struct ExampleBatch {
  std::int64_t rows = 485763;
  int segments = 2048;
  int largest = 0;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("rows", self.rows, "rows in all, for a benchmark");
    visit("segments", self.segments, "segments, for a benchmark");
    visit("largest", self.largest, "percentage of the rows in one segment, for a benchmark");
  }

  bool is_possible() const { return rows >= 2 && segments >= 1 && largest >= 0 && largest <= 100; }

  // Segments of this length, as far as the rows go.
  RandomInput equal_offsets(std::int64_t length) const;

  // Both throw if there can be no such batch. The first has no elements.
  RandomInput offsets_to_describe() const;
  RandomInput offsets() const;
};

}  // namespace kiln::runtime
