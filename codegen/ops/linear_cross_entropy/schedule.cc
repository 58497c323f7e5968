#include "codegen/ops/linear_cross_entropy/schedule.h"

#include <algorithm>
#include <initializer_list>
#include <limits>

#include "codegen/arithmetic.h"
#include "codegen/gemm/config.h"
#include "codegen/ops/linear_cross_entropy/cost.h"
#include "templates/ops/linear_cross_entropy/arguments.h"

namespace kiln::codegen {
namespace {

using Problem = LinearCrossEntropyProblem;

static_assert(kColumnGranule == device::kGroupClasses);

constexpr std::size_t kMiB = std::size_t{1} << 20;
constexpr int kFloatBytes = sizeof(float);
constexpr std::int64_t kFewestBlasBytes = 32 * 1024;

// With this many rows in a block, adding to an fp32 gradient of the classifier costs little.
constexpr std::int64_t kAmpleRows = 4096;

// With few classes, a block needs more rows than that, or its GEMMs are short beside the overheads.
constexpr std::int64_t kAmpleEntryBytes = std::int64_t{576} << 20;

// A block a little narrower than the widest that fits may make whole waves of tiles.
constexpr int kNarrowerTried = 4;

// Column sums in this many columns and parts together have blocks enough to fill a GPU.
constexpr std::int64_t kColumnSumElements = 256 * 1024;

// Keeps a GEMM's tile count within 32 bits.
constexpr std::int64_t kMaxBlockEntries = std::int64_t{1} << 36;

// The smallest multiple of `granule` that covers `total` in as few blocks as `most` does.
std::int64_t balanced(std::int64_t total, std::int64_t most, std::int64_t granule) {
  return round_up(ceil_div(total, ceil_div(total, most)), granule);
}

// A bump allocator of offsets.
struct Arena {
  std::size_t end;

  Region take(bool needed, std::int64_t rows, std::int64_t columns, int element_bytes,
              std::int64_t copies = 1) {
    if (!needed) return {};
    const std::int64_t row_bytes = round_up(columns * element_bytes, device::kLineBytes);
    const Region region{end, rows, row_bytes / element_bytes,
                        copies > 1 ? static_cast<std::size_t>(rows * row_bytes) : 0};
    end += rows * row_bytes * copies;
    return region;
  }
};

}  // namespace

KeptLayout::KeptLayout(std::int64_t classes, DType dtype)
    : entry_bytes(round_up(classes * size_of(dtype), device::kLineBytes)),
      row_bytes(entry_bytes +
                round_up(ceil_div(classes, kNarrowestTile) * kFloatBytes, device::kLineBytes)) {}

std::int64_t KeptLayout::rows_in(std::size_t bytes) const {
  const auto room = static_cast<std::int64_t>(bytes) - device::kLineBytes;
  return std::max<std::int64_t>(room, 0) / row_bytes / device::kDepthGranule *
         device::kDepthGranule;
}

class LinearSchedule::Builder {
 public:
  Builder(const Problem& problem, const LinearSizes& sizes)
      : problem_(problem),
        sizes_(sizes),
        rows_(std::max<std::int64_t>(sizes.rows, 1)),
        element_bytes_(size_of(problem.loss.dtype)),
        row_granule_(problem.filter_eps ? device::kGroupRows : device::kDepthGranule),
        max_rows_(round_up(
            std::min({rows_, sizes.max_block_rows > 0 ? sizes.max_block_rows : rows_,
                      kMaxBlockEntries / std::max<std::int64_t>(sizes.classes, problem.features)}),
            row_granule_)) {
    const CrossEntropyProblem& loss = problem.loss;
    // An epilogue reads a whole tile of these, wherever the classes end.
    const std::int64_t padded_classes = round_up(sizes.classes, kColumnGranule);
    Arena arena{0};
    base_.state = arena.take(true, 1, sizeof(device::LinearState), 1);
    base_.order = arena.take(true, 1, rows_, sizeof(device::u32));
    base_.row_loss = arena.take(loss.sums_rows(), 1, sizes.slots, kFloatBytes);
    base_.row_z_loss = arena.take(loss.sums_rows() && loss.z_loss, 1, sizes.slots, kFloatBytes);
    base_.correct = arena.take(loss.sums_rows() && problem.accuracy, 1, sizes.slots, kFloatBytes);
    base_.statistics = arena.take(loss.grad && !sizes.has_statistics, 1, sizes.slots,
                                  sizeof(device::SlotStatistics));
    base_.given_sums =
        arena.take(problem.has_given_gradient(), 1, sizes.slots, sizeof(device::GivenSums));
    base_.bias = arena.take(problem.linear_bias != DType::kNone, sizes.positions, padded_classes,
                            kFloatBytes);
    base_.class_weights = arena.take(problem.spreads() && loss.weight != DType::kNone, 1,
                                     padded_classes, kFloatBytes);
    if (problem.filter_eps) lay_out_filter(arena);
    base_.passes_start_ = arena.end;
  }

  std::size_t minimum_bytes() const {
    std::size_t minimum = std::numeric_limits<std::size_t>::max();
    for_each_route([&](std::initializer_list<LinearPass> passes) {
      std::size_t bytes = base_.passes_start_;
      for (const LinearPass& pass : passes) {
        // One block for all the rows can be the smaller, as it needs no sums between blocks.
        const auto bytes_for = [&](std::int64_t rows) {
          return lay_out(pass, rows, fewest_classes(pass), 0).end;
        };
        bytes = std::max(bytes, std::min(bytes_for(row_granule_), bytes_for(max_rows_)));
      }
      minimum = std::min(minimum, bytes);
    });
    return minimum;
  }

  std::size_t ample_bytes(bool compact) const {
    std::size_t budget = problem_.loss.grad || problem_.stores_logits() ? 1024 * kMiB
                         : sizes_.uses_blas                             ? 256 * kMiB
                                                                        : 128 * kMiB;
    if (stores() && !compact) {
      // All the rows at once if that is smaller, as it then needs no fp32 sums of the classifier's
      // gradient.
      const auto bytes_for = [&](std::int64_t rows) {
        return roomy(storing_pass(), std::min(rows, max_rows_), sizes_.classes).end;
      };
      const std::int64_t ample =
          std::max(kAmpleRows, kAmpleEntryBytes / (sizes_.classes * element_bytes_));
      budget = std::min(bytes_for(max_rows_), bytes_for(balanced(rows_, ample, kClusterRows)));
    }
    return std::max(minimum_bytes(), budget);
  }

  std::optional<LinearSchedule> fastest(std::size_t budget) const {
    if (budget < minimum_bytes()) return std::nullopt;
    std::optional<LinearSchedule> best;
    double least = std::numeric_limits<double>::infinity();
    for_each_route([&](std::initializer_list<LinearPass> passes) {
      LinearSchedule schedule = base_;
      double total = 0;
      for (LinearPass wanted : passes) {
        wanted.borrows = !wanted.grad_classifier && sizes_.spare_bytes > budget;
        const std::optional<Choice> choice =
            fastest(wanted, wanted.borrows ? sizes_.spare_bytes : budget);
        if (!choice) return;
        schedule.passes_.at(schedule.pass_count_++) = choice->pass;
        total += choice->seconds;
      }
      if (total < least) best = schedule;
      least = std::min(least, total);
    });
    return best;
  }

  LinearSchedule in_whole_rows(std::int64_t rows, std::int64_t logit_rows, bool has_room) const {
    LinearSchedule schedule = base_;
    LinearPass pass = storing_pass();
    rows = std::min(round_up(rows, row_granule_), max_rows_);
    pass.logit_rows = std::min(round_up(logit_rows, row_granule_), rows);
    if (rows < rows_) rows -= rows % pass.logit_rows;
    schedule.passes_.at(schedule.pass_count_++) =
        has_room ? roomy(pass, rows, sizes_.classes) : lay_out(pass, rows, sizes_.classes, 0);
    return schedule;
  }

 private:
  struct Choice {
    LinearPass pass;
    double seconds;
  };

  void lay_out_filter(Arena& arena) {
    const std::int64_t classes = sizes_.classes;
    base_.mean_input = arena.take(true, 1, problem_.features, element_bytes_);
    base_.keys = arena.take(true, 2, classes, sizeof(device::u64));
    base_.classes = arena.take(true, 2, classes, sizeof(device::u32));
    base_.column_bias = arena.take(base_.bias.rows > 0, 1, base_.bias.stride, kFloatBytes);
    base_.kept = arena.take(true, ceil_div(classes, device::kSmallestMaskBlock),
                            ceil_div(rows_, device::kSmallestMaskBlock), sizeof(bool));
    base_.dropped_masses = arena.take(
        true, 1, ceil_div(rows_, device::kGroupRows) * ceil_div(classes, device::kGroupClasses),
        kFloatBytes);
    base_.outliers = arena.take(true, 1, classes, sizeof(bool));
    base_.crowded = arena.take(true, 1, base_.kept.rows, sizeof(bool));
  }

  // fp16 needs one scale for all rows, which is not known until the last has been summarised.
  bool stores() const {
    return problem_.loss.grad && !problem_.loss.backward && problem_.may_use_exponentials() &&
           problem_.loss.dtype != DType::kFloat16 && sizes_.positions == 1;
  }
  bool grad_classifier() const {
    return problem_.grad_linear_weight != DType::kNone || problem_.grad_linear_bias != DType::kNone;
  }
  LinearPass storing_pass() const {
    return {.summarises = true,
            .grad_input = problem_.grad_input,
            .grad_classifier = grad_classifier()};
  }

  // Calls visit(passes) for each way to do the work.
  template <class Visit>
  void for_each_route(Visit visit) const {
    const LinearPass loss{.summarises = true};
    const LinearPass input{.grad_input = true};
    const LinearPass classifier{.grad_classifier = true, .rows_outermost = false};
    const LinearPass both{.grad_input = true, .grad_classifier = true, .rows_outermost = false};
    const auto after_loss = [&](auto... passes) {
      problem_.loss.backward ? visit({passes...}) : visit({loss, passes...});
    };
    if (problem_.loss.merge) return visit({});
    if (!problem_.loss.grad) return visit({loss});
    if (stores()) visit({storing_pass()});
    if (stores() && problem_.may_stream() && !sizes_.filters_input) {
      const LinearPass streaming{.summarises = true, .grad_input = true, .streams = true};
      grad_classifier() ? visit({streaming, classifier}) : visit({streaming});
    }
    // Only a lone pass can reuse kept exponentials, as it uses them up.
    const auto alone = [&](LinearPass pass) {
      pass.reuses = problem_.loss.backward && sizes_.kept_rows > 0;
      after_loss(pass);
    };
    if (!grad_classifier()) return alone(input);
    if (!problem_.grad_input) return alone(classifier);
    alone(both);
    after_loss(input, classifier);  // For when not all the input's sums fit at once.
  }

  // Unless the pass streams, stored exponentials are of no use until their softmax denominator is
  // known, so a block must span all the classes.
  std::int64_t fewest_classes(const LinearPass& pass) const {
    return pass.summarises && pass.has_gradient() && !pass.streams
               ? sizes_.classes
               : std::min<std::int64_t>(sizes_.classes, kColumnGranule);
  }

  // `room` is for split-K in the dX GEMM, which helps only when that has few tiles. With cuBLAS it
  // is for wide products instead, and for its workspace.
  LinearPass lay_out(LinearPass pass, std::int64_t rows, std::int64_t classes,
                     std::int64_t room) const {
    const std::int64_t features = problem_.features;
    const std::int64_t row_blocks = ceil_div(rows_, rows);
    const bool adds_up = pass.grad_classifier && row_blocks > 1;
    pass.block_rows = rows;
    pass.block_classes = classes;
    Arena arena{pass.borrows ? 0 : base_.passes_start_};
    const std::int64_t kept = pass.keeps_rows ? row_blocks : 1;
    pass.packed_rows = arena.take(true, 1, rows, sizeof(device::PackedRow), kept);
    pass.packed_input = arena.take(true, rows, features, element_bytes_, kept);
    pass.classifier = arena.take(sizes_.converts_classifier, classes, features, element_bytes_);
    const bool forms_logits = !pass.reuses || sizes_.kept_rows < rows_;
    pass.entries = arena.take(pass.has_gradient() && forms_logits, rows, classes, element_bytes_);
    const bool is_staged =
        pass.grad_classifier && sizes_.uses_blas && sizes_.stages_classifier_gradient;
    pass.classifier_sums =
        arena.take(is_staged || (adds_up && size_of(problem_.grad_linear_weight) == 2), classes,
                   sizes_.uses_blas ? round_up(features, kNarrowestTile) : features, kFloatBytes);
    pass.blas_workspace = arena.take(
        sizes_.uses_blas, 1, std::clamp<std::int64_t>(room / 4, kFewestBlasBytes, 32 * kMiB), 1);
    // Reading the classifier once more must cost less than rewriting the exponentials.
    const bool leaves_out_floors =
        problem_.may_leave_out_floors() && !sizes_.uses_blas && room > 0 && pass.has_gradient() &&
        (pass.summarises || pass.reuses) && classes >= sizes_.classes && 2 * rows_ > features;
    const std::int64_t parts =
        std::min(ceil_div(kColumnSumElements, features), ceil_div(classes, 256));
    pass.column_sums =
        arena.take(leaves_out_floors, 2 + parts, round_up(features, kColumnGranule), kFloatBytes);
    pass.bias_sums =
        arena.take(adds_up && problem_.grad_linear_bias != DType::kNone, 1, classes, kFloatBytes);

    // If a block spans all the classes, the summaries are dead before the dX sums begin, so the two
    // share memory.
    Arena overlay = arena;
    const std::int64_t logit_rows = pass.logit_rows > 0 ? pass.logit_rows : rows;
    pass.summaries =
        overlay.take(pass.summarises || (problem_.filter_eps && problem_.loss.backward),
                     ceil_div(pass.summarises ? sizes_.classes : classes, kNarrowestTile) *
                         problem_.summary_words(),
                     logit_rows, kFloatBytes);
    const bool has_logits = pass.summarises && problem_.stores_logits();
    pass.logits =
        overlay.take(has_logits, logit_rows, round_up(sizes_.classes, kNarrowestTile), kFloatBytes);
    pass.anchors = overlay.take(pass.summarises && stores() && pass.has_gradient() && !pass.streams,
                                rows, ceil_div(classes, kNarrowestTile), kFloatBytes);
    const std::int64_t product_columns = std::max<std::int64_t>(
        room / (rows * kFloatBytes) / kColumnGranule * kColumnGranule, kColumnGranule);
    pass.product = overlay.take(sizes_.uses_blas && !has_logits, rows,
                                balanced(classes, product_columns, kNarrowestTile), kFloatBytes);
    if (pass.streams || !pass.summarises) arena = overlay;
    const std::int64_t copies = pass.rows_outermost ? 1 : row_blocks;
    const std::int64_t splits =
        std::clamp<std::int64_t>(room / (copies * rows * features * kFloatBytes), 1,
                                 sizes_.uses_blas ? 1 : device::kWarpSize);
    pass.input_sums = arena.take(pass.grad_input, splits * rows, features, kFloatBytes, copies);
    pass.end = std::max(arena.end, overlay.end);
    return pass;
  }

  // The layout with generous room.
  LinearPass roomy(const LinearPass& pass, std::int64_t rows, std::int64_t classes) const {
    const std::int64_t entry_bytes = rows * classes * element_bytes_;
    return lay_out(
        pass, rows, classes,
        std::max<std::int64_t>(
            pass.has_gradient() ? entry_bytes / 16 : 0,
            std::min<std::int64_t>(entry_bytes * (sizes_.uses_blas ? 4 : 1), 64 * kMiB)));
  }

  // Calls visit(pass) for the best ways to fit `rows` into the budget. Returns whether all the
  // classes fit beside them.
  template <class Visit>
  bool for_each_width(const LinearPass& pass, std::int64_t rows, std::size_t budget,
                      Visit visit) const {
    const auto offer = [&](const LinearPass& laid) {
      if (laid.end <= budget) visit(laid);
      return laid.end <= budget;
    };
    const auto offer_width = [&](std::int64_t classes) {
      return offer(roomy(pass, rows, classes)) || offer(lay_out(pass, rows, classes, 0));
    };
    if (offer_width(sizes_.classes)) return true;
    if (fewest_classes(pass) == sizes_.classes) return false;
    std::int64_t fits = 0;
    for (std::int64_t too_many = ceil_div(sizes_.classes, kColumnGranule); too_many - fits > 1;) {
      const std::int64_t middle = (fits + too_many) / 2;
      (lay_out(pass, rows, middle * kColumnGranule, 0).end <= budget ? fits : too_many) = middle;
    }
    if (fits == 0) return false;
    offer_width(balanced(sizes_.classes, fits * kColumnGranule, kColumnGranule));
    const std::int64_t step = 1 + fits / 16;
    for (int tried = 0; tried <= kNarrowerTried && fits > 0; ++tried, fits -= step)
      offer_width(fits * kColumnGranule);
    return false;
  }

  std::optional<Choice> fastest(LinearPass wanted, std::size_t budget) const {
    std::optional<Choice> best;
    const auto keep_faster = [&](const LinearPass& pass) {
      const double seconds = estimate_seconds(problem_, sizes_, pass);
      if (!best || seconds < best->seconds) best = {pass, seconds};
    };
    const auto consider = [&](std::int64_t rows) {
      wanted.keeps_rows = !wanted.rows_outermost && rows < rows_;
      if (wanted.keeps_rows) for_each_width(wanted, rows, budget, keep_faster);
      wanted.keeps_rows = false;
      return for_each_width(wanted, rows, budget, keep_faster);
    };
    // Only whole blocks are reused, so some sizes should divide the kept rows.
    for (int parts = 1; wanted.reuses && sizes_.kept_rows < rows_ && parts <= 4; ++parts) {
      const std::int64_t rows = sizes_.kept_rows / parts / row_granule_ * row_granule_;
      if (rows > 0 && rows <= max_rows_) consider(rows);
    }
    // Fewer rows can only be slower once all the classes fit, or far below the best so far.
    for (std::int64_t blocks = ceil_div(rows_, max_rows_);; blocks += 1 + blocks / 32) {
      const std::int64_t rows = round_up(ceil_div(rows_, blocks), row_granule_);
      const std::int64_t whole_tiles = round_up(rows, kClusterRows);
      if ((whole_tiles <= max_rows_ && consider(whole_tiles)) ||
          ((whole_tiles != rows || whole_tiles > max_rows_) && consider(rows)) ||
          rows == row_granule_ || (best && best->pass.block_rows >= 3 * rows))
        return best;
    }
  }

  const Problem& problem_;
  const LinearSizes& sizes_;
  const std::int64_t rows_;
  const int element_bytes_;
  const std::int64_t row_granule_;
  const std::int64_t max_rows_;
  LinearSchedule base_;
};

std::size_t LinearSchedule::minimum_bytes(const Problem& problem, const LinearSizes& sizes) {
  return Builder(problem, sizes).minimum_bytes();
}

LinearSchedule LinearSchedule::preferred(const Problem& problem, const LinearSizes& sizes,
                                         bool compact) {
  const Builder builder(problem, sizes);
  return *builder.fastest(builder.ample_bytes(compact));
}

std::optional<LinearSchedule> LinearSchedule::within(const Problem& problem,
                                                     const LinearSizes& sizes, std::size_t budget) {
  return Builder(problem, sizes).fastest(budget);
}

LinearSchedule LinearSchedule::in_whole_rows(const Problem& problem, const LinearSizes& sizes,
                                             std::int64_t rows, std::int64_t logit_rows,
                                             bool roomy) {
  return Builder(problem, sizes).in_whole_rows(rows, logit_rows, roomy);
}

std::size_t LinearSchedule::bytes() const {
  std::size_t end = passes_start_;
  for (const LinearPass& pass : passes()) end = std::max(end, pass.borrows ? 0 : pass.end);
  return end;
}

}  // namespace kiln::codegen
