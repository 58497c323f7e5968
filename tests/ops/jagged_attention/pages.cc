#include "tests/ops/jagged_attention/pages.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln::test {
namespace {

constexpr double kNoPage = -7;

Values random_table(const Shape& lengths, std::int64_t width, int page_size) {
  Values table(lengths.size() * width, kNoPage);
  std::vector<std::size_t> used;
  for (std::size_t i = 0; i < table.size(); ++i) {
    if (static_cast<std::int64_t>(i % width) * page_size < lengths[i / width]) used.push_back(i);
  }
  std::ranges::shuffle(used, std::mt19937(1));
  for (double page = 0; const std::size_t entry : used) table[entry] = ++page;
  return table;
}

}  // namespace

Pages::Pages(const Structure& structure, const Mirror& key, const Mirror& value, DType dtype,
             Layout layout, int page_size)
    : page_size_(page_size),
      width_(structure.rows / page_size + 2),
      table_(random_table(structure.lengths, width_, page_size)),
      table_tensor_(DType::kInt32, {structure.count(), width_}, table_, Layout::kGapped),
      lengths_(DType::kInt64, {structure.count()},
               Values(structure.lengths.begin(), structure.lengths.end())),
      key_(dtype, shape_like(key), scattered(structure, key), layout),
      value_(dtype, shape_like(value), scattered(structure, value), layout) {}

jagged::AttentionArgs Pages::in_place_of_keys(jagged::AttentionArgs args) const {
  args.key = kiln_jagged_tensor{&key_.view(), nullptr, nullptr, 0};
  args.value = kiln_jagged_tensor{&value_.view(), nullptr, nullptr, 0};
  args.page_table = table_tensor_;
  args.kv_lengths = lengths_;
  return args;
}

Shape Pages::shape_like(const Mirror& packed) const {
  const std::int64_t pages = 1 + std::ssize(table_) - std::ranges::count(table_, kNoPage);
  return {pages, page_size_, packed.view().shape[1], packed.view().shape[2]};
}

Values Pages::scattered(const Structure& structure, const Mirror& packed) const {
  const Shape shape = shape_like(packed);
  const std::int64_t row = shape[2] * shape[3];
  const Values rows = packed.actual();
  Values pages(shape[0] * page_size_ * row, NAN);
  for (std::int64_t b = 0; b < structure.count(); ++b) {
    for (std::int64_t j = 0; j < structure.lengths[b]; ++j) {
      const std::int64_t page = std::llround(table_[b * width_ + j / page_size_]);
      std::copy_n(&rows[(structure.offsets[b] + j) * row], row,
                  &pages[(page * page_size_ + j % page_size_) * row]);
    }
  }
  return pages;
}

}  // namespace kiln::test
