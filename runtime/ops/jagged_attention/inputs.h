#pragma once

#include <cstdint>

#include "runtime/ops/jagged_attention/page_table.h"
#include "runtime/ops/jagged_attention/workspace.h"

namespace kiln::runtime {

// What every call of attention has, and all that the size of its workspace depends on. Construction
// checks it.
struct AttentionInputs {
  explicit AttentionInputs(const kiln_jagged_attention_args& args);

  DType dtype() const { return query.values().dtype(); }
  std::int64_t segments() const { return query.tensor().extent(0); }
  std::int64_t queries() const { return std::int64_t{query.grid().rows.extent} * query.heads(); }

  // With pages, as many as the table can name.
  std::int64_t key_rows() const;
  device::Segments segments_of(const Heads& side) const;

  codegen::AttentionForm form(bool aligned, bool backward) const;
  AttentionSizes sizes(const codegen::AttentionForm& form) const;

  // It may have room for a fused pass that the device turns out to lack.
  AttentionWorkspace preferred_workspace(bool backward) const;

  Heads query;
  Heads key;
  Heads value;
  PageTable page_table;
  bool is_softmax = true;
  device::Window window = {};
  bool has_mask_mod = false;
  bool has_dropout = false;
};

}  // namespace kiln::runtime
