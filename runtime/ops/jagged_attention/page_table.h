#pragma once

#include <cstdint>

#include "kiln/attention.h"
#include "runtime/ops/jagged_attention/heads.h"
#include "templates/ops/jagged_attention/arguments.h"

namespace kiln::runtime {

// The arguments that give paged keys their segments, or absent ones.
class PageTable {
 public:
  explicit PageTable(const kiln_jagged_attention_args& args);

  explicit operator bool() const { return static_cast<bool>(table_); }

  // The rest need a table that is present.
  void check(const Heads& key, std::int64_t segments) const;
  void read(Operands& operands) const { operands.read(table_, lengths_); }

  device::Segments segments(const Heads& key) const;
  device::Pages pages(const Heads& key, const Heads& value) const;

 private:
  Tensor table_;
  Tensor lengths_;
};

// Whether TMA can see the pages as runs of packed rows, with gaps between them or none.
bool pages_are_rows(const device::MatrixGrid& pages);

// If so, those rows.
device::MatrixGrid rows_of_pages(device::MatrixGrid pages);

}  // namespace kiln::runtime
