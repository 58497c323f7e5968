#pragma once

#include <functional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "codegen/expression/graph.h"

namespace kiln::codegen::expression {

// Writes the body of a function over the Values of templates/expression/, a line for each node.
class Emitter {
 public:
  // The source of a node that only its operator understands: any but a constant or a call. It
  // may ask the emitter for the names of the node's operands.
  using Leaf = std::function<std::string(const Node&, Emitter&)>;

  // The lines of nodes that do not vary are kept apart, to go ahead of a loop. A compiler will not
  // move a division there by itself. The `narrow` integers are known to fit in 32 bits, and are
  // worked out in 32 where their operands do too.
  Emitter(const Graph& graph, std::vector<bool> varies, Leaf leaf, std::set<Id> narrow = {})
      : graph_(graph),
        varies_(std::move(varies)),
        leaf_(std::move(leaf)),
        narrow_(std::move(narrow)),
        emitted_(graph.size()) {}

  // The variables that hold these values, separated by commas. It adds the lines that they need.
  std::string names_of(std::span<const Id> values);

  void add_line(std::string line) { lines_.push_back(std::move(line)); }
  const std::vector<std::string>& lines() const { return lines_; }
  const std::vector<std::string>& invariant_lines() const { return invariant_lines_; }

 private:
  std::string source_of(Id id);

  const Graph& graph_;
  std::vector<bool> varies_;
  Leaf leaf_;
  std::set<Id> narrow_;
  std::vector<bool> emitted_;
  std::vector<std::string> lines_;
  std::vector<std::string> invariant_lines_;
};

// Source that applies a call's or a reduction's function to the items of `arguments`.
std::string apply(const Node& node, std::string_view parameters, std::string_view arguments);

}  // namespace kiln::codegen::expression
