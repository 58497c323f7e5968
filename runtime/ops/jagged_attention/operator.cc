#include <algorithm>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <random>
#include <string>
#include <utility>

#include "codegen/expression/lexer.h"
#include "codegen/ops/jagged_attention/modifiers.h"
#include "codegen/ops/jagged_attention/problem.h"
#include "runtime/ops/jagged_attention/attention_call.h"
#include "runtime/ops/jagged_attention/entry.h"
#include "runtime/ops/jagged_attention/options.h"
#include "runtime/segments/example_batch.h"
#include "runtime/segments/jagged_tensor.h"
#include "runtime/segments/named_tensors.h"
#include "runtime/support/reject.h"
#include "templates/ops/jagged_attention/arguments.h"

namespace kiln::runtime {
namespace {

using codegen::Settings;
using Distribution = RandomInput::Distribution;
using Extents = NamedTensors::Extents;

// An example's captures are the inputs with this prefix, so that one may be called `lengths`.
constexpr std::string_view kCapturePrefix = "captures.";

struct AttentionOptions : JaggedAttentionOptions {
  std::optional<std::string> grad_captures;
  std::int64_t ragged_dim = 1;
  bool grad = false;
  bool backward = false;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    JaggedAttentionOptions::fields(self, visit);
    visit("grad_captures", self.grad_captures,
          "those of score_mod's tensors that get a gradient, with spaces between; by default all "
          "the floats");
    visit("ragged_dim", self.ragged_dim,
          "1 for values [rows, heads, size], or 2 for [heads, rows, size]");
    visit("grad", self.grad, "write the gradients too");
    visit("backward", self.backward,
          "write the gradients alone, from a forward call's out and statistics");
  }
};

// Adds those that are not there yet: every name but a function's, in order.
void add_names_in(std::string_view expression, std::vector<std::string>& names) {
  using codegen::expression::Token;
  for (codegen::expression::Lexer lexer(expression); lexer.peek().kind != Token::Kind::kEnd;) {
    const Token token = lexer.next();
    if (token.kind == Token::Kind::kName && lexer.peek().text != "(" && lexer.peek().text != "=" &&
        std::ranges::count(codegen::kScoreSymbols, token.text) +
                std::ranges::count(names, token.text) ==
            0)
      names.emplace_back(token.text);
  }
}

// What may be a capture.
std::vector<std::string> names_in(const AttentionOptions& options) {
  std::vector<std::string> names;
  add_names_in(options.score_mod, names);
  add_names_in(options.mask_mod, names);
  return names;
}

// The arguments, with all that they point to but the tensors.
class BoundAttention {
 public:
  BoundAttention(AttentionOptions options, TensorSet& tensors)
      : options_(std::move(options)), tensors_(tensors) {
    take_inputs();
    take_captures(tensors);
    options_.copy_to(args_);
    jagged_attention_workspace_bytes(nullptr, args_, /*backward=*/false);  // Checks the shapes.
    add_results();
    if (differentiates()) add_gradients();
    args_.captures = {captures_.data(), captures_.size()};
    args_.grad_captures = {gradients_.data(), gradients_.size()};
  }
  BoundAttention(const BoundAttention&) = delete;
  BoundAttention& operator=(const BoundAttention&) = delete;
  ~BoundAttention() = default;

  void enqueue(Runtime& runtime, const kiln_call& call) const {
    if (!options_.backward) jagged_attention(runtime, args_, call, /*backward=*/false);
    if (differentiates()) jagged_attention(runtime, args_, call, /*backward=*/true);
  }

  std::size_t workspace_bytes() const {
    return jagged_attention_workspace_bytes(nullptr, args_, differentiates()).preferred;
  }

 private:
  bool differentiates() const { return options_.grad || options_.backward; }

  static kiln_jagged_tensor over(kiln_jagged_tensor structure, const DLTensor* values) {
    structure.values = values;
    return values != nullptr ? structure : kiln_jagged_tensor{};
  }

  void take_inputs() {
    if (tensors_.input("offsets") == nullptr) reject("offsets must be given");
    const bool has_own = tensors_.input("kv_offsets") != nullptr;
    args_.page_table = tensors_.input("page_table");
    const bool is_paged = args_.page_table != nullptr;
    if (has_own && is_paged) reject("kv_offsets and page_table cannot both be given");
    if (!has_own) args_.kv_lengths = tensors_.input("kv_lengths");
    const auto structure = [&](const std::string& prefix) {
      return kiln_jagged_tensor{nullptr, tensors_.input(prefix + "offsets"),
                                tensors_.input(prefix + "lengths"), options_.ragged_dim};
    };
    args_.query = over(structure(""), tensors_.input("query"));
    args_.key = over(is_paged ? kiln_jagged_tensor{} : structure(has_own ? "kv_" : ""),
                     tensors_.input("key"));
    args_.value = over(args_.key, tensors_.input("value"));
    args_.sinks = tensors_.input("sinks");
  }

  void take_captures(const TensorSet& tensors) {
    for (const auto& [name, tensor] : tensors.inputs()) {
      if (name.starts_with(kCapturePrefix))
        captured_.emplace(name.substr(kCapturePrefix.size()), &tensor.view());
    }
    for (const std::string& name : names_in(options_)) {
      if (const DLTensor* tensor = tensors.input(name)) captured_.emplace(name, tensor);
    }
    for (const auto& [name, tensor] : captured_)
      captures_.push_back({name.c_str(), dense(tensor), {}});
  }

  DType dtype() const { return checked_dtype("query", args_.query.values->dtype, kFloats); }

  void add_results() {
    const DLTensor& query = *args_.query.values;
    Extents shape(query.shape, query.shape + query.ndim - 1);
    const auto result = [&](const char* name, DType type) {
      return over(args_.query,
                  options_.backward ? tensors_.input(name) : tensors_.output(name, type, shape));
    };
    const bool is_softmax = options_.activation == KILN_ACTIVATION_SOFTMAX;
    if (is_softmax) args_.lse = result("lse", DType::kFloat32);
    shape.push_back(2);
    if (is_softmax) args_.statistics = result("statistics", DType::kFloat32);
    shape.back() = args_.value.values->shape[args_.value.values->ndim - 1];
    args_.out = result("out", dtype());
    if (differentiates() && tensors_.input("grad_output") == nullptr)
      tensors_.ones("grad_output", dtype(), shape);
  }

  void add_gradients() {
    args_.grad_output = over(args_.query, tensors_.input("grad_output"));
    args_.grad_lse = over(args_.query, tensors_.input("grad_lse"));
    args_.grad_query = over(args_.query, tensors_.output_like("grad_query", args_.query.values));
    args_.grad_key = over(args_.key, tensors_.output_like("grad_key", args_.key.values));
    args_.grad_value = over(args_.key, tensors_.output_like("grad_value", args_.value.values));
    if (args_.sinks != nullptr) args_.grad_sinks = tensors_.output_like("grad_sinks", args_.sinks);
    add_names_in(options_.grad_captures.value_or(options_.score_mod), gradient_names_);
    for (const std::string& name : gradient_names_) {
      const Tensor capture(name.c_str(), captured_.contains(name) ? captured_.at(name) : nullptr,
                           kAnyType);
      if (!is_float(capture.dtype()) && !options_.grad_captures) continue;
      if (!capture) reject("grad_captures has {:.64}, but there is no such tensor", name);
      const Extents shape(capture.shape().begin(), capture.shape().end());
      gradients_.push_back(
          {name.c_str(), dense(tensors_.output("grad_" + name, DType::kFloat32, shape)), {}});
    }
  }

  AttentionOptions options_;
  std::map<std::string, const DLTensor*> captured_;
  std::vector<std::string> gradient_names_;
  DeviceTensors tensors_;
  std::vector<kiln_operand> captures_;
  std::vector<kiln_operand> gradients_;
  kiln_jagged_attention_args args_ = {};
};

// A subscript other than a head or a segment may be a position, a distance or a bucket.
void add_captures(const AttentionCall& call, Example& example, AttentionOptions& options) {
  const codegen::AttentionProblem& problem = call.problem;
  constexpr std::int64_t kFewestBuckets = 1024;
  constexpr double kMaxElements = 1 << 29;
  std::int64_t longest = 1;
  for (const RandomInput& input : example.inputs) {
    const Extents& offsets = input.elements;
    for (std::size_t i = 1; i < offsets.size(); ++i)
      longest = std::max(longest, offsets[i] - offsets[i - 1]);
  }
  const std::int64_t segments = call.batch.segments;
  const std::int64_t wide = std::max({2 * longest, segments + 1, kFewestBuckets});

  const std::vector<codegen::CaptureForm> forms = codegen::parse_captures(problem.captures);
  const codegen::Modifiers modifiers(problem.score_mod, problem.mask_mod, forms,
                                     /*approximates=*/false);
  options.grad_captures.emplace(" ");
  for (std::size_t i = 0; const auto& [name, dtype, has_gradient] : forms) {
    Extents shape;
    double elements = 1;
    for (const std::string_view subscript : modifiers.plain_subscripts(i++)) {
      shape.push_back(subscript == "head" ? call.heads : subscript == "batch" ? segments : wide);
      elements *= static_cast<double>(shape.back());
    }
    codegen::require(
        elements <= kMaxElements,
        "a capture of the example call would be too large; give fewer rows or segments");
    example.inputs.push_back({std::string(kCapturePrefix) + name, dtype, shape,
                              Distribution::kUniform,
                              is_float(dtype) ? 1 : static_cast<double>(longest)});
    if (has_gradient) *options.grad_captures += name + " ";
  }
}

// Replaces the keys' offsets, which come first, with a table of the smallest pages in random order.
// Returns the number of pages and their size.
Extents use_pages(std::vector<RandomInput>& inputs) {
  const Extents offsets = std::move(inputs.front().elements);
  Extents lengths;
  std::int64_t pages = 0;
  for (std::size_t i = 1; i < offsets.size(); ++i) {
    lengths.push_back(offsets[i] - offsets[i - 1]);
    pages += codegen::ceil_div(lengths.back(), device::kBandRows);
  }
  const std::int64_t width = codegen::ceil_div(std::ranges::max(lengths), device::kBandRows);
  Extents order(pages);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(1));
  Extents table(lengths.size() * width);
  for (std::size_t i = 0, next = 0; i < lengths.size(); ++i) {
    for (std::int64_t page = 0; page * device::kBandRows < lengths[i]; ++page)
      table[i * width + page] = order[next++];
  }
  const std::int64_t segments = std::ssize(lengths);
  inputs.front() = {"kv_lengths", DType::kInt64, {segments}, Distribution::kGiven, 0, lengths};
  inputs.push_back(
      {"page_table", DType::kInt64, {segments, width}, Distribution::kGiven, 0, table});
  return {pages, device::kBandRows};
}

Example example_of(const AttentionCall& call) {
  const codegen::AttentionForm& form = call.problem.form;
  codegen::require(call.heads >= 1 && call.kv_heads >= 0 && call.kv_rows >= 0,
                   "heads must be at least 1, and kv_heads and kv_rows at least 0");
  ExampleBatch queries = call.batch;
  ExampleBatch keys = call.batch;
  keys.rows = call.key_rows();
  queries.rows = call.query_rows();
  const bool has_own_keys = keys.rows != queries.rows || form.paged;
  Example example = {{keys.rows == 1 ? keys.equal_offsets(1) : keys.offsets()}, {}, {}, {}};
  if (has_own_keys) {
    example.inputs[0].name = "kv_offsets";
    const bool is_decode = codegen::AttentionForm::is_decode(queries.rows, queries.segments);
    example.inputs.push_back(
        is_decode ? queries.equal_offsets(codegen::ceil_div(queries.rows, queries.segments))
                  : queries.offsets());
  }
  const auto add = [&](const char* name, Extents shape, int heads, int size) {
    shape.insert(shape.end(), {heads, size});
    example.inputs.push_back(
        {name, form.dtype, shape, Distribution::kNormal, 1, {}, !form.aligned});
  };
  const int kv_heads = call.kv_heads != 0 ? call.kv_heads : call.heads;
  const int value_size = form.value_size != 0 ? form.value_size : form.head_size;
  add("query", {queries.rows}, call.heads, form.head_size);
  if (call.grad || form.backward) add("grad_output", {queries.rows}, call.heads, value_size);

  AttentionOptions options;
  options.is_causal = call.is_causal;
  options.align_bottom_right = has_own_keys;
  options.activation = static_cast<kiln_activation>(form.activation);
  if (form.dropout_p) options.dropout_p = 0.1F;
  options.score_mod = call.problem.score_mod;
  options.mask_mod = call.problem.mask_mod;
  add_captures(call, example, options);
  const Extents key_rows = form.paged ? use_pages(example.inputs) : Extents{keys.rows};
  add("key", key_rows, kv_heads, form.head_size);
  add("value", key_rows, kv_heads, value_size);
  if (form.backward) example.earlier_options = codegen::settings_of(options);
  options.grad = call.grad;
  options.backward = form.backward;
  example.options = codegen::settings_of(options);
  return example;
}

class AttentionOperator : public OperatorWith<AttentionCall, AttentionOptions> {
 public:
  std::string_view summary() const override { return "Attention within each segment"; }

  std::vector<std::string> input_names() const override {
    return {"query",       "key",      "value", "offsets",    "lengths", "kv_offsets", "kv_lengths",
            "grad_output", "grad_lse", "out",   "statistics", "sinks",   "page_table"};
  }

  std::vector<std::string> inputs_named_by(const Settings& options) const override {
    return names_in(codegen::with_settings(AttentionOptions{}, options));
  }

  BoundCall bind(TensorSet& tensors, const Settings& options) const override {
    const auto bound = std::make_shared<const BoundAttention>(
        codegen::with_settings(AttentionOptions{}, options), tensors);
    return {[bound](Runtime& runtime, const kiln_call& call) { bound->enqueue(runtime, call); },
            [bound](const Runtime&) { return bound->workspace_bytes(); }};
  }

  Example example(const Settings& fields) const override {
    return example_of(codegen::with_settings(AttentionCall{}, fields).canonical());
  }

  // The gradients magnify the rounding of `out`, so they cannot judge a forward kernel.
  std::optional<Settings> part_alone(const Settings& fields, std::size_t part) const override {
    if (!codegen::with_settings(AttentionCall{}, fields).grad) return std::nullopt;
    Settings alone = fields;
    alone.erase("grad");
    if (part > 0) alone["backward"] = "true";
    return alone;
  }

  std::vector<Benchmark> benchmarks() const override {
    return {{{{"head_size", "128"}}},
            {{{"head_size", "128"}, {"backward", "true"}}},
            {{{"head_size", "64"}, {"heads", "16"}}},
            {{{"head_size", "64"}, {"heads", "16"}, {"backward", "true"}}},
            {{{"paged", "true"},
              {"heads", "32"},
              {"kv_heads", "8"},
              {"rows", "128"},
              {"segments", "128"},
              {"kv_rows", "512000"}}}};
  }
};

}  // namespace

std::vector<const Operator*> jagged_attention_operators() {
  static const AttentionOperator op;
  return {&op};
}

}  // namespace kiln::runtime
