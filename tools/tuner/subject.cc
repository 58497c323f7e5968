#include "tools/tuner/subject.h"

#include <fmt/format.h>

#include <cstdlib>
#include <utility>
#include <vector>

#include "runtime/ops/registry.h"

namespace kiln::tuner {

codegen::Settings Subject::to_example() const {
  codegen::Settings example = fields;
  example["op"] = op;
  if (part > 0) example["kernel"] = std::to_string(part + 1);
  return example;
}

Subject Subject::from_example(codegen::Settings example) {
  const auto op = example.extract("op");
  const auto kernel = example.extract("kernel");
  return {op ? op.mapped() : "", std::move(example),
          kernel ? std::strtoul(kernel.mapped().c_str(), nullptr, 10) - 1 : 0};
}

Subject Subject::isolated() const {
  const auto alone = runtime::find_operator(op, fields).part_alone(fields, part);
  return alone ? Subject{op, *alone} : *this;
}

std::string Subject::name() const {
  std::string text = op;
  if (!fields.empty()) text += " " + codegen::join(fields);
  return part == 0 ? text : fmt::format("{} (kernel {})", text, part + 1);
}

codegen::AnyProblem Subject::problem() const {
  const std::vector<codegen::AnyProblem> parts =
      runtime::find_operator(op, fields).problem(fields).parts();
  codegen::require(part < parts.size(), "the call has no such kernel");
  return parts[part];
}

}  // namespace kiln::tuner
