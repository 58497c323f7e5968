#pragma once

#include "tests/segments/mirror.h"

namespace kiln::test {

// Packed keys and values, moved into pages in random order. Unused slots and a spare page hold NaN,
// and the table's unused entries name no page.
class Pages {
 public:
  Pages(const Structure& structure, const Mirror& key, const Mirror& value, DType dtype,
        Layout layout, int page_size);

  jagged::AttentionArgs in_place_of_keys(jagged::AttentionArgs args) const;

  const GuardedTensor& table() const { return table_tensor_; }

 private:
  Shape shape_like(const Mirror& packed) const;
  Values scattered(const Structure& structure, const Mirror& packed) const;

  int page_size_;
  std::int64_t width_;
  Values table_;
  GuardedTensor table_tensor_;
  GuardedTensor lengths_;
  GuardedTensor key_;
  GuardedTensor value_;
};

}  // namespace kiln::test
