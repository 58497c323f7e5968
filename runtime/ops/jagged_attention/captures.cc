#include "runtime/ops/jagged_attention/captures.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <vector>

#include "codegen/ops/jagged_attention/captures.h"
#include "runtime/core/text_problem.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

static_assert(device::kMaxCaptures == KILN_MAX_CAPTURES);

const DLTensor* dense_values(const kiln_operand& operand) {
  if (operand.tensor.offsets != nullptr || operand.tensor.lengths != nullptr) {
    reject(
        "{0} is jagged, but must be dense; capture its values and offsets, as in "
        "{0}[offsets[batch] + q_idx]",
        operand.name);
  }
  return operand.tensor.values;
}

// Kernels find an element with ints.
void check_size(const Tensor& tensor) {
  constexpr std::int64_t kMax = std::numeric_limits<int>::max();
  const auto span = static_cast<std::int64_t>(tensor.end_address() - tensor.lowest_address());
  if (std::max(tensor.elements(), span / size_of(tensor.dtype())) > kMax ||
      std::ranges::any_of(tensor.shape(), [](std::int64_t extent) { return extent > kMax; })) {
    tensor.reject_strides("have and span fewer than 2^31 elements");
  }
}

}  // namespace

DType Captures::Item::dtype() const {
  if (tensor) return tensor.dtype();
  return std::holds_alternative<double>(number) ? DType::kFloat32 : DType::kInt64;
}

Captures::Captures(const kiln_jagged_attention_args& args, bool backward)
    : score_mod_(expression_in(args.score_mod)), mask_mod_(expression_in(args.mask_mod)) {
  for (const kiln_operand& capture : checked_list("captures", args.captures, device::kMaxCaptures))
    add(capture);
  // A kernel numbers them as the canonical problem does.
  std::ranges::sort(items_, {},
                    [](const Item& item) { return std::string_view(item.tensor.name()); });
  if (!backward) return;
  for (const kiln_operand& gradient :
       checked_list("grad_captures", args.grad_captures, device::kMaxCaptures))
    add_gradient(gradient);
}

void Captures::add(const kiln_operand& capture) {
  check_name(capture.name);
  const Item& item =
      items_.add(Item{{capture.name, dense_values(capture), kAnyType},
                      checked_number(capture.name, capture.number, {}),
                      codegen::count_subscripts(score_mod_, mask_mod_, capture.name)});
  if (!item.tensor) {
    if (item.subscripts > 0) reject("{} is a number, and cannot have subscripts", capture.name);
    return;
  }
  if (item.subscripts == 0 && item.tensor.elements() != 1)
    item.tensor.reject_shape("have one element, as no expression gives it subscripts");
  if (item.subscripts > 0 && item.subscripts != item.tensor.rank())
    item.tensor.reject_shape(
        fmt::format("have an axis for each of its {} subscripts", item.subscripts));
  check_size(item.tensor);
}

void Captures::add_gradient(const kiln_operand& gradient) {
  check_name(gradient.name);
  Item* const item = std::ranges::find_if(items_, [&](const Item& each) {
    return std::strcmp(each.tensor.name(), gradient.name) == 0;
  });
  if (item == items_.end() || !item->tensor || !is_float(item->dtype()) || item->gradient ||
      gradient.tensor.values == nullptr) {
    reject(
        "grad_captures has {}, but must have at most one tensor for each captured tensor of floats",
        gradient.name);
  }
  on_behalf_of("grad_captures", [&] {
    item->gradient = {gradient.name, dense_values(gradient), {DType::kFloat32}};
    item->gradient.require_shape(item->tensor.shape());
    item->gradient.require_contiguous();
  });
}

bool Captures::has_gradients() const {
  return std::ranges::any_of(items_,
                             [](const Item& item) { return static_cast<bool>(item.gradient); });
}

codegen::AttentionProblem Captures::problem(const codegen::AttentionForm& form) const {
  std::vector<codegen::CaptureForm> forms;
  for (const Item& item : items_)
    forms.push_back({item.tensor.name(), item.dtype(), static_cast<bool>(item.gradient)});
  return codegen::AttentionProblem{form, std::string(score_mod_), std::string(mask_mod_),
                                   codegen::text_of(forms)}
      .canonical();
}

codegen::PackedFields Captures::key(const codegen::AttentionForm& form) const {
  std::array<char, device::kMaxCaptures*(kMaxNameBytes + 3)> forms;
  char* end = forms.data();
  for (const Item& item : items_) {
    end = std::copy_n(item.tensor.name(), std::strlen(item.tensor.name()) + 1, end);
    *end++ = static_cast<char>(item.dtype());
    *end++ = item.gradient ? 1 : 0;
  }
  return with_digest(codegen::pack_fields(form),
                     Digest::of({score_mod_, mask_mod_, {forms.data(), end}}));
}

void Captures::read(Operands& operands) const {
  for (const Item& item : items_) operands.read(item.tensor);
}

void Captures::write_gradients(Operands& operands) const {
  for (const Item& item : items_) operands.write(item.gradient);
}

void Captures::describe(std::span<device::Capture> captures, const void* anywhere) const {
  for (std::size_t i = 0; const Item& item : items_) {
    device::Capture& capture = captures[i++];
    if (item.tensor) {
      capture.data = item.tensor.elements() > 0 ? item.tensor.data() : anywhere;
    } else if (const double* real = std::get_if<double>(&item.number)) {
      capture.real = static_cast<float>(*real);
    } else {
      capture.integer = std::get<std::int64_t>(item.number);
    }
    capture.gradient = item.gradient.data<float>();
    for (int dim = 0; dim < item.subscripts; ++dim) {
      capture.extents[dim] = static_cast<int>(item.tensor.shape()[dim]);
      capture.strides[dim] = static_cast<int>(item.tensor.stride(dim));
    }
  }
}

void Captures::zero_gradients(Device& device, Stream stream) const {
  for (const Item& item : items_) {
    if (item.gradient && item.gradient.elements() > 0)
      device.zero(item.gradient.data(), item.gradient.elements() * sizeof(float), stream);
  }
}

}  // namespace kiln::runtime
