// Enqueues the kernels of a LinearSchedule, pass by pass and block by block.
#pragma once

#include <cstdint>
#include <optional>

#include "codegen/ops/linear_cross_entropy/schedule.h"
#include "runtime/gemm/launcher.h"
#include "runtime/ops/linear_cross_entropy/blas.h"
#include "runtime/ops/linear_cross_entropy/filter.h"
#include "runtime/ops/linear_cross_entropy/shapes.h"
#include "runtime/ops/linear_cross_entropy/workspace.h"
#include "templates/ops/linear_cross_entropy/arguments.h"

namespace kiln::runtime {

// A checked call. Its arguments lack what lies in the workspace, and what changes with the block.
struct LinearWork {
  const codegen::LinearCrossEntropyProblem& problem;
  const codegen::LinearSizes& sizes;
  device::LinearArguments arguments;
  std::int64_t all_classes;  // With those past the valid ones.
  ClassRows classifier;
  ClassRows bias;
  ClassRows class_weights = {};
  ClassRows grad_classifier = {};
  ClassRows grad_bias = {};
  bool accumulate = false;
  bool filters_classifier = false;
  float* accuracy = nullptr;
  int first_role = 0;         // For a plan that has the forward kernels of a second classifier.
  std::byte* kept = nullptr;  // The caller's buffer of exponentials.
  const Blas* blas = nullptr;
  bool allows_tf32 = false;
};

class LinearPasses {
 public:
  struct Block {
    std::int64_t first_row;
    std::int64_t position;
    std::int64_t first_class;
  };

  LinearPasses(const LinearWork& work, const codegen::LinearSchedule& schedule,
               LinearWorkspace workspace, GemmLauncher& launcher);

  // The whole of linear cross entropy.
  void enqueue();

  // The steps that any loss of a linear layer has. After each form_logits(), a kernel of the loss's
  // own turns the logits into entries.
  void prepare();  // It keeps the state and the order of the rows, if the work has them already.
  void begin_block(const codegen::LinearPass& pass, const Block& block);
  // For the block's logit_rows from `first` on, which the result describes.
  device::LinearArguments form_logits(const codegen::LinearPass& pass, int first);
  void add_gradients(const codegen::LinearPass& pass, const Block& block);
  void clear_padding();

  // They describe the block in hand.
  const device::LinearArguments& arguments() const { return arguments_; }

 private:
  using Pass = codegen::LinearPass;

  int own(codegen::LinearRole role) const { return work_.first_role + static_cast<int>(role); }
  LinearWorkspace buffers(const Pass& pass) const;
  bool ends_classes(const Pass& pass, const Block& block) const;
  bool skips_logits(const Pass& pass) const;
  device::BlockMask block_mask(bool applies) const;

  bool can_take_input_in_place() const;
  device::Matrix input_in_place() const;

  void convert(codegen::LinearRole role, const ClassRows& from, int first_class,
               const codegen::Region& to);
  void sweep(const Pass& pass);
  void visit(const Pass& pass, const Block& block);
  void describe_position(std::int64_t position);
  void describe(const Pass& pass, const Block& block);
  device::Matrix pack(const Pass& pass, const Block& block);
  void use_kept(const Block& block);
  void multiply_logits(const Pass& pass);
  void finish_rows(const Pass& pass);
  float* column_sum(const Pass& pass, int which) const;
  void sum_columns(const Pass& pass, int which, device::ColumnSumArguments sum);
  void sum_for_floors(const Pass& pass, const Block& block);
  bool add_input_gradient(const Pass& pass, const Block& block);
  void add_classifier_gradient(const Pass& pass, const Block& block, bool follows_gemm);
  LinearBlas blas(const Pass& pass) const;

  const LinearWork& work_;
  const codegen::LinearSizes& sizes_;
  const codegen::LinearSchedule& schedule_;
  const LinearWorkspace workspace_;
  GemmLauncher& launcher_;
  const LinearFilter filter_;
  device::LinearArguments arguments_;
  const int classes_;            // The valid ones, of which a shard may have none.
  device::Matrix classifier_{};  // The block's part, as the GEMMs take it.
  std::optional<Block> previous_;
  bool packs_input_ = true;
  bool has_scale_ = false;
};

}  // namespace kiln::runtime
