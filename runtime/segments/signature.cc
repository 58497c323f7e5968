#include "runtime/segments/signature.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <utility>

#include "codegen/arithmetic.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using Extents = std::vector<std::int64_t>;

// One for each structure, and so for each operand that an expression may have.
constexpr std::string_view kLetters = "jklmnopqrstuvwxy";

// More than any device has, and few enough that no sum of them overflows.
constexpr double kMaxSpan = 0x1p48;

constexpr const char* kTensorRule = "a tensor such as bf16[4,j100,256] or fp32[8]:strides[2]";

// What a tensor with no memory points to. Structures differ by their addresses.
alignas(device::kWidestAccess) constexpr std::array<std::int64_t, kLetters.size()> kNowhere{};

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(separator), text.size());
    if (end > 0) parts.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

Extents integers_in(std::string_view name, std::span<const std::string_view> items) {
  Extents integers;
  for (const std::string_view item : items) codegen::parse(name, item, integers.emplace_back());
  return integers;
}

// Such as strides[512,1].
struct Clause {
  Clause(std::string_view name, std::string_view text) : word(text.substr(0, text.find('['))) {
    if (word == text || !text.ends_with(']')) codegen::reject_value(name, text, kTensorRule);
    items = split(text.substr(word.size() + 1, text.size() - word.size() - 2), ',');
  }

  std::string_view word;
  std::vector<std::string_view> items;
};

DLTensor view_of(const void* data, DType dtype, std::span<std::int64_t> shape) {
  return {const_cast<void*>(data),  // NOLINT(cppcoreguidelines-pro-type-const-cast)
          {kDLCPU, 0},
          static_cast<int>(shape.size()),
          to_dlpack(dtype),
          shape.data(),
          nullptr,
          0};
}

// Gives the tensor its span and its view, which starts `offset` elements past an aligned address.
void place(SignatureReader::Described& tensor, std::int64_t offset) {
  const int rank = static_cast<int>(tensor.shape.size());
  const bool is_contiguous = tensor.strides.empty();
  if (!is_contiguous && tensor.strides.size() != tensor.shape.size())
    reject("{} must have a stride for each axis of its values", tensor.name);
  const int per_access = device::kWidestAccess / size_of(tensor.dtype);
  if (offset < 0 || offset >= per_access)
    reject("{} has the offset {}, but it must be from 0 to {}", tensor.name, offset,
           per_access - 1);
  double elements = 1;
  double before = 0;
  double after = 0;
  for (int axis = rank - 1; axis >= 0; --axis) {
    const auto extent = static_cast<double>(tensor.shape[axis]);
    const double stride = is_contiguous ? elements : static_cast<double>(tensor.strides[axis]);
    (stride < 0 ? before : after) += std::abs(stride) * std::max(0.0, extent - 1);
    elements *= std::max(1.0, extent);
    if (extent < 0 || std::max(elements, before + after) > kMaxSpan)
      reject("{} must have no negative extent, and span at most 2^48 elements", tensor.name);
  }
  const std::int64_t start =
      codegen::round_up(static_cast<std::int64_t>(before), per_access) + offset;
  const bool is_empty = std::ranges::count(tensor.shape, 0) > 0;
  tensor.span = is_empty ? 0 : start + static_cast<std::int64_t>(after) + 1;
  tensor.view = view_of(kNowhere.data(), tensor.dtype, tensor.shape);
  tensor.view.strides = is_contiguous ? nullptr : tensor.strides.data();
  tensor.view.byte_offset = is_empty ? 0 : start * size_of(tensor.dtype);
}

}  // namespace

std::string SignatureWriter::text_of(const char* name, const kiln_jagged_tensor& given) {
  const JaggedTensor tensor(name, given);
  if (!tensor) return "";
  std::vector<std::string> extents(tensor.rank());
  for (int axis = 0; axis < tensor.rank(); ++axis)
    extents[axis] = std::to_string(tensor.extent(axis));
  if (tensor.is_jagged()) {
    const auto shares = [&](const JaggedTensor& other) {
      return tensor.shares_structure_with(other);
    };
    if (std::ranges::none_of(structures_, shares)) structures_.push_back(tensor);
    const auto number = std::ranges::find_if(structures_, shares) - structures_.begin();
    extents[tensor.ragged_axis()].insert(0, 1, kLetters.at(number));
  }
  const Tensor& values = tensor.values();
  std::string text =
      fmt::format("{}[{}]", codegen::text_of(values.dtype()), fmt::join(extents, ","));
  if (!values.is_contiguous()) {
    const std::span strides(given.values->strides, values.rank());
    text += fmt::format(":strides[{}]", fmt::join(strides, ","));
  }
  const auto bytes = reinterpret_cast<std::uintptr_t>(values.data()) % device::kWidestAccess;
  return bytes == 0 ? text : fmt::format("{}:offset[{}]", text, bytes / size_of(values.dtype()));
}

void SignatureWriter::operator()(const char* name, const kiln_jagged_tensor& tensor,
                                 bool /*is_written*/) {
  fields.emplace_back(name, text_of(name, tensor));
}

void SignatureWriter::operator()(const char* name, const DLTensor* tensor, bool /*is_written*/) {
  fields.emplace_back(name, text_of(name, dense(tensor)));
}

void SignatureWriter::operator()(const char* name, const kiln_operands& operands,
                                 bool /*is_written*/) {
  std::vector<std::string> items;
  for (const auto& [own_name, tensor, number] : std::span(operands.items, operands.count)) {
    items.push_back(
        number.real != nullptr ? fmt::format("{}={:#}", own_name, static_cast<float>(*number.real))
        : number.integer != nullptr ? fmt::format("{}={}", own_name, *number.integer)
                                    : fmt::format("{}:{}", own_name, text_of(own_name, tensor)));
  }
  fields.emplace_back(name, fmt::format("{}", fmt::join(items, " ")));
}

void SignatureWriter::operator()(const char* name, const kiln_dims& dims, bool /*is_written*/) {
  fields.emplace_back(name, fmt::format("{}", fmt::join(std::span(dims.items, dims.count), ",")));
}

void SignatureWriter::operator()(const char* name, const char* text, bool /*is_written*/) {
  fields.emplace_back(name, text != nullptr ? text : "");
}

void SignatureWriter::operator()(const char* name, bool flag, bool /*is_written*/) {
  fields.emplace_back(name, flag ? "true" : "");
}

std::string_view SignatureReader::text_of(const char* name) const {
  const auto found = fields_.find(name);
  return found != fields_.end() ? std::string_view(found->second) : "";
}

const DLTensor* SignatureReader::structure_for(char letter, std::int64_t segments,
                                               std::int64_t rows) {
  if (segments < 0 || segments > INT32_MAX) reject("a tensor cannot have {} segments", segments);
  const auto [place, is_new] = structures.try_emplace(letter, Structure{rows, segments + 1, {}});
  Structure& structure = place->second;
  if (structure.rows != rows || structure.offset_count != segments + 1)
    reject("the tensors whose ragged axis is {} must agree in their segments and rows", letter);
  if (is_new) {
    structure.offsets =
        view_of(&kNowhere.at(kLetters.find(letter)), DType::kInt64, {&structure.offset_count, 1});
  }
  return &structure.offsets;
}

kiln_jagged_tensor SignatureReader::add_tensor(const std::string& name, std::string_view text,
                                               bool is_written) {
  const std::vector<std::string_view> clauses = split(text, ':');
  if (clauses.empty()) return {};
  Clause type(name, clauses[0]);
  codegen::AnyDType dtype{};
  parse(name, type.word, dtype);
  if (dtype.dtype == DType::kNone) codegen::reject_value(name, text, kTensorRule);
  const auto ragged = std::ranges::find_if(type.items, [](std::string_view item) {
    return kLetters.find(item[0]) != std::string_view::npos;
  });
  const std::int64_t ragged_dim = ragged != type.items.end() ? ragged - type.items.begin() : 0;
  const char letter = ragged_dim > 0 ? ragged->front() : '\0';
  if (ragged_dim > 0) ragged->remove_prefix(1);

  Described& tensor = tensors.emplace_back(
      Described{name, is_written, dtype.dtype, integers_in(name, type.items), {}, 0, {}});
  const DLTensor* offsets = nullptr;
  if (ragged_dim > 0) {
    offsets = structure_for(letter, tensor.shape[0], tensor.shape[ragged_dim]);
    for (std::int64_t axis = 1; axis < std::ssize(tensor.shape); ++axis) {
      if (axis != ragged_dim) widths.push_back(tensor.shape[axis]);
    }
    tensor.shape.erase(tensor.shape.begin());
  }
  std::int64_t offset = 0;
  for (const std::string_view each :
       std::span(clauses).subspan(layouts_ == Layouts::kAsGiven ? 1 : clauses.size())) {
    const Clause clause(name, each);
    const Extents integers = integers_in(name, clause.items);
    if (clause.word == "strides") {
      tensor.strides = integers;
    } else if (clause.word == "offset" && integers.size() == 1) {
      offset = integers[0];
    } else {
      codegen::reject_value(name, text, kTensorRule);
    }
  }
  place(tensor, offset);
  return {&tensor.view, offsets, nullptr, ragged_dim};
}

kiln_number SignatureReader::add_number(std::string_view name, std::string_view text) {
  if (text.find_first_not_of("-0123456789") == std::string_view::npos)
    return {nullptr, integers_.emplace_back(integers_in(name, {&text, 1})).data()};
  float real = 0;
  codegen::parse(name, text, real);
  return {&reals_.emplace_back(real), nullptr};
}

void SignatureReader::operator()(const char* name, kiln_jagged_tensor& tensor, bool is_written) {
  tensor = add_tensor(name, text_of(name), is_written);
}

void SignatureReader::operator()(const char* name, const DLTensor*& tensor, bool is_written) {
  const kiln_jagged_tensor found = add_tensor(name, text_of(name), is_written);
  if (found.offsets != nullptr) codegen::reject_value(name, text_of(name), "dense");
  tensor = found.values;
}

void SignatureReader::operator()(const char* name, kiln_operands& operands, bool is_written) {
  std::vector<kiln_operand>& list = operands_.emplace_back();
  for (const std::string_view item : split(text_of(name), ' ')) {
    const std::size_t end = item.find_first_of(":=");
    if (end == std::string_view::npos || list.size() == KILN_MAX_OPERANDS)
      codegen::reject_value(name, item,
                            "one of at most 16 operands, as NAME:TENSOR or NAME=NUMBER");
    const std::string& own_name = names_.emplace_back(item.substr(0, end));
    kiln_operand& operand = list.emplace_back(kiln_operand{own_name.c_str(), {}, {}});
    if (item[end] == '=') {
      operand.number = add_number(own_name, item.substr(end + 1));
    } else {
      operand.tensor =
          add_tensor(fmt::format("{:.64} of {}", own_name, name), item.substr(end + 1), is_written);
    }
  }
  operands = {list.data(), list.size()};
}

void SignatureReader::operator()(const char* name, kiln_dims& dims, bool /*is_written*/) {
  const Extents& axes = integers_.emplace_back(integers_in(name, split(text_of(name), ',')));
  dims = {axes.data(), axes.size()};
}

void SignatureReader::operator()(const char* name, const char*& text, bool /*is_written*/) {
  text = names_.emplace_back(text_of(name)).c_str();
}

void SignatureReader::operator()(const char* name, bool& flag, bool /*is_written*/) {
  if (!text_of(name).empty()) codegen::parse(name, text_of(name), flag);
}

}  // namespace kiln::runtime
