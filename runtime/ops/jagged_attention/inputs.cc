#include "runtime/ops/jagged_attention/inputs.h"

#include <algorithm>
#include <limits>

#include "codegen/ops/jagged_attention/pass.h"
#include "runtime/core/scalar.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using codegen::AttentionForm;

int checked_window(const char* name, const std::int64_t* keys) {
  if (keys == nullptr) return device::kMaxPackedRows;
  if (*keys < 0) reject("{} is {}, but must be at least 0", name, *keys);
  return static_cast<int>(std::min<std::int64_t>(*keys, device::kMaxPackedRows));
}

}  // namespace

AttentionInputs::AttentionInputs(const kiln_jagged_attention_args& args)
    : query("query", args.query, kFloats), page_table(args) {
  if (!query || args.key.values == nullptr || args.value.values == nullptr)
    reject("query, key and value must be given");
  const Heads::Holds holds = page_table ? Heads::Holds::kPages : Heads::Holds::kVectors;
  key = {"key", args.key, {dtype()}, holds};
  value = {"value", args.value, {dtype()}, holds};
  for (const Heads* each : {&query, &value}) {
    if (each->width() < 1 || each->width() > codegen::kMaxHeadSize)
      each->tensor().reject_shape("have a last extent from 1 to 256");
  }
  key.require_axes_of(query);
  key.require_like(key, query.width());
  value.require_like(key, value.width());
  if (page_table) {
    page_table.check(key, segments());
  } else if (key.tensor().extent(0) != segments()) {
    key.tensor().reject_shape(fmt::format("have the query's {} segments", segments()));
  }
  if (query.heads() < key.heads() ||
      (key.heads() > 0 ? query.heads() % key.heads() : query.heads()) != 0)
    key.tensor().reject_shape(
        fmt::format("have a number of heads that divides the query's {}", query.heads()));
  const int choice = value_of(args.activation);
  if (choice != KILN_ACTIVATION_SOFTMAX && choice != KILN_ACTIVATION_SILU)
    reject("activation is {}, but must be a kiln_activation", choice);
  is_softmax = choice == KILN_ACTIVATION_SOFTMAX;
  window = {checked_window("window_left", args.window_left),
            checked_window("window_right", args.window_right), args.align_bottom_right};
  if (args.is_causal) window.after = 0;
  has_mask_mod = args.mask_mod != nullptr && *args.mask_mod != '\0';
  has_dropout = args.dropout_p != nullptr;
}

std::int64_t AttentionInputs::key_rows() const {
  return page_table ? segments() * segments_of(key).rows : key.grid().rows.extent;
}

device::Segments AttentionInputs::segments_of(const Heads& side) const {
  return page_table && &side == &key ? page_table.segments(key) : side.tensor().segments();
}

AttentionForm AttentionInputs::form(bool aligned, bool backward) const {
  const int rows = query.grid().rows.extent;
  AttentionForm all = AttentionForm{.dtype = dtype(),
                                    .head_size = query.width(),
                                    .value_size = value.width(),
                                    .aligned = aligned,
                                    .activation = is_softmax ? codegen::Activation::kSoftmax
                                                             : codegen::Activation::kSilu,
                                    .dropout_p = {has_dropout},
                                    .backward = backward,
                                    .decode = AttentionForm::is_decode(rows, segments()),
                                    .paged = static_cast<bool>(page_table),
                                    .cached = key_rows() > rows}
                          .canonical();
  all.cached &= !has_mask_mod;
  return all;
}

AttentionSizes AttentionInputs::sizes(const AttentionForm& form) const {
  return {form,
          segments(),
          query.grid().rows.extent,
          key_rows(),
          query.heads(),
          key.heads(),
          std::int64_t{window.before} + window.after + 1};
}

AttentionWorkspace AttentionInputs::preferred_workspace(bool backward) const {
  const AttentionSizes all = sizes(form(/*aligned=*/true, backward));
  const bool may_fuse = all.form.aligned && dtype() != DType::kFloat32 && !has_mask_mod &&
                        codegen::fused_step_rows(all.form.head_size, all.form.value_size) > 0 &&
                        all.keys_per_query() >= codegen::kFusesFrom;
  return AttentionWorkspace::within(std::numeric_limits<std::size_t>::max(), all, may_fuse);
}

}  // namespace kiln::runtime
