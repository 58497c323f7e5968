#include "runtime/ops/linear_cross_entropy/passes.h"

#include <algorithm>
#include <utility>

#include "codegen/arithmetic.h"
#include "codegen/gemm/config.h"
#include "runtime/gemm/operand.h"

namespace kiln::runtime {
namespace {

using codegen::LinearPass;
using codegen::Region;
using device::Extent;
using device::Matrix;
using enum codegen::LinearRole;

// The rows of a pass's column_sums.
constexpr int kOfClassifier = 0;
constexpr int kOfInput = 1;
constexpr int kOfParts = 2;

Extent exactly(std::int64_t size) { return {nullptr, 0, static_cast<int>(size)}; }

}  // namespace

LinearPasses::LinearPasses(const LinearWork& work, const codegen::LinearSchedule& schedule,
                           LinearWorkspace workspace, GemmLauncher& launcher)
    : work_(work),
      sizes_(work.sizes),
      schedule_(schedule),
      workspace_(workspace),
      launcher_(launcher),
      filter_(schedule, workspace, launcher),
      arguments_(work.arguments),
      classes_(arguments_.slots.valid_classes) {}

void LinearPasses::enqueue() {
  packs_input_ = !can_take_input_in_place();
  prepare();
  for (const LinearPass& pass : schedule_.passes()) {
    if (!pass.summarises && !std::exchange(has_scale_, true))
      launcher_.launch_if_planned(kChooseScale, 1, arguments_);
    sweep(pass);
    if (pass.summarises) filter_.gather_outliers(arguments_);
  }
  filter_.report(arguments_);
  clear_padding();
  launcher_.launch_if_planned(kMergeShards, sizes_.slots, arguments_);
  launcher_.launch_if_planned(kTotalLoss, 1, arguments_.slots);
  device::CrossEntropyArguments accuracy = arguments_.slots;
  accuracy.row_loss = arguments_.correct;
  accuracy.total_loss = work_.accuracy;
  launcher_.launch_if_planned(kTotalAccuracy, 1, accuracy);
}

LinearWorkspace LinearPasses::buffers(const LinearPass& pass) const {
  return pass.borrows ? LinearWorkspace(work_.grad_classifier.data) : workspace_;
}

// With few rows, reading the classifier bounds the time, and it then need not wait for them to be
// packed. An ignored row's logits go no further than its own summaries.
bool LinearPasses::can_take_input_in_place() const {
  constexpr int kMostRows = 256;
  const codegen::CrossEntropyProblem& loss = work_.problem.loss;
  if (loss.grad || loss.merge || sizes_.rows < 1 || sizes_.rows > kMostRows || classes_ == 0 ||
      work_.kept != nullptr || sizes_.positions > 1 || arguments_.shift != 0 || sizes_.uses_blas ||
      sizes_.converts_classifier)
    return false;
  const LinearPass& pass = schedule_.passes().front();
  return pass.block_rows >= sizes_.rows && pass.block_classes >= sizes_.classes &&
         arguments_.rows.extents[0] == arguments_.rows.rows &&
         gemm_can_read(input_in_place(), loss.dtype);
}

Matrix LinearPasses::input_in_place() const {
  return operand_of(arguments_.input.data, arguments_.input.strides[0], sizes_.rows,
                    arguments_.features);
}

// Copies a per-class vector, one for each position, into the workspace as fp32.
void LinearPasses::convert(codegen::LinearRole role, const ClassRows& from, int first_class,
                           const Region& to) {
  constexpr int kVector = device::kWidestAccess / sizeof(float);
  launcher_.launch_if_planned(
      own(role), to.rows * codegen::ceil_div(classes_, kVector),
      device::ConvertArguments{
          {from.at(first_class, 0), from.position_stride, static_cast<int>(to.rows), classes_},
          from.class_stride,
          workspace_.matrix(to, classes_)});
}

void LinearPasses::prepare() {
  if (arguments_.state == nullptr) {
    arguments_.state = workspace_.at<device::LinearState>(schedule_.state);
    if (packs_input_) arguments_.order = workspace_.at<device::u32>(schedule_.order);
  }
  arguments_.correct =
      work_.problem.loss.sums_rows() ? workspace_.at<float>(schedule_.correct) : work_.accuracy;
  if (!sizes_.has_statistics)
    arguments_.statistics = workspace_.at<device::SlotStatistics>(schedule_.statistics);
  arguments_.given_sums = workspace_.at<device::GivenSums>(schedule_.given_sums);
  arguments_.class_weights = workspace_.at<float>(schedule_.class_weights);
  if (const codegen::Launch* gemm =
          launcher_.find(own(work_.problem.loss.backward ? kLogitGradient : kSummariseLogits)))
    arguments_.tile_columns = sizes_.uses_blas ? codegen::kNarrowestTile : gemm->tiles.columns;
  arguments_.pads_block = sizes_.uses_blas;
  arguments_.kept = reinterpret_cast<device::KeptHeader*>(work_.kept);
  arguments_.kept_rows = static_cast<int>(sizes_.kept_rows);
  arguments_.fills_kept = !work_.problem.loss.backward;
  arguments_.summary_words = work_.problem.summary_words();

  launcher_.launch_if_planned(own(kDivisors), 1, arguments_.slots);
  if (packs_input_) launcher_.launch_if_planned(own(kSelectRows), 1, arguments_);
  launcher_.launch_if_planned(own(kSumGivenGradient), sizes_.slots, arguments_);
  convert(kConvertBias, work_.bias, 0, schedule_.bias);
  convert(kConvertClassWeights, work_.class_weights, arguments_.slots.class_start,
          schedule_.class_weights);
  describe_position(0);
  filter_.order_classes(arguments_);
}

// With no rows there is still one block of them, so that the classifier's gradient is written.
void LinearPasses::sweep(const LinearPass& pass) {
  const auto for_rows = [&](auto visit) {
    for (std::int64_t row = 0; row == 0 || row < sizes_.rows; row += pass.block_rows) visit(row);
  };
  const auto for_classes = [&](auto visit) {
    for (std::int64_t position = 0; position < sizes_.positions; ++position) {
      for (std::int64_t first = 0; first < sizes_.classes; first += pass.block_classes)
        visit(position, first);
    }
  };
  previous_.reset();
  if (pass.rows_outermost) {
    for_rows([&](std::int64_t row) {
      for_classes(
          [&](std::int64_t position, std::int64_t first) { visit(pass, {row, position, first}); });
    });
  } else {
    for_classes([&](std::int64_t position, std::int64_t first) {
      for_rows([&](std::int64_t row) { visit(pass, {row, position, first}); });
    });
  }
}

void LinearPasses::visit(const LinearPass& pass, const Block& block) {
  begin_block(pass, block);
  if (classes_ > 0) multiply_logits(pass);
  const int rows = arguments_.block_rows.most;
  if (pass.streams) launcher_.launch(kShareReference, rows, arguments_);
  if (pass.summarises && ends_classes(pass, block)) finish_rows(pass);
  if (arguments_.has_kept_block) launcher_.launch(kStoredGradient, rows, arguments_);
  if (pass.has_gradient()) launcher_.launch_if_planned(kScatterGivenGradient, rows, arguments_);
  if (work_.problem.loss.backward) filter_.choose_blocks(arguments_);
  if (arguments_.classifier_sum != nullptr) sum_for_floors(pass, block);
  add_gradients(pass, block);
}

bool LinearPasses::ends_classes(const LinearPass& pass, const Block& block) const {
  return block.first_class + pass.block_classes >= sizes_.classes;
}

void LinearPasses::begin_block(const LinearPass& pass, const Block& block) {
  describe(pass, block);
  classifier_ = pack(pass, block);
}

device::LinearArguments LinearPasses::form_logits(const LinearPass& pass, int first) {
  const device::LinearArguments whole = arguments_;
  const auto rows =
      static_cast<int>(std::min<std::int64_t>(pass.logit_rows, pass.block_rows - first));
  arguments_.block_rows.first += first;
  arguments_.block_rows.most = std::min(rows, whole.block_rows.most - first);
  arguments_.packed_rows += first;
  for (Matrix* matrix : {&arguments_.packed_input, &arguments_.entries})
    *matrix = part_of(*matrix, work_.problem.loss.dtype, first, 0, rows, matrix->columns);
  multiply_logits(pass);
  return std::exchange(arguments_, whole);
}

void LinearPasses::add_gradients(const LinearPass& pass, const Block& block) {
  // dX has few, long tiles. It goes first, so that dW's short ones can fill its last wave.
  const bool has_gemm = pass.grad_input && classes_ > 0 && add_input_gradient(pass, block);
  if (pass.grad_classifier && classes_ > 0) add_classifier_gradient(pass, block, has_gemm);
  if (pass.grad_input && ends_classes(pass, block) && block.position + 1 == sizes_.positions)
    launcher_.launch(kFinishInputGradient, arguments_.block_rows.most, arguments_);
}

void LinearPasses::describe_position(std::int64_t position) {
  arguments_.position = position;
  arguments_.classifier = {work_.classifier.at(0, position), work_.classifier.class_stride,
                           classes_, arguments_.features};
  float* const bias = workspace_.at<float>(schedule_.bias) + position * schedule_.bias.stride;
  arguments_.bias = bias;
  arguments_.column_bias =
      work_.problem.filter_eps ? workspace_.at<float>(schedule_.column_bias) : bias;
}

void LinearPasses::describe(const LinearPass& pass, const Block& block) {
  describe_position(block.position);
  arguments_.block_rows = {
      packs_input_ ? &arguments_.state->active_rows : nullptr, static_cast<int>(block.first_row),
      static_cast<int>(std::min(pass.block_rows, sizes_.rows - block.first_row))};
  arguments_.first_class = static_cast<int>(block.first_class);
  arguments_.block_classes =
      static_cast<int>(std::min(pass.block_classes, classes_ - block.first_class));
  const auto own_copy = [&](Region region) {
    region.offset += block.first_row / pass.block_rows * region.copy_bytes;
    return region;
  };
  arguments_.packed_rows = buffers(pass).at<device::PackedRow>(own_copy(pass.packed_rows));
  arguments_.packed_input = buffers(pass).matrix(own_copy(pass.packed_input), arguments_.features);
  arguments_.packed_classifier = buffers(pass).matrix(pass.classifier, arguments_.features);
  arguments_.streams = pass.streams;
  arguments_.entries = buffers(pass).matrix(pass.entries, arguments_.block_classes);
  arguments_.logits = buffers(pass).matrix(pass.logits, sizes_.classes);
  arguments_.summaries = buffers(pass).at<float>(pass.summaries);
  arguments_.anchors = buffers(pass).matrix(pass.anchors, 0);
  arguments_.input_sums = buffers(pass).matrix(own_copy(pass.input_sums), arguments_.features);
  arguments_.has_kept_block = block.first_row < pass.reused_rows(sizes_);
  if (pass.summarises ? block.first_row < sizes_.kept_rows : arguments_.has_kept_block)
    use_kept(block);
  const bool has_exponentials = classes_ > 0 && (pass.summarises || arguments_.has_kept_block);
  arguments_.classifier_sum = has_exponentials ? column_sum(pass, kOfClassifier) : nullptr;
}

// Points the block's entries and anchors into the caller's buffer.
void LinearPasses::use_kept(const Block& block) {
  const codegen::KeptLayout layout(sizes_.classes, work_.problem.loss.dtype);
  const int element_bytes = size_of(work_.problem.loss.dtype);
  std::byte* const row = work_.kept + device::kLineBytes + block.first_row * layout.row_bytes;
  const auto rows = static_cast<int>(
      std::min<std::int64_t>(sizes_.kept_rows - block.first_row, arguments_.packed_input.rows));
  arguments_.entries = {row + block.first_class * element_bytes, layout.row_bytes / element_bytes,
                        rows, arguments_.block_classes};
  arguments_.anchors = {row + layout.entry_bytes, layout.row_bytes / std::int64_t{sizeof(float)},
                        rows, 0};
}

// Packs whichever operands the previous block did not leave in place. Returns the block's part of
// the classifier, as the GEMMs take it.
Matrix LinearPasses::pack(const LinearPass& pass, const Block& block) {
  const std::optional<Block> previous = std::exchange(previous_, block);
  const bool same_position = previous && previous->position == block.position;
  arguments_.has_fresh_input = pass.keeps_rows
                                   ? block.first_class == 0
                                   : !same_position || previous->first_row != block.first_row;
  if (arguments_.has_fresh_input) {
    launcher_.launch(own(pass.summarises ? kPackRows : kPackRowsFromStatistics), pass.block_rows,
                     arguments_);
  }
  const Matrix given{work_.classifier.at(block.first_class, block.position),
                     work_.classifier.class_stride, arguments_.block_classes, arguments_.features};
  if (!sizes_.converts_classifier) return given;
  if (!same_position || previous->first_class != block.first_class) {
    arguments_.filter.mask = filter_.mask(skips_logits(pass), 0, arguments_.first_class);
    launcher_.launch(own(kPackClasses), given.rows, arguments_);
  }
  Matrix packed = arguments_.packed_classifier;
  packed.rows = given.rows;
  return packed;
}

// Whether the logits' GEMM can skip dropped mask blocks: the mask is known beforehand, and none
// of the pass's gradients needs them.
bool LinearPasses::skips_logits(const LinearPass& pass) const {
  return !pass.summarises && !work_.problem.loss.backward &&
         (!pass.grad_input || sizes_.filters_input) &&
         (!pass.grad_classifier || work_.filters_classifier);
}

device::BlockMask LinearPasses::block_mask(bool applies) const {
  return filter_.mask(applies, arguments_.block_rows.first, arguments_.first_class);
}

void LinearPasses::finish_rows(const LinearPass& pass) {
  launcher_.launch(kFinishRows, arguments_.block_rows.most, arguments_);
  if (pass.has_gradient())
    launcher_.launch(kStoredGradient, arguments_.block_rows.most, arguments_);
  device::LinearArguments whole_rows = arguments_;
  whole_rows.first_class = 0;
  whole_rows.block_classes = classes_;
  filter_.choose_blocks(whole_rows);
}

float* LinearPasses::column_sum(const LinearPass& pass, int which) const {
  auto* const sums = buffers(pass).at<float>(pass.column_sums);
  return sums != nullptr ? sums + which * pass.column_sums.stride : nullptr;
}

void LinearPasses::sum_columns(const LinearPass& pass, int which, device::ColumnSumArguments sum) {
  const auto launch = [&](codegen::LinearRole role) {
    const codegen::Launch& planned = *launcher_.find(role);
    launcher_.enqueue(planned, planned.blocks(sum.from.columns) * sum.sums.rows, &sum);
  };
  const int parts = std::min(static_cast<int>(pass.column_sums.rows) - kOfParts,
                             codegen::ceil_div(std::max(sum.rows.most, 1), 256));
  sum.sums = {column_sum(pass, kOfParts), pass.column_sums.stride, parts, sum.from.columns};
  launch(kSumColumns);
  sum = {sum.sums, exactly(parts), nullptr, 0, {column_sum(pass, which), 0, 1, sum.from.columns}};
  launch(kSumColumnParts);
}

// Label smoothing's share of dX is floor x (the sum of W's rows), and of dW the sum of floor * X.
void LinearPasses::sum_for_floors(const LinearPass& pass, const Block& block) {
  if (pass.grad_input && block.first_row == 0)
    sum_columns(pass, kOfClassifier,
                {classifier_, exactly(classes_), arguments_.class_weights, 1, {}});
  if (work_.grad_classifier.data == nullptr) return;
  sum_columns(pass, kOfInput,
              {arguments_.packed_input,
               arguments_.block_rows,
               &arguments_.packed_rows->floor_over_factor,
               sizeof(device::PackedRow) / sizeof(float),
               {}});
}

LinearBlas LinearPasses::blas(const LinearPass& pass) const {
  const BlasGemm common{.dtype = work_.problem.loss.dtype,
                        .allows_tf32 = work_.allows_tf32,
                        .workspace = {buffers(pass).at<std::byte>(pass.blas_workspace),
                                      static_cast<std::size_t>(pass.blas_workspace.stride)}};
  return {launcher_, work_.blas, common, arguments_, classifier_};
}

// Only the device knows whether kept exponentials are spent. cuBLAS cannot ask, so Kiln's own GEMM
// stands by for those.
void LinearPasses::multiply_logits(const LinearPass& pass) {
  if (sizes_.uses_blas && !arguments_.has_kept_block) {
    blas(pass).multiply_logits(own(pass.summarises ? kSummariseProduct : kGradientOfProduct),
                               buffers(pass).matrix(pass.product, 0));
    return;
  }
  launcher_.gemm_if_planned(
      own(pass.summarises ? kSummariseLogits : kLogitGradient),
      {.a = {{}, packs_input_ ? arguments_.packed_input : input_in_place()},
       .b = {{}, classifier_},
       .rows = sizes_.uses_blas ? exactly(arguments_.block_rows.most) : arguments_.block_rows,
       .columns = classifier_.rows,
       .depth = exactly(arguments_.features),
       .mask = block_mask(skips_logits(pass)),
       .early_tiles =
           packs_input_ ? 0 : GemmLauncher::tiles_to_cover_a_launch(arguments_.features)},
      arguments_);
}

// dX += G * W, with M = rows, N = features and K = classes. Returns whether a GEMM of
// Kiln's own was launched.
bool LinearPasses::add_input_gradient(const LinearPass& pass, const Block& block) {
  const bool resumes = block.first_class > 0 || block.position > 0;
  if (sizes_.uses_blas) {
    blas(pass).add_input_gradient(resumes);
    return false;
  }
  return launcher_.gemm_if_planned(
      kInputGradient,
      {.a = {{}, arguments_.entries},
       .b = {{}, classifier_},
       .rows = arguments_.block_rows,
       .columns = arguments_.features,
       .depth = exactly(classifier_.rows),
       .split_k = {arguments_.input_sums.rows, static_cast<int>(pass.block_classes),
                   &arguments_.state->splits},
       .mask = block_mask(sizes_.filters_input),
       .skips_empty = resumes},
      device::StoreArguments{.sums = arguments_.input_sums,
                             .out = {},
                             .scale = nullptr,
                             .resumes = resumes,
                             .adds_to_out = false});
}

// dW += G^T * X, with M = classes, N = features and K = rows, and then the bias's gradient. An
// fp32 dW needs no partial sums of its own, as each block of rows can add to it.
void LinearPasses::add_classifier_gradient(const LinearPass& pass, const Block& block,
                                           bool follows_gemm) {
  const bool resumes = block.first_row > 0;
  const float* scale = work_.problem.loss.dtype == DType::kFloat16
                           ? &arguments_.state->inverse_entry_scale
                           : nullptr;
  const bool has_sums = pass.classifier_sums.rows > 0;
  const bool adds_to_out = work_.accumulate || (resumes && !has_sums);
  const device::u32* const order = arguments_.filter.classes;
  const device::u32* const out_rows = order != nullptr ? order + block.first_class : nullptr;
  const auto place_in = [&](const ClassRows& rows) {
    return Matrix{rows.at(order != nullptr ? 0 : block.first_class, block.position),
                  rows.class_stride, 0, 0};
  };
  arguments_.filter.mask = block_mask(work_.filters_classifier && block.first_class < classes_);
  device::BlockMask transposed = arguments_.filter.mask;
  std::swap(transposed.down, transposed.across);
  const bool ends_rows = block.first_row + pass.block_rows >= sizes_.rows;
  const device::StoreArguments store{
      .sums = buffers(pass).matrix(pass.classifier_sums, arguments_.features),
      .out = place_in(work_.grad_classifier),
      .scale = scale,
      .resumes = resumes,
      .adds_to_out = adds_to_out,
      .out_rows = out_rows,
      .row_terms = arguments_.class_weights,
      .column_terms = arguments_.classifier_sum != nullptr ? column_sum(pass, kOfInput) : nullptr};
  // cuBLAS takes no empty sum.
  if (sizes_.uses_blas && store.out.data != nullptr && arguments_.block_rows.most > 0) {
    blas(pass).add_classifier_gradient(store, work_.problem.grad_linear_weight, ends_rows);
  } else {
    launcher_.gemm_if_planned(kClassifierGradient,
                              {.a = {{}, arguments_.entries},
                               .b = {{}, arguments_.packed_input},
                               .rows = exactly(arguments_.block_classes),
                               .columns = arguments_.features,
                               .depth = arguments_.block_rows,
                               .mask = transposed,
                               .skips_empty = adds_to_out && !has_sums,
                               .is_independent = follows_gemm},
                              store);
  }
  arguments_.grad_bias = {.sums = buffers(pass).matrix(pass.bias_sums, 0),
                          .out = ends_rows ? place_in(work_.grad_bias) : Matrix{},
                          .scale = scale,
                          .resumes = resumes,
                          .adds_to_out = work_.accumulate,
                          .out_rows = out_rows};
  launcher_.launch_if_planned(kBiasGradient, arguments_.block_classes, arguments_);
}

// The gradient of the classes past the valid ones is a sum over no rows.
void LinearPasses::clear_padding() {
  if (work_.accumulate || work_.all_classes == classes_ || !work_.problem.loss.grad) return;
  arguments_.filter = {};
  arguments_.classifier_sum = nullptr;
  arguments_.block_rows = exactly(0);
  arguments_.block_classes = static_cast<int>(work_.all_classes - classes_);
  arguments_.entries = arguments_.packed_input;  // None is read, but an operand cannot be empty.
  for (std::int64_t position = 0; position < sizes_.positions; ++position)
    add_classifier_gradient({.block_rows = sizes_.rows}, {0, position, classes_}, false);
}

}  // namespace kiln::runtime
