// A server's decode step, which never compiles: paged attention, and then sampling from its output.
// The step is captured once, and replayed as the sequences grow.
//
//   KILN_CACHE_DIR=kernels kiln prewarm manifest.jsonl --arch sm_90a     # Or --arch host.
//   KILN_CACHE_PATH=kernels ./serve manifest.jsonl gpu                   # Or host.
#include <algorithm>
#include <cstdint>
#include <iostream>
#include <kiln.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "machine.h"

namespace {

constexpr int kSequences = 2;
constexpr int kSize = 64;  // Of the one head, and of the vocabulary.
constexpr int kPageSize = 16;
constexpr int kPagesEach = 4;
constexpr int kPages = kSequences * kPagesEach;

const std::vector<std::int32_t> kPageTable = {6, 0, 3, 5, 1, 7, 2, 4};

// The model predicts its last position, so each token is known. Its scores are all 0, the value at
// position p has p + 1 in element p, and its classifier is a large multiple of the identity.
std::vector<float> make_values() {
  std::vector<float> values(kPages * kPageSize * kSize);
  for (int slot = 0; slot < kPages * kPageSize; ++slot) {
    const int position = slot % (kPagesEach * kPageSize);
    const int row = kPageTable[slot / kPageSize] * kPageSize + slot % kPageSize;
    values[row * kSize + position] = static_cast<float>(position + 1);
  }
  return values;
}

std::vector<float> make_classifier() {
  std::vector<float> weights(kSize * kSize);
  for (int i = 0; i < kSize; ++i) weights[i * kSize + i] = 1000;
  return weights;
}

void decode(kiln::Runtime& runtime, Machine& machine) {
  using Floats = std::vector<float>;
  using Integers = std::vector<std::int32_t>;
  const auto floats = [&](const Floats& values, const std::vector<std::int64_t>& shape) {
    return machine.tensor(values, kiln::kFloat32, shape);
  };
  const auto integers = [&](const Integers& values, const std::vector<std::int64_t>& shape) {
    return machine.tensor(values, kiln::kInt32, shape);
  };
  const kiln::Tensor query = floats(Floats(kSequences * kSize), {kSequences, kSize});
  const kiln::Tensor hidden = floats(Floats(kSequences * kSize), {kSequences, kSize});
  const kiln::Tensor keys = floats(Floats(kPages * kPageSize * kSize), {kPages, kPageSize, kSize});
  const kiln::Tensor values = floats(make_values(), {kPages, kPageSize, kSize});
  const kiln::Tensor classifier = floats(make_classifier(), {kSize, kSize});
  const kiln::Tensor offsets = integers({0, 1, 2}, {kSequences + 1});
  const kiln::Tensor table = integers(kPageTable, {kSequences, kPagesEach});
  const kiln::Tensor seeds = integers({11, 12}, {kSequences});
  Integers lengths = {1, 30};
  const kiln::Tensor kv_lengths = integers(lengths, {kSequences});
  std::vector<std::int64_t> tokens(kSequences);
  const kiln::Tensor token = machine.tensor(tokens, kiln::kInt64, {kSequences});

  const kiln::JaggedTensor queries(query, offsets);
  const kiln::JaggedTensor outputs(hidden, offsets);
  const kiln::jagged::AttentionArgs attention = {.query = queries,
                                                 .key = keys,
                                                 .value = values,
                                                 .out = outputs,
                                                 .page_table = table,
                                                 .kv_lengths = kv_lengths};
  // A sequence's length is its offset, so each of its tokens gets fresh noise.
  const kiln::LinearSampleArgs sampling = {.input = hidden,
                                           .linear_weight = classifier,
                                           .temperature = 0.7F,
                                           .top_k = 4,
                                           .row_seed = seeds,
                                           .row_seed_offset = kv_lengths,
                                           .token = token};
  const std::size_t bytes = std::max(kiln::jagged::workspace_bytes(runtime, attention, false),
                                     kiln::workspace_bytes(runtime, sampling).preferred);
  const kiln::Call call = {
      .stream = machine.stream(), .workspace = machine.allocate(bytes), .workspace_bytes = bytes};
  const auto replay = machine.capture([&] {
    kiln::jagged::attention(runtime, attention, call);
    kiln::linear_sample(runtime, sampling, call);
  });

  for (int step = 0; step < 30; ++step) {
    machine.write(kv_lengths, lengths);
    replay();
    machine.read(token, tokens);
    for (int i = 0; i < kSequences; ++i) {
      if (tokens[i] != lengths[i]++ - 1) throw std::runtime_error("a wrong token");
    }
  }
  runtime.check_faults(machine.device(), call);
}

}  // namespace

int main(int count, char** words) try {
  const std::string place = count == 3 ? words[2] : "";
  if (place != "gpu" && place != "host") throw std::runtime_error("usage: serve MANIFEST gpu|host");
  Machine machine(place == "gpu");
  kiln::Runtime runtime({.jit = "off", .log = [](kiln_log_level, const char* message) {
                           std::cerr << "kiln: " << message << '\n';
                         }});
  runtime.load(words[1], machine.device());  // A missing kernel shows now, and not under traffic.
  decode(runtime, machine);
  std::cout << runtime.metrics();
} catch (const std::exception& error) {
  std::cerr << "serve: " << error.what() << '\n';
  return 1;
}
