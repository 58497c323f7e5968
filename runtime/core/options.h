#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/device_profile.h"
#include "codegen/fields.h"
#include "kiln/runtime.h"
#include "runtime/cache/trust.h"
#include "runtime/support/log.h"

namespace kiln::runtime {

struct TuningEntry;

// What a call does about a kernel that no cache holds.
enum class Jit : std::uint8_t { kOn, kOff, kBackground };

constexpr auto names_of(Jit /*tag*/) {
  return std::to_array<std::string_view>({"on", "off", "background"});
}

struct Options {
  std::filesystem::path cache_dir = {};  // Empty keeps kernels in memory only.
  bool lacks_home = false;               // cache_dir is empty, and not by choice.
  bool is_home_cache = false;            // cache_dir is the default one.
  std::vector<std::filesystem::path> cache_path = {};
  std::uint64_t cache_max_bytes = std::uint64_t{1} << 30;
  Trust cache_trust = {};
  std::vector<std::filesystem::path> operator_path = {};
  Jit jit = Jit::kOn;
  codegen::GemmRoute gemm = codegen::GemmRoute::kAuto;
  std::filesystem::path record = {};
  std::optional<std::filesystem::path> tuning = {};  // Empty means none; absent, the caches' own.
  std::string log_level = "off";
  Log::Callback log = nullptr;

  // How long to wait for another process that is compiling the same kernel.
  std::chrono::milliseconds lock_patience = std::chrono::seconds(15);

  // Overrides the planner's choices for every problem. For tests and benchmarks.
  codegen::Settings config = {};

  // Takes the place of every tuning table, so that a candidate runs as it would if it won.
  std::shared_ptr<const TuningEntry> on_trial = nullptr;

  // Other than 0, shuffles the order in which the host runs a kernel's threads. For tests.
  std::uint64_t thread_order_seed = 0;

  // What `given` sets, else what the environment does, else the defaults.
  static Options resolve(const kiln_runtime_options& given,
                         std::string_view default_log_level = "off");

  // Likewise for operator_path and cache_trust alone, which are all that finding operators needs.
  static Options resolve_operators(const kiln_runtime_options& given);

  // The caches whose tuning tables are consulted, best first.
  std::vector<std::filesystem::path> caches_with_tables() const;
};

// A whole number, which K, M or G may follow. `name` is for the error.
std::uint64_t parse_bytes(std::string_view name, std::string_view text);

}  // namespace kiln::runtime
