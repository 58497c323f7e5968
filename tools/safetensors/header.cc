#include "tools/safetensors/header.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "runtime/support/json.h"

namespace kiln::safetensors {
namespace {

using nlohmann::json;

constexpr int kDepth = 3;  // The header, a tensor, its shape.
constexpr std::size_t kMaxRank = 64;
constexpr std::uint8_t kDlpackBool = 6;  // Older versions of DLPack have no name for it.

constexpr auto kTypes = std::to_array<std::pair<std::string_view, DLDataType>>({
    {"F16", {kDLFloat, 16, 1}},
    {"BF16", {kDLBfloat, 16, 1}},
    {"F32", {kDLFloat, 32, 1}},
    {"F64", {kDLFloat, 64, 1}},
    {"I8", {kDLInt, 8, 1}},
    {"I16", {kDLInt, 16, 1}},
    {"I32", {kDLInt, 32, 1}},
    {"I64", {kDLInt, 64, 1}},
    {"U8", {kDLUInt, 8, 1}},
    {"U16", {kDLUInt, 16, 1}},
    {"U32", {kDLUInt, 32, 1}},
    {"U64", {kDLUInt, 64, 1}},
    {"BOOL", {kDlpackBool, 8, 1}},
});

[[noreturn]] void reject_tensor(std::string_view name, std::string_view fault) {
  throw std::invalid_argument(fmt::format("tensor '{}' {}", name.substr(0, 64), fault));
}

std::vector<std::int64_t> sizes_in(const json& tensor, std::string_view name, const char* key) {
  const auto is_size = [](const json& item) {
    return item.is_number_unsigned() &&
           item.get<std::uint64_t>() <= std::numeric_limits<std::int64_t>::max();
  };
  const auto list = tensor.find(key);
  if (list == tensor.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    reject_tensor(name,
                  fmt::format("must have \"{}\", a list of whole numbers from 0 to 2^63 - 1", key));
  }
  if (list->size() > kMaxRank)
    reject_tensor(name, fmt::format("has more than {} numbers in \"{}\"", kMaxRank, key));
  return list->get<std::vector<std::int64_t>>();
}

void check_size(std::string_view name, const Entry& entry, DLDataType dtype) {
  std::size_t bytes = std::ranges::count(entry.shape, 0) > 0 ? 0 : dtype.bits / 8;
  bool overflows = false;
  for (const std::int64_t extent : entry.shape)
    overflows |= __builtin_mul_overflow(bytes, extent, &bytes);
  if (overflows || bytes != entry.end - entry.begin) {
    reject_tensor(name,
                  fmt::format("has {} bytes of data, which is not the size of {} [{}]",
                              entry.end - entry.begin, entry.dtype, fmt::join(entry.shape, ", ")));
  }
}

Entry parse_entry(std::string_view name, const json& tensor, std::size_t data_bytes) {
  const auto dtype = tensor.find("dtype");
  if (dtype == tensor.end() || !dtype->is_string())
    reject_tensor(name, "must have \"dtype\", a string");
  const std::vector<std::int64_t> offsets = sizes_in(tensor, name, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    reject_tensor(name, "must have \"data_offsets\" that are a start and an end, in that order");
  }
  Entry entry{dtype->get<std::string>(), sizes_in(tensor, name, "shape"),
              static_cast<std::size_t>(offsets[0]), static_cast<std::size_t>(offsets[1])};
  if (entry.end > data_bytes) {
    reject_tensor(
        name,
        fmt::format("ends at byte {} of the data, but there are only {}; the file may be truncated",
                    entry.end, data_bytes));
  }
  if (const auto known = to_dlpack(entry.dtype)) check_size(name, entry, *known);
  return entry;
}

void check_coverage(const Header& header, std::size_t data_bytes) {
  std::vector<std::tuple<std::size_t, std::size_t, std::string_view>> ranges;
  for (const auto& [name, entry] : header) ranges.emplace_back(entry.begin, entry.end, name);
  std::ranges::sort(ranges);
  std::size_t covered = 0;
  for (const auto& [begin, end, name] : ranges) {
    if (begin == end) continue;
    if (begin != covered)
      reject_tensor(name, begin < covered ? "overlaps another" : "follows a gap in the data");
    covered = end;
  }
  if (covered != data_bytes) {
    throw std::invalid_argument(
        fmt::format("the last {} bytes belong to no tensor", data_bytes - covered));
  }
}

}  // namespace

std::optional<DLDataType> to_dlpack(std::string_view dtype) {
  for (const auto& [name, type] : kTypes) {
    if (name == dtype) return type;
  }
  return std::nullopt;
}

std::string from_dlpack(DLDataType dtype) {
  for (const auto& [name, type] : kTypes) {
    if (type.code == dtype.code && type.bits == dtype.bits) return std::string(name);
  }
  throw std::logic_error("a tensor has a type that safetensors lacks");
}

Header parse_header(std::string_view text, std::size_t data_bytes) {
  const json tensors = runtime::parse_json(text, kDepth);
  if (!tensors.is_object()) throw std::invalid_argument("the header must be a JSON object");
  Header header;
  for (const auto& [name, tensor] : tensors.get_ref<const json::object_t&>()) {
    if (name != "__metadata__") header[name] = parse_entry(name, tensor, data_bytes);
  }
  check_coverage(header, data_bytes);
  return header;
}

std::string encode_header(const Header& header) {
  json tensors = json::object();
  for (const auto& [name, entry] : header) {
    tensors[name] = {
        {"dtype", entry.dtype}, {"shape", entry.shape}, {"data_offsets", {entry.begin, entry.end}}};
  }
  std::string text = tensors.dump();
  text.append((kLengthBytes - text.size() % kLengthBytes) % kLengthBytes, ' ');
  const std::uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

}  // namespace kiln::safetensors
