// Reductions and normalisations, with their gradients, against the dense operation on each group of
// a segment's elements. The cases cover every pair of the factors' values.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <sstream>

#include "tests/ops/jagged_evaluate/reference.h"
#include "tests/segments/batch.h"
#include "tests/support/combinations.h"

namespace kiln::test {
namespace {

using codegen::Settings;

// Of the terms' size: what fp32 sums of a few hundred terms in a row and its exponentials may lose.
constexpr double kArithmetic = 4e-6;

const std::vector<std::string> kReducers = {"sum", "mean", "var", "prod",
                                            "min", "max",  "any", "all"};
const std::vector<std::string> kNormalizers = {"softmax", "log_softmax", "layer_norm", "rms_norm"};

template <class Enum>
Enum enum_for(const std::vector<std::string>& names, const std::string& name) {
  return static_cast<Enum>(std::ranges::find(names, name) - names.begin());
}

Structure structure_for(const std::string& name) {
  if (name == "none") return Structure::of({}, false, true);
  if (name == "empty") return Structure::of({0, 0, 0});
  if (name == "dense") return Structure::of({300});
  if (name == "long") return Structure::of({1100, 0, 513, 300, 64}, false, true);
  if (name == "holes") return Structure::of({5, 0, 270, 1, 33, 2}, true, true);
  Shape lengths(41);
  for (std::size_t i = 0; i < lengths.size(); ++i)
    lengths[i] = i == 20 && name == "skewed" ? 600 : i * 7 % 4;
  return Structure::of(lengths);
}

// The elements behind one result, as places in the values, with their reduced_index.
struct Group {
  std::int64_t result;
  Shape places;
  Shape indices;

  Values gather(const Values& values) const {
    Values gathered;
    for (const std::int64_t place : places) gathered.push_back(values[place]);
    return gathered;
  }
};

// What a tensor should hold, and the size of the terms that each element is made from.
struct Expected {
  explicit Expected(std::size_t size) : values(size), scales(size) {}

  void set(std::int64_t place, double value, double scale) {
    values[place] = value, scales[place] = scale;
  }

  Values values;
  Values scales;
};

double largest_in(const Values& values) {
  double largest = 0;
  for (const double value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

// One case. "shape" has the values' extents, with j for the rows.
class Sweep : Tensors {
 public:
  Sweep(const Settings& settings, Runtime& runtime)
      : settings_(settings),
        op_(settings.at("op")),
        runtime_(runtime),
        structure_(structure_for(settings.at("structure"))) {
    codegen::AnyDType type{};
    codegen::parse("dtype", settings.at("dtype"), type);
    dtype_ = type.dtype;
    codegen::parse("layout", settings.at("layout"), layout_);
    std::istringstream extents(settings.at("shape"));
    for (std::string extent; std::getline(extents, extent, ',');) {
      if (extent == "j") ragged_ = static_cast<int>(shape_.size());
      shape_.push_back(extent == "j" ? structure_.rows : std::stoi(extent));
    }
    if (!is_dense()) {
      const DType index = settings.at("offsets") == "int32" ? DType::kInt32 : DType::kInt64;
      offsets_ = &integers(structure_.offsets, index);
      if (structure_.has_holes) lengths_ = &integers(structure_.lengths, index);
    }
    choose_dims(settings.at("dims"));
    find_groups();
  }

  void check_reduction() {
    const Values x = random_input();
    const DType out_dtype = op_ == "any" || op_ == "all"                        ? DType::kBool
                            : op_ == "min" || op_ == "max"                      ? dtype_
                            : is_float(dtype_) || op_ == "mean" || op_ == "var" ? DType::kFloat32
                                                                                : DType::kInt64;
    const bool with_indices = (op_ == "min" || op_ == "max") && keeps_dims();
    jagged::ReduceArgs args{.input = whole(x),
                            .op = enum_for<jagged::Reducer>(kReducers, op_),
                            .dims = dims_,
                            .out = result(out_dtype)};
    if (with_indices) args.indices = result(DType::kInt64);
    jagged::reduce(runtime_, args, call_with(jagged::workspace_bytes(runtime_, args)));

    const Values upstream = random(results_, DType::kFloat32);
    Expected out(results_);
    Expected indices(results_);
    Expected gradient(x.size());
    for (const Group& group : groups_) {
      const Values items = group.gather(x);
      const reference::Reduced reduced = reference::reduce(op_, items, 1);
      const double root = std::sqrt(static_cast<double>(items.size()));
      const double scale = op_ == "prod" ? root * std::abs(reduced.value)
                                         : (op_ == "sum" ? root : 1) * largest_in(items);
      const double limit = dtype_ == DType::kBool ? (op_ == "min" ? 1 : 0)
                           : op_ == "min"         ? 0x1p31 - 1
                                                  : -0x1p31;
      out.set(group.result,
              std::isinf(reduced.value) && !is_float(out_dtype) ? limit : reduced.value, scale);
      indices.set(group.result, reduced.index < 0 ? -1 : group.indices[reduced.index], 0);
      for (std::size_t i = 0; i < reduced.gradient.size(); ++i) {
        const double share =
            with_indices ? static_cast<std::int64_t>(i) == reduced.index : reduced.gradient[i];
        const double terms = op_ == "var"    ? largest_in(items) / (items.size() - 1)
                             : op_ == "prod" ? root * std::abs(share)
                                             : 0;
        gradient.set(group.places[i], share * upstream[group.result],
                     terms * std::abs(upstream[group.result]));
      }
    }
    expect("out", args.out, out_dtype, out);
    if (with_indices) expect("indices", args.indices, DType::kInt64, indices);
    if (!is_float(dtype_) || out_dtype == DType::kBool) return;
    args.grad_output = result(DType::kFloat32, upstream);
    args.grad_input = whole();
    jagged::reduce_backward(runtime_, args,
                            call_with(jagged::workspace_bytes(runtime_, args, true)));
    expect("grad_input", args.grad_input, dtype_, gradient);
  }

  void check_normalization() {
    const bool is_norm = op_.ends_with("norm");
    const bool weighted = is_norm && ragged_ + 1 < std::ssize(shape_);
    const bool biased = weighted && op_ == "layer_norm";
    const std::int64_t width = weighted ? shape_.back() : 1;
    const Values x = random_input();
    const Values upstream = random_input();
    const Values weight = weighted ? random(width, dtype_) : Values{1};
    const Values bias = biased ? random(width, dtype_) : Values(width);
    jagged::NormalizeArgs args{.input = whole(x),
                               .op = enum_for<jagged::Normalizer>(kNormalizers, op_),
                               .dims = dims_,
                               .out = whole()};
    if (weighted) args.weight = dense(dtype_, {width}, weight);
    if (biased) args.bias = dense(dtype_, {width}, bias);
    if (is_norm) args.rstd = result(DType::kFloat32);
    if (op_ == "layer_norm") args.mean = result(DType::kFloat32);
    jagged::normalize(runtime_, args, call_with(jagged::workspace_bytes(runtime_, args)));
    args.grad_output = whole(upstream);
    args.grad_input = whole();
    if (weighted) args.grad_weight = dense(DType::kFloat32, {width});
    if (biased) args.grad_bias = dense(DType::kFloat32, {width});
    jagged::normalize_backward(runtime_, args,
                               call_with(jagged::workspace_bytes(runtime_, args, true)));

    const Values stored = values(args.out);
    Expected out(x.size());
    Expected gradient(x.size());
    Expected mean(results_);
    Expected rstd(results_);
    Expected grad_weight(width);
    Expected grad_bias(width);
    for (const Group& group : groups_) {
      const Values items = group.gather(x);
      reference::Normalized normalized = reference::normalize(op_, items, 1e-5);
      const double spread = largest_in(items) * normalized.rstd;
      mean.set(group.result, normalized.mean, largest_in(items));
      rstd.set(group.result, normalized.rstd, normalized.rstd * spread);
      Values pulled = group.gather(upstream);
      for (std::size_t i = 0; i < items.size(); ++i) {
        const std::int64_t column = group.places[i] % width;
        const double y = normalized.out[i];
        out.set(group.places[i], y * weight[column] + bias[column],
                op_ == "softmax" ? y : spread * std::abs(weight[column]) + std::abs(bias[column]));
        grad_weight.set(column, grad_weight.values[column] + pulled[i] * y,
                        std::hypot(grad_weight.scales[column], pulled[i] * spread));
        grad_bias.set(column, grad_bias.values[column] + pulled[i],
                      std::hypot(grad_bias.scales[column], pulled[i]));
        pulled[i] *= weight[column];
      }
      if (!is_norm) normalized.out = group.gather(stored);  // That is what its backward is given.
      const Values pushed = reference::normalize_backward(op_, normalized, pulled);
      const double scale = largest_in(pulled) * normalized.rstd * (is_norm ? 1 + spread : 1);
      for (std::size_t i = 0; i < items.size(); ++i)
        gradient.set(group.places[i], pushed[i],
                     op_ == "softmax" ? scale * normalized.out[i] : scale);
    }
    expect("out", args.out, dtype_, out);
    expect("grad_input", args.grad_input, dtype_, gradient);
    if (is_norm) expect("rstd", args.rstd, DType::kFloat32, rstd);
    if (op_ == "layer_norm") expect("mean", args.mean, DType::kFloat32, mean);
    if (weighted) expect("grad_weight", *args.grad_weight.get(), DType::kFloat32, grad_weight);
    if (biased) expect("grad_bias", *args.grad_bias.get(), DType::kFloat32, grad_bias);
  }

 private:
  bool is_dense() const { return settings_.at("structure") == "dense"; }
  bool keeps_dims() const { return settings_.at("keepdim") == "true"; }
  bool has_batch() const { return !is_dense() && reduced_[ragged_]; }

  void choose_dims(const std::string& which) {
    const int first_regular = ragged_ == 0 ? 1 : 0;
    const int last_regular =
        static_cast<int>(shape_.size()) - (ragged_ + 1 == std::ssize(shape_) ? 2 : 1);
    over_batch_ = !is_dense() && (which == "batch" || which == "all");
    if (over_batch_) dims_.push_back(0);
    for (int dim = 0; dim < std::ssize(shape_); ++dim) {
      const bool reduced = which == "all" || which == "segment" ? true
                           : which == "first"                   ? dim == first_regular
                           : which == "last"                    ? dim == last_regular
                           : which == "regular"                 ? dim != ragged_
                                                                : dim == ragged_;
      reduced_.push_back(reduced);
      if (reduced) dims_.push_back(dim - std::ssize(shape_));
      if (!reduced || keeps_dims()) result_shape_.push_back(reduced ? 1 : shape_[dim]);
      if (dim == ragged_) result_ragged_ = static_cast<int>(result_shape_.size());
    }
    if (has_batch() && (!over_batch_ || keeps_dims()))
      result_shape_.insert(result_shape_.begin(), over_batch_ ? 1 : structure_.count());
    results_ = elements_in(result_shape_);
  }

  void find_groups() {
    std::map<std::int64_t, Group> groups;
    if (reduced_[ragged_]) {
      for (std::int64_t result = 0; result < results_; ++result) groups[result].result = result;
    }
    Shape segment_of(structure_.rows, -1);
    for (std::int64_t b = 0; b < structure_.count(); ++b)
      std::fill_n(segment_of.begin() + structure_.offsets[b], structure_.lengths[b], b);
    for (std::int64_t place = 0; place < elements_in(shape_); ++place) {
      Shape at(shape_.size());
      for (std::int64_t dim = std::ssize(shape_) - 1, rest = place; dim >= 0; rest /= shape_[dim--])
        at[dim] = rest % shape_[dim];
      const std::int64_t b = segment_of[at[ragged_]];
      if (b < 0) continue;
      std::int64_t result = has_batch() && !over_batch_ ? b : 0;
      std::int64_t index = 0;
      if (has_batch() && !over_batch_) at[ragged_] -= structure_.offsets[b];
      for (std::size_t dim = 0; dim < shape_.size(); ++dim) {
        std::int64_t& number = reduced_[dim] ? index : result;
        number = number * shape_[dim] + at[dim];
      }
      groups[result].result = result;
      groups[result].places.push_back(place);
      groups[result].indices.push_back(index);
    }
    for (const auto& entry : groups) groups_.push_back(entry.second);
  }

  Values random(std::int64_t count, DType dtype) {
    Values values(count);
    for (double& value : values) value = round_to(dtype, normal_(generator_));
    return values;
  }

  // Coarse enough for ties, with poison in the holes. A product stays in range, and may have zeros.
  Values random_input() {
    Values values(elements_in(shape_), is_float(dtype_) ? NAN : 1);
    for (const Group& group : groups_) {
      for (const std::int64_t place : group.places) {
        double value = std::round(8 * normal_(generator_)) / (is_float(dtype_) ? 4 : 1);
        if (op_ == "prod")
          value = std::copysign(is_float(dtype_) ? std::exp2(value / 128) : 1, normal_(generator_));
        if (op_ == "prod" && generator_() % (group.places.size() + 1) == 0) value = 0;
        values[place] = dtype_ == DType::kBool ? (value > -12 ? 1 : 0) : round_to(dtype_, value);
      }
    }
    return values;
  }

  JaggedRef whole(const Values& values = {}) {
    return kiln_jagged_tensor{&dense(dtype_, shape_, values, layout_), offsets_, lengths_,
                              ragged_ + 1};
  }

  JaggedRef result(DType dtype, const Values& values = {}) {
    const DLTensor& tensor = dense(dtype, result_shape_, values);
    if (reduced_[ragged_]) return tensor;
    return kiln_jagged_tensor{&tensor, offsets_, lengths_, result_ragged_};
  }

  // Its guards show if the size was too small.
  Call call_with(std::size_t bytes) {
    const DLTensor& workspace = dense(DType::kFloat32, {static_cast<std::int64_t>(bytes / 4)});
    return {.workspace = static_cast<char*>(workspace.data) + workspace.byte_offset,
            .workspace_bytes = bytes};
  }

  void expect(const char* name, JaggedRef tensor, DType dtype, const Expected& expected) {
    runtime_.check_faults(device_id());
    EXPECT_TRUE(all_close(values(tensor), expected.values, [&](std::size_t i) {
      if (!is_float(dtype)) return 0.0;
      const double slack = kArithmetic * (std::abs(expected.values[i]) + expected.scales[i]);
      return slack + rounding_error(dtype, std::abs(expected.values[i]) + slack);
    })) << name;
  }

  const Settings& settings_;
  std::string op_;
  Runtime& runtime_;
  Structure structure_;
  DType dtype_;
  Layout layout_ = {};
  Shape shape_;
  int ragged_ = 0;  // Among the values' dimensions, as are those of reduced_.
  const DLTensor* offsets_ = nullptr;
  const DLTensor* lengths_ = nullptr;
  jagged::Dims dims_;
  std::vector<bool> reduced_;
  bool over_batch_ = false;
  Shape result_shape_;
  int result_ragged_ = 0;
  std::int64_t results_ = 0;
  std::vector<Group> groups_;
  std::mt19937 generator_{2};
  std::normal_distribution<double> normal_;
};

std::vector<Settings> cases_for(const std::vector<std::string>& ops,
                                const std::vector<std::string>& dtypes) {
  const Factors factors = {
      {"op", ops},
      {"dtype", dtypes},
      {"structure", {"short", "skewed", "long", "holes", "empty", "none", "dense"}},
      {"shape", {"j", "j,72", "j,5", "3,j,8", "j,3,4", "6,j"}},
      {"dims", {"ragged", "segment", "batch", "all", "first", "last", "regular"}},
      {"layout", {"contiguous", "offset", "padded", "reversed"}},
      {"offsets", {"int64", "int32"}},
      {"keepdim", {"true", "false"}},
      {"config.steps", {"", "1"}},  // Small pieces, so that segments have many.
  };
  return covering_cases(factors, [](const Settings& settings) {
    const std::string& dims = settings.at("dims");
    return settings.at("shape") != "j" || (dims != "first" && dims != "last" && dims != "regular");
  });
}

using JaggedSweep = KernelTest;

TEST_F(JaggedSweep, Reductions) {
  check_each(cases_for(kReducers, {"bf16", "fp16", "fp32", "int32", "bool"}),
             [](const Settings& settings, Runtime& runtime) {
               Sweep(settings, runtime).check_reduction();
             });
}

TEST_F(JaggedSweep, Normalizations) {
  check_each(cases_for(kNormalizers, {"bf16", "fp16", "fp32"}),
             [](const Settings& settings, Runtime& runtime) {
               Sweep(settings, runtime).check_normalization();
             });
}

}  // namespace
}  // namespace kiln::test
