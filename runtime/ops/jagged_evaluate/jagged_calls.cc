#include "runtime/ops/jagged_evaluate/jagged_calls.h"

#include <algorithm>
#include <sstream>
#include <utility>

#include "runtime/ops/jagged_evaluate/operators.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {

namespace {

using Extents = NamedTensors::Extents;

}  // namespace

std::vector<std::string> jagged_input_names(const JaggedName& op) {
  std::vector<std::string> names = {"values", "offsets", "lengths", "grad_output"};
  if (op.family == JaggedFamily::kPointwise) names.insert(names.end(), {"other", "a", "b"});
  if (op.family == JaggedFamily::kNorm) names.emplace_back("weight");
  if (op.has_bias()) names.emplace_back("bias");
  return names;
}

class JaggedCalls::Builder {
 public:
  Builder(JaggedCalls& result, NamedTensors& tensors)
      : result_(result),
        options_(result.options_),
        op_(*options_.choices.op),
        tensors_(tensors),
        input_{tensors.input("values"), tensors.input("offsets"), tensors.input("lengths"),
               options_.ragged_dim},
        checked_(required_tensor("values", input_)) {
    if (!checked_.is_jagged()) reject("offsets must be given");
  }

  void build() {
    if (op_.family == JaggedFamily::kPointwise) return pointwise();
    if (op_.family == JaggedFamily::kPadding) return pad();
    op_.family == JaggedFamily::kReduction ? reduce() : normalize();
  }

 private:
  bool grad() const { return options_.choices.grad; }
  DType dtype() const { return checked_.values().dtype(); }

  template <class... Arguments>
  void add(const Arguments&... arguments) {
    result_.calls_.push_back(requests_for(arguments...));
  }

  void evaluate(const char* expression, const std::vector<kiln_operand>& inputs,
                const kiln_jagged_tensor& out) {
    const kiln_operand output{"out", out, {}};
    const kiln_jagged_evaluate_args args{
        0, expression, {inputs.data(), inputs.size()}, {}, false, {&output, 1}, false};
    add(args, result_.expansions_.emplace_back(args));
  }

  static kiln_jagged_tensor with_values(kiln_jagged_tensor tensor, const DLTensor* values) {
    tensor.values = values;
    return tensor;
  }

  kiln_jagged_tensor like_input(const char* name) {
    return with_values(input_, tensors_.output_like(name, input_.values));
  }

  // Ones, unless the tensors have it.
  kiln_jagged_tensor upstream_of(const kiln_jagged_tensor& out) {
    if (!is_float(dtype())) reject("a gradient needs values that are floats");
    return with_values(out, tensors_.upstream_of(*out.values, dtype()));
  }

  Extents dims() const {
    Extents dims;
    std::istringstream items(options_.choices.dim);
    for (std::string item; std::getline(items, item, ',');)
      codegen::parse("dim", item, dims.emplace_back());
    if (!dims.empty()) return dims;
    const int first = op_.family == JaggedFamily::kNorm ? checked_.ragged_axis() : 0;
    for (int axis = first; axis < checked_.rank(); ++axis) dims.push_back(axis);
    return dims;
  }

  kiln_jagged_tensor result(const char* name, DType type, const kiln_dims& dims, bool keepdim) {
    const Axes reduced = checked_axes(dims, checked_.rank());
    const bool is_dense = reduced[checked_.ragged_axis()];
    kiln_jagged_tensor tensor = is_dense ? kiln_jagged_tensor{} : input_;
    Extents shape;
    for (int axis = is_dense ? 0 : 1; axis < checked_.rank(); ++axis) {
      if (!reduced[axis] || keepdim) shape.push_back(reduced[axis] ? 1 : checked_.extent(axis));
      if (axis == checked_.ragged_axis() && !is_dense) tensor.ragged_dim = std::ssize(shape);
    }
    return with_values(tensor, tensors_.output(name, type, shape));
  }

  void pointwise() {
    std::vector<kiln_operand> inputs = {{"values", input_, {}}};
    if (const DLTensor* other = tensors_.input("other"))
      inputs.push_back({"other", with_values(input_, other), {}});
    for (const char* name : {"a", "b"}) {
      if (const DLTensor* given = tensors_.input(name)) inputs.push_back({name, dense(given), {}});
    }
    const std::string& expression = options_.choices.expression;
    if (expression == JaggedChoices::kExampleExpression && tensors_.input("a") == nullptr)
      reject("expression must be given, or a tensor a for '{}'", expression);
    const DType chosen = options_.choices.out.dtype;
    if (chosen == DType::kNone && !is_float(dtype()))
      reject("the values are not floats, so out_dtype must be given");
    const Shape shape = checked_.values().shape();
    const kiln_jagged_tensor out =
        with_values(input_, tensors_.output("out", chosen != DType::kNone ? chosen : dtype(),
                                            {shape.begin(), shape.end()}));
    evaluate(expression.c_str(), inputs, out);
    if (!grad()) return;
    inputs.push_back({"grad_output", upstream_of(out), {}});
    result_.gradient_expression_ = "@gradient(values) " + expression;
    evaluate(result_.gradient_expression_.c_str(), inputs, like_input("grad_values"));
  }

  // Of the segments that lie within the values. The kernel reports the others.
  std::int64_t longest() {
    const Extents offsets = tensors_.integers_in({"offsets", input_.offsets, kIndices});
    const Extents lengths = input_.lengths != nullptr
                                ? tensors_.integers_in({"lengths", input_.lengths, kIndices})
                                : Extents();
    const std::int64_t rows = checked_.segments().rows;
    std::int64_t longest = 0;
    for (std::size_t i = 0; i + 1 < offsets.size(); ++i) {
      if (offsets[i] < 0 || offsets[i + 1] < offsets[i]) continue;
      const std::int64_t length = lengths.empty() ? offsets[i + 1] - offsets[i] : lengths[i];
      if (length <= rows) longest = std::max(longest, length);
    }
    return longest;
  }

  void pad() {
    Extents shape(checked_.rank());
    for (int axis = 0; axis < checked_.rank(); ++axis) shape[axis] = checked_.extent(axis);
    shape[checked_.ragged_axis()] = options_.length ? *options_.length : longest();
    std::int64_t integer = 0;
    float real = 0;
    if (is_float(dtype())) {
      codegen::parse("padding", options_.padding, real);
    } else {
      codegen::parse("padding", options_.padding, integer);
    }
    const double wide = real;
    const kiln_number padding =
        is_float(dtype()) ? kiln_number{&wide, nullptr} : kiln_number{nullptr, &integer};
    const kiln_jagged_tensor out = dense(tensors_.output("out", dtype(), shape));
    add(kiln_jagged_copy_args{0, input_, padding, false, out});
    if (!grad()) return;
    // Rows that were cut off have no gradient.
    if (checked_.ragged_axis() != 1) reject("a gradient of padding needs ragged_dim 1");
    const std::int64_t length = shape[1];
    evaluate("where(position < padded, grad_output[batch, position], 0)",
             {{"grad_output", upstream_of(out), {}}, {"padded", {}, {nullptr, &length}}},
             like_input("grad_values"));
  }

  DType reduced_dtype() const {
    if (op_.op >= KILN_REDUCER_ANY) return DType::kBool;
    if (is_float(dtype()) || op_.selects()) return dtype();
    return op_.op == KILN_REDUCER_SUM || op_.op == KILN_REDUCER_PROD ? DType::kInt64
                                                                     : DType::kFloat32;
  }

  void reduce() {
    const Extents axes = dims();
    const double correction = options_.correction;
    kiln_jagged_reduce_args args{};
    args.input = input_;
    args.op = static_cast<kiln_reducer>(op_.op);
    args.dims = {axes.data(), axes.size()};
    args.correction = &correction;
    args.out = result("out", reduced_dtype(), args.dims, options_.keepdim);
    if (op_.selects() && options_.choices.indices)
      args.indices = result("indices", DType::kInt64, args.dims, options_.keepdim);
    add(args, /*backward=*/false);
    if (!grad()) return;
    args.grad_output = upstream_of(args.out);
    args.grad_input = like_input("grad_values");
    add(args, /*backward=*/true);
  }

  void normalize() {
    const Extents axes = dims();
    const double eps = options_.eps;
    kiln_jagged_normalize_args args{};
    args.input = input_;
    args.op = static_cast<kiln_normalizer>(op_.op);
    args.dims = {axes.data(), axes.size()};
    args.weight = tensors_.input("weight");
    args.bias = tensors_.input("bias");
    args.out = like_input("out");
    if (op_.family == JaggedFamily::kNorm) {
      args.eps = &eps;
      if (grad()) args.rstd = result("rstd", DType::kFloat32, args.dims, true);
      if (grad() && op_.has_bias()) args.mean = result("mean", DType::kFloat32, args.dims, true);
    }
    add(args, /*backward=*/false);
    if (!grad()) return;
    args.grad_output = upstream_of(args.out);
    args.grad_input = like_input("grad_values");
    args.grad_weight = tensors_.output_like("grad_weight", args.weight);
    args.grad_bias = tensors_.output_like("grad_bias", args.bias);
    add(args, /*backward=*/true);
  }

  JaggedCalls& result_;
  const JaggedOptions& options_;
  const JaggedName& op_;
  NamedTensors& tensors_;
  kiln_jagged_tensor input_;
  JaggedTensor checked_;
};

JaggedCalls::JaggedCalls(JaggedOptions options, NamedTensors& tensors)
    : options_(std::move(options)) {
  Builder(*this, tensors).build();
}

}  // namespace kiln::runtime
