#include "runtime/ops/linear_cross_entropy/blas.h"

#include <algorithm>

#include "codegen/arithmetic.h"
#include "runtime/ops/linear_cross_entropy/workspace.h"

namespace kiln::runtime {
namespace {

using codegen::DType;
using device::Matrix;

// cuBLAS cannot read the count of active rows, so it takes them with all their padding.
int rows_of(const device::LinearArguments& block) {
  return codegen::round_up(block.block_rows.most, device::kDepthGranule);
}

// Calls visit(first, count) for runs of at most `most` classes. An odd count sends cuBLAS to slow
// kernels, so the last few classes have a run of their own.
template <class Visit>
void for_each_run(int classes, int most, Visit visit) {
  constexpr int kGranule = 128;
  const int body = classes % 8 == 0 ? classes : classes / kGranule * kGranule;
  for (int first = 0; first < body; first += most) visit(first, std::min(most, body - first));
  if (body < classes) visit(body, classes - body);
}

}  // namespace

bool may_use_blas(const codegen::LinearCrossEntropyProblem& problem, const Runtime* runtime,
                  const Tensor& input) {
  if (runtime == nullptr) return problem.suits_blas();
  const codegen::DeviceProfile* profile =
      input.data() != nullptr ? runtime->profile_of(input.device()) : nullptr;
  // A profile with no architecture has no tuned main loop.
  return profile != nullptr ? problem.prefers_blas(*profile)
                            : problem.prefers_blas({.arch = {}, .gemm = runtime->options().gemm});
}

const Blas* blas_for(const codegen::LinearCrossEntropyProblem& problem, Runtime& runtime,
                     const Tensor& input, Stream stream) {
  const codegen::DeviceProfile* profile = runtime.profile_of(input.device());
  if (profile == nullptr || !problem.prefers_blas(*profile)) return nullptr;
  return runtime.executor(input.device(), stream).blas();
}

void LinearBlas::multiply_logits(int epilogue_role, const Matrix& product) const {
  const int rows = rows_of(block);
  if (rows == 0) return;
  const int most = product.data != nullptr ? static_cast<int>(product.stride) : block.block_classes;
  for_each_run(block.block_classes, most, [&](int first, int count) {
    BlasGemm gemm = common;
    gemm.a = part_of(block.packed_input, gemm.dtype, 0, 0, rows, block.features);
    gemm.b = part_of(classifier, gemm.dtype, first, 0, count, block.features);
    gemm.out_dtype = DType::kFloat32;
    gemm.out = product.data != nullptr ? part_of(product, DType::kFloat32, 0, 0, rows, count)
                                       : part_of(block.logits, DType::kFloat32, 0,
                                                 block.first_class + first, rows, count);
    launcher.multiply(*blas, gemm);

    device::LinearArguments run = block;
    run.first_class += first;
    run.block_classes = count;
    run.entries = part_of(block.entries, gemm.dtype, 0, first, block.entries.rows, count);
    launcher.epilogue(epilogue_role, gemm.out, run);
  });
}

void LinearBlas::add_input_gradient(bool resumes) const {
  const int rows = rows_of(block);
  if (rows == 0) return;
  for_each_run(block.block_classes, block.block_classes, [&](int first, int count) {
    BlasGemm gemm = common;
    gemm.a = part_of(block.entries, gemm.dtype, 0, first, rows, count);
    gemm.b = part_of(classifier, gemm.dtype, first, 0, count, block.features);
    gemm.b_transposed = true;
    gemm.out = part_of(block.input_sums, DType::kFloat32, 0, 0, rows, block.features);
    gemm.out_dtype = DType::kFloat32;
    gemm.adds_to_out = resumes || first > 0;
    launcher.multiply(*blas, gemm);
  });
}

void LinearBlas::add_classifier_gradient(const device::StoreArguments& store, DType out_dtype,
                                         bool is_last) const {
  const int rows = rows_of(block);
  const bool has_sums = store.sums.data != nullptr;
  for_each_run(block.block_classes, block.block_classes, [&](int first, int count) {
    BlasGemm gemm = common;
    gemm.a = part_of(block.entries, gemm.dtype, 0, first, rows, count);
    gemm.b = part_of(block.packed_input, gemm.dtype, 0, 0, rows, block.features);
    gemm.a_transposed = gemm.b_transposed = true;
    gemm.out_dtype = has_sums ? DType::kFloat32 : out_dtype;
    gemm.out =
        part_of(has_sums ? store.sums : store.out, gemm.out_dtype, first, 0, count, block.features);
    gemm.adds_to_out = has_sums ? store.resumes : store.adds_to_out;
    launcher.multiply(*blas, gemm);
  });
  if (!has_sums || !is_last) return;
  launcher.epilogue(codegen::LinearRole::kRoundClassifierSums,
                    part_of(store.sums, DType::kFloat32, 0, 0, block.block_classes, block.features),
                    device::StoreArguments{.sums = {},
                                           .out = store.out,
                                           .scale = store.scale,
                                           .resumes = false,
                                           .adds_to_out = store.adds_to_out});
}

}  // namespace kiln::runtime
