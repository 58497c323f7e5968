#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace kiln::codegen {

// kNone stands for a tensor that was not passed.
enum class DType : std::uint8_t { kNone, kFloat16, kBFloat16, kFloat32, kInt32, kInt64, kBool };

constexpr auto names_of(DType /*tag*/) {
  return std::to_array<std::string_view>(
      {"none", "fp16", "bf16", "fp32", "int32", "int64", "bool"});
}

constexpr bool is_float(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16 || dtype == DType::kFloat32;
}

constexpr bool is_index(DType dtype) { return dtype == DType::kInt32 || dtype == DType::kInt64; }

constexpr int size_of(DType dtype) {
  return std::array{0, 2, 2, 4, 4, 8, 1}[static_cast<std::size_t>(dtype)];
}

// The type in kernel source. An absent tensor gets a stand-in, which no kernel reads.
constexpr std::string_view source_type(DType dtype) {
  return std::array{
      "float", "Half", "BFloat16", "float", "i32", "i64", "bool"}[static_cast<std::size_t>(dtype)];
}

}  // namespace kiln::codegen
