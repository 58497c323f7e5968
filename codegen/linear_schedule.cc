#include "codegen/linear_schedule.h"

#include <algorithm>
#include <initializer_list>
#include <limits>

#include "codegen/arithmetic.h"
#include "codegen/product_config.h"
#include "templates/linear_cross_entropy/arguments.h"

namespace kiln::codegen {
namespace {

using device::kDepthGranule;
using Problem = LinearCrossEntropyProblem;

constexpr std::size_t kMiB = std::size_t{1} << 20;
constexpr int kFloatBytes = sizeof(float);

// With this many rows in a block, adding to an fp32 gradient of the classifier costs little.
constexpr std::int64_t kAmpleRows = 4096;

// Narrow classifiers need more than that, as their products are short beside what else is done.
constexpr std::int64_t kAmpleEntryBytes = std::int64_t{576} << 20;

// The rows of a cluster's tiles. A block of fewer costs as much.
constexpr std::int64_t kClusterRows = 256;

// It keeps a product's tiles countable in 32 bits.
constexpr std::int64_t kMostBlockEntries = std::int64_t{1} << 36;

// The smallest multiple of `granule` that covers `total` in as few blocks as `most` does.
std::int64_t balanced(std::int64_t total, std::int64_t most, std::int64_t granule) {
  return round_up(ceil_div(total, ceil_div(total, most)), granule);
}

// Hands out regions one after another.
struct Arena {
  std::size_t end;

  Region take(bool needed, std::int64_t rows, std::int64_t columns, int element_bytes,
              std::int64_t copies = 1) {
    if (!needed) return {};
    const Region region{end, rows,
                        round_up(columns * element_bytes, device::kLineBytes) / element_bytes};
    end += rows * region.stride * element_bytes * copies;
    return region;
  }
};

}  // namespace

class LinearSchedule::Builder {
 public:
  Builder(const Problem& problem, const LinearSizes& sizes)
      : problem_(problem),
        sizes_(sizes),
        rows_(std::max<std::int64_t>(sizes.rows, 1)),
        element_bytes_(size_of(problem.loss.dtype)),
        most_rows_(round_up(
            std::min({rows_, sizes.most_block_rows > 0 ? sizes.most_block_rows : rows_,
                      kMostBlockEntries / std::max<std::int64_t>(sizes.classes, problem.features)}),
            kDepthGranule)) {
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
    base_.bias = arena.take(problem.linear_bias != DType::kNone, sizes.positions, padded_classes,
                            kFloatBytes);
    base_.class_weights = arena.take(problem.spreads() && loss.weight != DType::kNone, 1,
                                     padded_classes, kFloatBytes);
    start_ = arena.end;
  }

  WorkspaceBytes workspace_bytes(bool compact) const {
    std::size_t minimum = std::numeric_limits<std::size_t>::max();
    for_each_route([&](std::initializer_list<LinearPass> passes) {
      std::size_t bytes = 0;
      for (const LinearPass& pass : passes) {
        // One block for all the rows can be the smaller, as it needs no sums between blocks.
        const auto bytes_for = [&](std::int64_t rows) {
          return lay_out(pass, rows, fewest_classes(pass), 0).end;
        };
        bytes = std::max(bytes, std::min(bytes_for(kDepthGranule), bytes_for(most_rows_)));
      }
      minimum = std::min(minimum, bytes);
    });
    std::size_t budget = problem_.loss.grad || problem_.loss.top_k ? 1024 * kMiB : 128 * kMiB;
    if (stores() && !compact) {
      // All the rows at once if that is smaller, as it then needs no fp32 sums of the classifier's
      // gradient.
      const auto bytes_for = [&](std::int64_t rows) {
        return roomy(storing_pass(), std::min(rows, most_rows_), sizes_.classes).end;
      };
      const std::int64_t ample =
          std::max(kAmpleRows, kAmpleEntryBytes / (sizes_.classes * element_bytes_));
      budget = std::min(bytes_for(most_rows_), bytes_for(balanced(rows_, ample, kClusterRows)));
    }
    return {minimum, fastest(std::max(minimum, budget))->bytes()};
  }

  std::optional<LinearSchedule> fastest(std::size_t budget) const {
    std::optional<LinearSchedule> best;
    double least = std::numeric_limits<double>::infinity();
    for_each_route([&](std::initializer_list<LinearPass> passes) {
      LinearSchedule schedule = base_;
      double total = 0;
      for (const LinearPass& wanted : passes) {
        const std::optional<LinearPass> pass = fastest(wanted, budget);
        if (!pass) return;
        schedule.passes_.at(schedule.pass_count_++) = *pass;
        total += seconds(*pass);
      }
      if (total < least) best = schedule;
      least = std::min(least, total);
    });
    return best;
  }

 private:
  bool stores() const { return problem_.may_store_exponentials() && sizes_.positions == 1; }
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
    if (!problem_.loss.grad) return visit({loss});
    if (stores()) visit({storing_pass()});
    if (!grad_classifier()) return after_loss(input);
    if (!problem_.grad_input) return after_loss(classifier);
    after_loss(both);
    after_loss(input, classifier);  // For when not all the input's sums fit at once.
  }

  static bool has_gradient(const LinearPass& pass) {
    return pass.grad_input || pass.grad_classifier;
  }

  // Stored exponentials are of no use until their row's sum is known.
  std::int64_t fewest_classes(const LinearPass& pass) const {
    return pass.summarises && has_gradient(pass)
               ? sizes_.classes
               : std::min<std::int64_t>(sizes_.classes, kColumnGranule);
  }

  // `split_bytes` is room to split the input's product, which helps only when it has few tiles.
  LinearPass lay_out(LinearPass pass, std::int64_t rows, std::int64_t classes,
                     std::int64_t split_bytes) const {
    const std::int64_t features = problem_.features;
    const std::int64_t row_blocks = ceil_div(rows_, rows);
    const bool adds_up = pass.grad_classifier && row_blocks > 1;
    pass.block_rows = rows;
    pass.block_classes = classes;
    Arena arena{start_};
    pass.packed_rows = arena.take(true, 1, rows * sizeof(device::PackedRow), 1);
    pass.packed_input = arena.take(true, rows, features, element_bytes_);
    pass.classifier = arena.take(sizes_.converts_classifier, classes, features, element_bytes_);
    pass.entries = arena.take(has_gradient(pass), rows, classes, element_bytes_);
    pass.classifier_sums = arena.take(adds_up && size_of(problem_.grad_linear_weight) == 2, classes,
                                      features, kFloatBytes);
    pass.bias_sums =
        arena.take(adds_up && problem_.grad_linear_bias != DType::kNone, 1, classes, kFloatBytes);

    // The summaries are done with before the input's product starts.
    Arena overlay = arena;
    pass.summaries = overlay.take(
        pass.summarises, ceil_div(sizes_.classes, kNarrowestTile) * problem_.summary_words(), rows,
        kFloatBytes);
    pass.logits =
        overlay.take(pass.summarises && problem_.loss.top_k, rows, sizes_.classes, kFloatBytes);
    const std::int64_t copies = pass.rows_outermost ? 1 : row_blocks;
    const std::int64_t splits = std::clamp<std::int64_t>(
        split_bytes / (copies * rows * features * kFloatBytes), 1, device::kWarpSize);
    pass.input_sums = arena.take(pass.grad_input, splits * rows, features, kFloatBytes, copies);
    pass.end = std::max(arena.end, overlay.end);
    return pass;
  }

  LinearPass roomy(const LinearPass& pass, std::int64_t rows, std::int64_t classes) const {
    const std::int64_t entry_bytes = rows * classes * element_bytes_;
    return lay_out(
        pass, rows, classes,
        std::max<std::int64_t>(entry_bytes / 16, std::min<std::int64_t>(entry_bytes, 64 * kMiB)));
  }

  // With as many classes as fit beside `rows`.
  std::optional<LinearPass> widest(const LinearPass& pass, std::int64_t rows,
                                   std::size_t budget) const {
    const auto within_budget = [&](const LinearPass& laid) {
      return laid.end <= budget ? std::optional(laid) : std::nullopt;
    };
    if (const auto whole = within_budget(roomy(pass, rows, sizes_.classes))) return whole;
    if (fewest_classes(pass) == sizes_.classes)
      return within_budget(lay_out(pass, rows, sizes_.classes, 0));
    if (!within_budget(lay_out(pass, rows, kColumnGranule, 0))) return std::nullopt;
    std::int64_t fits = 1;
    for (std::int64_t too_many = ceil_div(sizes_.classes, kColumnGranule); too_many - fits > 1;) {
      const std::int64_t middle = (fits + too_many) / 2;
      (roomy(pass, rows, middle * kColumnGranule).end <= budget ? fits : too_many) = middle;
    }
    const std::int64_t classes = balanced(sizes_.classes, fits * kColumnGranule, kColumnGranule);
    return within_budget(roomy(pass, rows, classes)).value_or(lay_out(pass, rows, classes, 0));
  }

  std::optional<LinearPass> fastest(const LinearPass& wanted, std::size_t budget) const {
    std::optional<LinearPass> best;
    const auto consider = [&](std::int64_t rows) {
      const std::optional<LinearPass> pass = widest(wanted, rows, budget);
      if (pass && (!best || seconds(*pass) < seconds(*best))) best = pass;
      return pass && pass->block_classes == sizes_.classes;
    };
    // Once all the classes fit, fewer rows can only be slower.
    for (std::int64_t blocks = ceil_div(rows_, most_rows_);; blocks += 1 + blocks / 32) {
      const std::int64_t rows = round_up(ceil_div(rows_, blocks), kDepthGranule);
      const std::int64_t whole_tiles = round_up(rows, kClusterRows);
      if ((whole_tiles <= most_rows_ && consider(whole_tiles)) || consider(rows) ||
          rows == kDepthGranule)
        return best;
    }
  }

  // A rough model of an H100. It has only to rank schedules, which other GPUs do much alike.
  double seconds(const LinearPass& pass) const {
    constexpr double kFlops = 7e14;
    constexpr double kBytes = 3e12;
    constexpr double kProductStart = 2e-5;
    const auto row_blocks = static_cast<double>(ceil_div(rows_, pass.block_rows));
    const auto class_blocks = static_cast<double>(ceil_div(sizes_.classes, pass.block_classes));
    const double classifier = static_cast<double>(sizes_.classes) * problem_.features;
    const double input = static_cast<double>(rows_) * problem_.features;
    const double padded_rows =
        row_blocks * static_cast<double>(round_up(pass.block_rows, kClusterRows));
    const int products = 1 + (pass.grad_input ? 1 : 0) + (pass.grad_classifier ? 1 : 0);
    double bytes = 2 * classifier * row_blocks * products;
    if (pass.grad_classifier) bytes += 8 * classifier * (row_blocks - 1);
    if (pass.grad_input) bytes += 8 * input * class_blocks;
    if (sizes_.converts_classifier && pass.rows_outermost && class_blocks > 1)
      bytes += 6 * classifier * (row_blocks - 1);
    return products *
               (2 * padded_rows * classifier / kFlops + row_blocks * class_blocks * kProductStart) +
           bytes / kBytes;
  }

  const Problem& problem_;
  const LinearSizes& sizes_;
  const std::int64_t rows_;
  const int element_bytes_;
  const std::int64_t most_rows_;
  LinearSchedule base_;
  std::size_t start_;
};

WorkspaceBytes LinearSchedule::workspace_bytes(const Problem& problem, const LinearSizes& sizes,
                                               bool compact) {
  return Builder(problem, sizes).workspace_bytes(compact);
}

std::optional<LinearSchedule> LinearSchedule::within(const Problem& problem,
                                                     const LinearSizes& sizes, std::size_t budget) {
  return Builder(problem, sizes).fastest(budget);
}

std::size_t LinearSchedule::bytes() const {
  return std::ranges::max(passes(), {}, &LinearPass::end).end;
}

}  // namespace kiln::codegen
