// The commands, each with its parsed arguments. They print to standard output, and throw
// std::invalid_argument for bad input.
#pragma once

#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "codegen/fields.h"
#include "runtime/registry/operator.h"

namespace kiln::cli {

struct RunArguments {
  std::filesystem::path input;
  std::filesystem::path output;
  std::string device = "auto";
  codegen::Settings options;
  bool json = false;
};

void run(const runtime::Operator& op, const RunArguments& arguments);

struct EmitArguments {
  std::string arch = "sm_90a";
  codegen::Settings problem;
  std::vector<std::string> config;  // Each NAME=VALUE.
  bool ptx = false;
};

void emit(const runtime::Operator& op, const EmitArguments& arguments);

struct BenchArguments {
  std::vector<const runtime::Operator*> operators;
  bool runtime_costs = false;
  std::string device = "cuda";
  codegen::Settings problem;        // Empty means the standard ones. Values may be lists.
  std::vector<std::string> config;  // Each NAME=VALUE, or NAME=VALUE,VALUE,...
  bool from_graph = false;
  bool json = false;
};

void bench(const BenchArguments& arguments);

struct PrewarmArguments {
  std::string manifest;
  std::vector<std::string> archs;
  std::vector<std::string> gpus;
  std::string table;
  std::size_t jobs = 0;
  bool json = false;
};

void prewarm(const PrewarmArguments& arguments);

struct CheckArguments {
  std::filesystem::path folder;
  std::string manifest;
  std::vector<std::string> archs;
  std::vector<std::string> gpus;
  bool strict = false;
  bool json = false;
};

void check(const CheckArguments& arguments);

struct TuneArguments {
  std::string manifest;
  std::string device = "cuda";
  std::string table;
  std::string shard = "1/1";
  std::string report;
  double budget = std::numeric_limits<double>::infinity();
  double timeout = 60;
  unsigned jobs = 0;
  bool json = false;
  bool events = false;  // For the APIs: lines of "progress DONE TOTAL" and "result TEXT".
};

void tune(const TuneArguments& arguments);

// The process in which `tune` runs its candidates.
void tune_worker(const std::string& device);

struct MergeArguments {
  std::vector<std::filesystem::path> inputs;
  std::string table;
  std::string report;
  bool winners = false;
  bool json = false;
};

void merge(const MergeArguments& arguments);

struct ExplainArguments {
  std::string manifest;
  std::string device = "auto";
  std::vector<std::string> gpus;
  std::string table;
  bool json = false;
};

void explain(const ExplainArguments& arguments);

struct CacheArguments {
  std::optional<std::string> max_bytes;
  bool json = false;
};

void cache_ls(const CacheArguments& arguments);
void cache_verify(const CacheArguments& arguments);
void cache_prune(const CacheArguments& arguments);
void cache_clear(const CacheArguments& arguments);

void info(bool json);

}  // namespace kiln::cli
