#include <array>
#include <cmath>

#include "runtime/core/scalar.h"
#include "runtime/ops/jagged_evaluate/operators.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

struct Formulas {
  const char* forward;
  const char* input_gradient;
  const char* parameter_gradients = nullptr;
};

// In the order of kiln_normalizer. What is not an output is never computed.
constexpr auto kFormulas = std::to_array<Formulas>({
    {"softmax(input)", "out * (grad_output - sum(grad_output * out))"},
    {"log_softmax(input)", "grad_output - exp(out) * sum(grad_output)"},
    {"mean = mean(input); rstd = rsqrt(var(input, 0) + eps);"
     "out = (input - mean) * rstd * weight + bias",
     "u = (input - mean) * rstd; h = grad_output * weight; rstd * (h - mean(h) - u * mean(h * u))",
     "grad_weight = sum(grad_output * (input - mean) * rstd); grad_bias = sum(grad_output)"},
    {"rstd = rsqrt(mean(input * input) + eps); out = input * rstd * weight",
     "u = input * rstd; h = grad_output * weight; rstd * (h - u * mean(h * u))",
     "grad_weight = sum(grad_output * input * rstd)"},
});

constexpr double kDefaultEps = 1e-5;

class Normalization {
 public:
  Normalization(const kiln_jagged_normalize_args& args, bool backward)
      : args_(args),
        op_(checked_op(args)),
        subject_(backward && !is_norm() ? required_tensor("out", args.out, kFloats)
                                        : required_tensor("input", args.input, kFloats)),
        dims_(checked_axes(args.dims, subject_.rank())) {
    if (dims_.none()) reject("dims must be given");
    const auto only_for = [](bool allowed, const char* what, auto... given) {
      if (!allowed && ((given != nullptr) || ...)) reject("{}", what);
    };
    only_for(is_norm(), "only a norm has a weight, eps and rstd", args.weight, args.eps,
             args.rstd.values, args.grad_weight);
    only_for(is_centred(), "only layer norm has a bias and a mean", args.bias, args.mean.values,
             args.grad_bias);
    if (args.eps != nullptr && !(*args.eps >= 0 && std::isfinite(*args.eps)))
      reject("eps is {}, but must be finite and at least 0", *args.eps);
  }

  void forward(Requests& requests) const {
    Request& request = requests.add(kFormulas[op_].forward, dims_);
    request.read(subject_, Fit::kWhole);
    if (is_norm()) {
      request.read("eps", args_.eps != nullptr ? *args_.eps : kDefaultEps);
      read_parameter(request, "weight", args_.weight, 1);
    }
    if (is_centred()) read_parameter(request, "bias", args_.bias, 0);
    request.write(required_tensor("out", args_.out, kFloats), Fit::kWhole);
    request.write({"mean", args_.mean, kFloats}, Fit::kResult);
    request.write({"rstd", args_.rstd, kFloats}, Fit::kResult);
  }

  // The input's gradient comes last, as it may overwrite what the others read.
  void backward(Requests& requests) const {
    const JaggedTensor grad_weight = parameter("grad_weight", args_.grad_weight);
    const JaggedTensor grad_bias = parameter("grad_bias", args_.grad_bias);
    if (grad_weight || grad_bias) {
      const int others = subject_.rank() - (grad_weight ? grad_weight : grad_bias).rank();
      Request& request =
          start_gradient(requests, kFormulas[op_].parameter_gradients, (1U << others) - 1);
      request.write(grad_weight, Fit::kResult);
      request.write(grad_bias, Fit::kResult);
    }
    if (args_.grad_input.values == nullptr && !requests.empty()) return;
    Request& request = start_gradient(requests, kFormulas[op_].input_gradient, dims_);
    request.write(required_tensor("grad_input", args_.grad_input, kFloats), Fit::kWhole);
  }

 private:
  static int checked_op(const kiln_jagged_normalize_args& args) {
    const int op = value_of(args.op);
    if (op < 0 || op >= std::ssize(kFormulas))
      reject("op is {}, but must be a kiln_normalizer", op);
    return op;
  }

  bool is_norm() const { return op_ >= KILN_NORMALIZER_LAYER_NORM; }
  bool is_centred() const { return op_ == KILN_NORMALIZER_LAYER_NORM; }

  JaggedTensor parameter(const char* name, const DLTensor* given) const {
    const JaggedTensor tensor(name, dense(given), kFloats);
    if (!tensor) return tensor;
    const Shape shape = subject_.values().shape();
    const int most = std::ssize(shape) - (subject_.is_jagged() ? subject_.ragged_axis() : 0);
    tensor.values().require_shape(shape.last(std::min(tensor.rank(), most)));
    return tensor;
  }

  void read_parameter(Request& request, const char* name, const DLTensor* given,
                      double absent) const {
    given != nullptr ? request.read(parameter(name, given)) : request.read(name, absent);
  }

  Request& start_gradient(Requests& requests, const char* formula, Axes dims) const {
    Request& request = requests.add(formula, dims);
    request.read(subject_, Fit::kWhole);
    request.read(required_tensor("grad_output", args_.grad_output, kFloats), Fit::kWhole);
    if (!is_norm()) return request;
    read_parameter(request, "weight", args_.weight, 1);
    request.read(required_tensor("rstd", args_.rstd, kFloats), Fit::kResult, dims_);
    if (is_centred())
      request.read(required_tensor("mean", args_.mean, kFloats), Fit::kResult, dims_);
    return request;
  }

  const kiln_jagged_normalize_args& args_;
  int op_;
  JaggedTensor subject_;  // What gives the shape.
  Axes dims_;
};

}  // namespace

Requests requests_for(const kiln_jagged_normalize_args& args, bool backward) {
  const Normalization normalization(args, backward);
  Requests requests;
  backward ? normalization.backward(requests) : normalization.forward(requests);
  return requests;
}

}  // namespace kiln::runtime
