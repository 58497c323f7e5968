// Rewriting an expression for a loop in which every instruction counts.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <utility>

#include "codegen/expression/graph.h"

namespace kiln::codegen::expression {

// What an integer is known to lie in.
struct Interval {
  double low;
  double high;

  static constexpr Interval of_int32() { return {-0x1p31, 0x1p31 - 1}; }
  static constexpr Interval of_int64() { return {-0x1p63, 0x1p63}; }
};

// It finds the integers that fit in 32 bits. With `approximates`, division, exp, sigmoid and tanh
// use the GPU's fast instructions, except on the way to a comparison, a rounding, an integer or a
// function with a limited domain, where the least error could change the result altogether.
// Likewise, a product is fused with its sum, and its invariant factors are multiplied first.
class Cheapener {
 public:
  // The interval of an integer symbol, or of a read of one.
  using LeafInterval = std::function<Interval(const Node&)>;

  // How often a leaf changes in the loop. 0 is never, and more is more often.
  using LeafRate = std::function<int(const Node&)>;

  Cheapener(Graph& graph, bool approximates, LeafInterval leaf_interval, LeafRate leaf_rate)
      : graph_(graph),
        approximates_(approximates),
        leaf_interval_(std::move(leaf_interval)),
        leaf_rate_(std::move(leaf_rate)) {}

  // Later calls put `value` in the place of `leaf`.
  void substitute(Id leaf, Id value) { done_[{leaf, false}] = done_[{leaf, true}] = value; }

  // Adds the cheaper form to the graph. What two values shared, their new forms share.
  Id operator()(Id value) { return rewritten(value, approximates_); }

  // Those integers, among the cheaper forms.
  const std::set<Id>& narrow() const { return narrow_; }

 private:
  Interval interval_of(const Node& node) const;
  int rate_of(Id value);
  bool is_product(Id value) const;
  Id multiply(Id a, Id b);
  Id add(Id a, Id b);
  Id cheaper(const Node& node, const std::vector<Id>& operands, bool approximates);
  Id rewritten(Id value, bool approximates);

  Graph& graph_;
  bool approximates_;
  LeafInterval leaf_interval_;
  LeafRate leaf_rate_;
  std::map<Id, int> rates_;
  std::map<std::pair<Id, bool>, Id> done_;
  std::set<Id> narrow_;
  std::map<Id, Interval> intervals_;  // Of the nodes that are done.
};

}  // namespace kiln::codegen::expression
