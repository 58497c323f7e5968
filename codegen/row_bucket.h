#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "codegen/fields.h"

namespace kiln::codegen {

// All that a problem knows of its row count. A few buckets keep the kernels few enough to list.
class RowBucket {
 public:
  // The most rows in each bucket, except that the last also takes everything above.
  static constexpr std::array kSizes = {8, 32, 128, 1024, 65536};

  RowBucket() = default;
  explicit RowBucket(std::int64_t rows)
      : size_(*std::lower_bound(kSizes.begin(), kSizes.end() - 1, rows)) {}

  int size() const { return size_; }
  bool is_last() const { return size_ == kSizes.back(); }

 private:
  int size_ = kSizes.back();
};

inline std::string text_of(RowBucket bucket) { return text_of(bucket.size()); }

inline void parse(std::string_view name, std::string_view text, RowBucket& bucket) {
  std::int64_t rows = 0;
  parse(name, text, rows);
  if (rows < 0) reject_value(name, text, "at least 0");
  bucket = RowBucket(rows);
}

}  // namespace kiln::codegen
