#include "tools/bench/example.h"

#include <cstdint>
#include <memory>

namespace kiln::bench {

runtime::BoundCall bind_example(runtime::Runtime& runtime, runtime::Executor& executor,
                                const runtime::Operator& op, const runtime::Example& example,
                                runtime::TensorSet& tensors) {
  std::uint64_t seed = 0;
  for (const runtime::RandomInput& input : example.inputs)
    add_random_input(executor, tensors, input, ++seed);
  if (example.earlier_options) op.bind(tensors, *example.earlier_options).enqueue(runtime, {});
  executor.device().synchronize(nullptr);
  tensors.reuse_outputs(op.input_names());
  return op.bind(tensors, example.options);
}

std::size_t bytes_in(const runtime::TensorSet& tensors) {
  std::size_t bytes = 0;
  for (const auto& [name, tensor] : tensors.inputs()) bytes += tensor.bytes();
  for (const auto& [name, tensor] : tensors.outputs()) bytes += tensor.bytes();
  return bytes;
}

Work copy_of(runtime::Executor& executor, std::size_t bytes) {
  // The driver copies fastest between addresses that are well aligned.
  constexpr std::int64_t kGranule = 256;
  const std::int64_t count =
      (static_cast<std::int64_t>(bytes / 2) + kGranule - 1) / kGranule * kGranule / 2;
  const auto tensors = std::make_shared<runtime::TensorSet>(executor.device());
  add_random_input(
      executor, *tensors,
      {"from", codegen::DType::kBFloat16, {count}, runtime::RandomInput::Distribution::kNormal, 1},
      0);
  executor.device().synchronize(nullptr);
  void* to = tensors->output("to", codegen::DType::kBFloat16, {count})->data;
  return [&executor, tensors, to, from = tensors->input("from")->data, count](CUstream stream) {
    executor.device().copy(to, from, 2 * count, stream);
  };
}

}  // namespace kiln::bench
