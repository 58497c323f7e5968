#include "runtime/ops/jagged_attention/heads.h"

#include "runtime/support/reject.h"

namespace kiln::runtime {

Heads::Heads(const char* name, const kiln_jagged_tensor& given, DTypes types, Holds holds)
    : tensor_(name, given, types) {
  if (!tensor_) return;
  const bool is_paged = holds == Holds::kPages;
  if (!is_paged && !tensor_.is_jagged()) reject("{} is dense, but must be jagged", name);
  if (is_paged && (tensor_.is_jagged() || tensor_.rank() < 3 || tensor_.rank() > 4))
    tensor_.reject_shape("be [pages, page size, H, E] or [pages, page size, E] with a page table");
  const bool has_vectors = holds != Holds::kNumbers;
  const int leading = tensor_.rank() - (has_vectors ? 1 : 0);
  const int ragged = is_paged ? 1 : tensor_.ragged_axis();
  if (leading > 3 || ragged >= leading) {
    tensor_.reject_shape(has_vectors ? "be [B, j, H, E], [B, H, j, E] or [B, j, E]"
                                     : "be [B, j, H], [B, H, j] or [B, j]");
  }
  check_extents(tensor_);
  has_heads_ = leading == 3;
  const auto axis = [&](int number) {
    return device::MatrixGrid::Axis{static_cast<int>(tensor_.extent(number)),
                                    tensor_.stride(number)};
  };
  grid_ = {values().data(), has_vectors ? axis(leading) : kAbsentAxis, axis(ragged),
           is_paged ? axis(0) : kAbsentAxis, has_heads_ ? axis(3 - ragged) : kAbsentAxis};
}

void Heads::require_axes_of(const Heads& model) const {
  if (!tensor_ || has_heads_ == model.has_heads_) return;
  tensor_.reject_shape(fmt::format("have {} axis of heads, like {}", has_heads_ ? "no" : "an",
                                   model.values().name()));
}

void Heads::require_like(const Heads& model, int width) const {
  if (!tensor_) return;
  require_axes_of(model);
  if (tensor_.is_jagged()) {
    check_structure(tensor_, model.tensor_);
  } else if (grid_.batch.extent != model.grid_.batch.extent ||
             grid_.rows.extent != model.grid_.rows.extent) {
    tensor_.reject_shape(fmt::format("have the pages that {} has", model.values().name()));
  }
  if (heads() != model.heads())
    tensor_.reject_shape(
        fmt::format("have {} heads, like {}", model.heads(), model.values().name()));
  if (this->width() != width) tensor_.reject_shape(fmt::format("have a last extent of {}", width));
}

}  // namespace kiln::runtime
