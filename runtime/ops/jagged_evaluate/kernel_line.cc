// Whoever rewords a formula adds a case here for the released text. tests/python/test_upgrade.py
// fails until they do.
#include "runtime/ops/jagged_evaluate/kernel_line.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "codegen/ops/jagged_evaluate/operand_form.h"
#include "runtime/ops/jagged_evaluate/recorded.h"

namespace kiln::runtime {
namespace {

// Writes today's calls for the types and the vector of a released line. The sizes are any.
class Migration {
 public:
  explicit Migration(const codegen::EvaluateProblem& released)
      : operands_(codegen::parse_operands(released.operands)),
        width_(released.traversal.vector >= 4 ? kWidest : released.traversal.vector) {
    std::string text = released.expression;
    std::erase(text, ' ');
    add_embeddings(text);
    add_subscripts(text);
    add_targets(text);
    add_pointwise_gradient(released);
  }

  std::vector<codegen::AnyProblem> calls;

 private:
  static constexpr int kWidest = codegen::Traversal::kWidestVector;

  const codegen::OperandForm& form_of(std::string_view name) const {
    const auto found = std::ranges::find(operands_, name, &codegen::NamedForm::name);
    codegen::require(found != operands_.end(), "it lacks an operand of the released formula");
    return found->form;
  }

  std::string type_of(std::string_view name) const { return text_of(form_of(name).dtype); }

  // Such as "g:bf16[2,j4,8]". A D in `shape` is the width.
  std::string tensor(std::string_view name, std::string_view type, std::string shape) const {
    if (shape.ends_with('D')) shape.replace(shape.size() - 1, 1, std::to_string(width_));
    return fmt::format("{}:{}[{}] ", name, type, shape);
  }

  std::string as_released(std::string_view name, const char* shape) const {
    return tensor(name, type_of(name), shape);
  }

  void add(const std::string& function, const std::string& step, const std::string& inputs,
           const std::string& outputs, const char* dims = "") {
    calls.push_back(
        recorded_call("jagged_" + function,
                      {{"step", step}, {"inputs", inputs}, {"outputs", outputs}, {"dims", dims}}));
  }

  void add_embeddings(std::string_view text) {
    const bool is_mean = text.find("/maximum(length,1)") != std::string_view::npos;
    const auto ids = [&] { return as_released("i", "2,j4,1"); };
    const auto weights = [&] {
      return form_of("w").addressing == codegen::Addressing::kNumber ? std::string() : type_of("w");
    };
    if (text == "table[i]") {
      add("embedding", "forward", as_released("table", "4,D") + ids() + "padding=0",
          as_released("out", "2,j4,D"));
    } else if (text == "out[i]+=gifwhere(i<0,i+rows,i)!=skipped") {
      add_ids(ids(), /*has_bags=*/false);
      add_table_gradient(type_of("g"), "plain", "");
    } else if (text == "out[i]+=1") {
      add("table_gradient", "uses", "row:int64[4,1]", "out:int64[4,1]");
      width_ = kWidest;  // This line has neither the table's width nor its type.
      for (const char* type : {"fp16", "bf16", "fp32"})
        add_table_gradient(type, "by_frequency", "uses:int64");
    } else if (text == "sum(w*table[i])" || text == "sum(w*table[i])/maximum(length,1)") {
      add("embedding_bag", is_mean ? "mean" : "sum",
          as_released("table", "4,D") + ids() +
              (weights().empty() ? "w=1.0" : as_released("w", "2,j4,1")),
          as_released("out", "2,D"), "1");
    } else if (text == "out[i]+=g*(w)" || text == "out[i]+=g*(w/maximum(length,1))") {
      add_ids(ids(), /*has_bags=*/true);
      if (is_mean) add_counts(ids());
      add_table_gradient(type_of("g"), weights().empty() ? "plain" : "weighted",
                         weights().empty() ? "" : "w:" + weights(), is_mean);
    } else if (text == "sum(g*table[i])" || text == "sum(g*table[i])/maximum(length,1)") {
      if (is_mean) add_counts(ids());
      add("embedding_bag", "weights_gradient",
          ids() + tensor("g", is_mean ? "fp32" : type_of("g"), "2,1,D") +
              as_released("table", "4,D") + "padding=0",
          as_released("out", "2,j4,1"), "2");
    }
  }

  void add_ids(const std::string& ids, bool has_bags) {
    add("table_gradient", "rows_from_end", ids + "padding=0 end=0", "out:int64[2,j4,1]");
    if (has_bags) add("table_gradient", "bags", ids + "padding=0", "out:int64[2,j4,1]");
  }

  void add_counts(const std::string& ids) {
    add("embedding_bag", "counts", ids + "padding=0", "out:fp32[2,1]", "1");
  }

  // `factor` is the name and type of what each id's term has beside g. A mean's g is fp32.
  void add_table_gradient(const std::string& type, const std::string& term,
                          const std::string& factor, bool is_mean = false) {
    const auto inputs = [&](const char* column) {
      return fmt::format("source:int64[{}] ", column) +
             (factor.empty() ? "" : fmt::format("{}[{}] ", factor, column)) +
             tensor("g", is_mean ? "fp32" : type, "4,D");
    };
    add("table_gradient", "sorted_" + term, inputs("2,j4,1"), tensor("out", type, "2,D"), "1");
    if (type != "fp32") return;
    add("table_gradient", "scattered_" + term, inputs("4,1") + "row:int64[4,1] end=0",
        tensor("out", type, "2,D"));
  }

  void add_subscripts(std::string_view text) {
    if (text == "out[i,position]+=g") {
      add("select_segments", "backward", as_released("i", "2,1,1") + as_released("g", "2,j4,D"),
          tensor("out", "fp32", "2,k4,D"));
    } else if (text == "out[rank]=xifmark") {
      add("masked_select", "sources", "mark:bool[2,j4] rank:int64[2,j4]", "out:int64[4]");
      add("masked_select", "forward", as_released("x", "4") + "i:int64[2,j4]",
          as_released("out", "2,j4"));
    } else if (text == "where(mark,g[rank],0)") {
      add("masked_select", "backward", "i:int64[2,j4] " + as_released("g", "2,j4"), "out:fp32[4]");
    } else if (text.starts_with("g[i0")) {
      add_index_put_gradient();
    }
  }

  void add_targets(std::string_view text) {
    if (text != "target^sign") return;
    add("targets", "fill", "flipped=0", "shifted:int64[4]");
    add("targets", "shift", as_released("target", "2,j4") + "shift=0 ignore_index=0 sign=0",
        "shifted:int64[2,j4]");
    add("targets", "restore", "flipped:int64[4] sign=0", "shifted:int64[4]");
  }

  // The upstream gradient came after the numbers, and now comes before them.
  void add_pointwise_gradient(codegen::EvaluateProblem problem) {
    if (problem.expression.find("derivative(") == std::string::npos) return;
    std::vector<codegen::NamedForm> operands = operands_;
    std::ranges::stable_partition(operands, [](const codegen::NamedForm& operand) {
      return !operand.form.written && operand.form.addressing != codegen::Addressing::kNumber;
    });
    problem.operands = text_of(operands);
    calls.emplace_back(problem);
  }

  // It puts zeros where the forward call put its source, or adds them.
  void add_index_put_gradient() {
    const std::size_t count = operands_.size() - 2;
    std::string keys;
    std::string shape = "2,j4";
    for (std::size_t i = 0; i < count; ++i) keys += as_released(fmt::format("i{}", i), "2,1");
    for (std::size_t i = 2; i < count; ++i) shape += ",2";
    const std::string zeros = fmt::format("new:{}[2,{}]:strides[0,0] ", type_of("g"), width_);
    for (const bool adds : {false, true}) {
      const std::string out = tensor("out", adds ? "fp32" : type_of("g"), shape + ",D");
      add("index_put", fmt::format("{}_{}", adds ? "add" : "set", count), zeros + keys, out);
    }
  }

  std::vector<codegen::NamedForm> operands_;
  int width_;
};

}  // namespace

std::vector<codegen::AnyProblem> KernelLine::companions() const try {
  return Migration(kernel).calls;
} catch (const std::invalid_argument&) {
  return {};  // It is a user's own expression, which only looks like a released one.
}

}  // namespace kiln::runtime
