#include "runtime/ops/jagged_attention/page_table.h"

#include <algorithm>
#include <bit>

#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

device::Indices indices_of(const Tensor& tensor) {
  return {tensor.data(), tensor.dtype() == DType::kInt64};
}

std::int64_t rows_apart(const device::MatrixGrid& pages) {
  return pages.rows.stride > 0 && pages.batch.extent > 1 ? pages.batch.stride / pages.rows.stride
                                                         : 0;
}

}  // namespace

PageTable::PageTable(const kiln_jagged_attention_args& args)
    : table_("page_table", args.page_table, kIndices),
      lengths_("kv_lengths", args.kv_lengths, kIndices) {
  if (static_cast<bool>(table_) != static_cast<bool>(lengths_))
    reject("page_table and kv_lengths must be given together");
}

void PageTable::check(const Heads& key, std::int64_t segments) const {
  const auto size = static_cast<unsigned>(key.grid().rows.extent);
  if (size < device::kBandRows || !std::has_single_bit(size))
    key.tensor().reject_shape("have a page size that is a power of two from 16");
  table_.require_rows({&segments, 1});
  table_.require_contiguous_rows();
  lengths_.require_shape({}, segments);
  lengths_.require_contiguous();
}

device::Segments PageTable::segments(const Heads& key) const {
  const std::int64_t pages = std::min<std::int64_t>(table_.width(), device::kMaxPackedRows);
  return {.offsets = {},
          .lengths = indices_of(lengths_),
          .rows = std::min<std::int64_t>(pages * key.grid().rows.extent, device::kMaxPackedRows),
          .equal_length = 0,
          .count = static_cast<int>(lengths_.width())};
}

device::Pages PageTable::pages(const Heads& key, const Heads& value) const {
  return {indices_of(table_),
          table_.stride(0),
          std::countr_zero(static_cast<unsigned>(key.grid().rows.extent)),
          {static_cast<int>(rows_apart(key.grid())), static_cast<int>(rows_apart(value.grid()))}};
}

bool pages_are_rows(const device::MatrixGrid& pages) {
  const std::int64_t apart = rows_apart(pages);
  return pages.batch.extent <= 1 ||
         (apart * pages.rows.stride == pages.batch.stride &&
          apart <= (device::kMaxPackedRows - pages.rows.extent) / pages.batch.extent);
}

device::MatrixGrid rows_of_pages(device::MatrixGrid pages) {
  pages.rows.extent += static_cast<int>((pages.batch.extent - 1) * rows_apart(pages));
  pages.batch = kAbsentAxis;
  return pages;
}

}  // namespace kiln::runtime
