#include "runtime/ops/jagged_evaluate/formulas.h"

#include <fmt/format.h>

#include "templates/ops/jagged_evaluate/arguments.h"

namespace kiln::runtime {
namespace {

using Formulas = std::map<std::string, std::string, std::less<>>;

// They read the ids i, of shape [B, j, 1], and a weight w for each. g is the upstream gradient.
void add_embeddings(Formulas& all) {
  const std::string kept_or_least = "where(i != padding, table[i], -inf)";
  const std::string padded_sum = "sum(where(i != padding, w * table[i], 0))";
  const std::string count = "maximum(sum(i != padding), 1)";
  all.insert({
      {"embedding.forward", "table[i]"},
      {"embedding_bag.sum", "sum(w * table[i])"},
      {"embedding_bag.mean", "sum(w * table[i]) / maximum(length, 1)"},
      {"embedding_bag.max", "where(length > 0, amax(table[i]), 0)"},
      {"embedding_bag.padded_sum", padded_sum},
      {"embedding_bag.padded_mean", padded_sum + " / " + count},
      {"embedding_bag.padded_max",
       "top = amax(" + kept_or_least + "); where(any(i != padding), top, 0)"},
      {"embedding_bag.counts", count},
      {"embedding_bag.winners", "argmax(" + kept_or_least + ")"},
      {"embedding_bag.weights_gradient", "sum(where(i != padding, g * table[i], 0))"},
  });
}

// Each id adds a term to one row of the table, or to none if its row is `end`.
void add_table_gradients(Formulas& all) {
  all.insert({
      {"table_gradient.rows_from_end", "where(0 <= i and i < end and i != padding, end - i, 0)"},
      {"table_gradient.bags", "batch"},
      {"table_gradient.places", "position"},
      {"table_gradient.uses", "out[row] += 1"},
  });
  const Formulas terms = {{"plain", "g[source]"},
                          {"weighted", "g[source] * w"},
                          {"by_frequency", "g[source] / uses"},
                          {"max", "where(winner[source] == place, g[source], 0)"}};
  for (const auto& [kind, term] : terms) {
    all["table_gradient.scattered_" + kind] = fmt::format("out[row] += {} if row < end", term);
    all["table_gradient.sparse_" + kind] = fmt::format("where(row < end, {}, 0)", term);
    all["table_gradient.sorted_" + kind] = fmt::format("sum({})", term);
  }
}

// A jagged loss's. A bad segment's integers are written as 0. With the sign flipped that is no
// class, so its loss is NaN.
void add_targets(Formulas& all) {
  all.insert({
      {"targets.move", "target ^ sign"},
      {"targets.fill", "flipped"},
      {"targets.shift",
       "sign ^ where(shift < length - position, target[batch, position + shift], ignore_index)"},
      {"targets.restore", "sign ^ flipped"},
  });
}

void add_subscripts(Formulas& all) {
  all.insert({
      {"select_segments.lengths", "all[i]"},
      {"select_segments.forward", "x[i, position]"},
      {"select_segments.backward", "out[i, position] += g"},
      {"masked_select.marks", "mask"},
      {"masked_select.offsets", "ranks[old]"},
      {"masked_select.sources", "out[rank] = flat_index if mark"},
      {"masked_select.forward", "x[i]"},
      {"masked_select.backward", "out[i] += g"},
      {"index_put.add_segments", "x + new"},
      {"index_put.set_segments", "where(chosen, new, x)"},
  });
  std::string keys = "i0";
  for (int count = 1; count <= device::kMaxSubscripts; ++count) {
    all[fmt::format("index_put.set_{}", count)] = fmt::format("out[{}] = new", keys);
    all[fmt::format("index_put.add_{}", count)] = fmt::format("out[{}] += new", keys);
    all[fmt::format("index_put.read_{}", count)] = fmt::format("x[{}]", keys);
    keys += fmt::format(", i{}", count);
  }
}

}  // namespace

const Formulas& formulas() {
  // Never destroyed, as other threads may still make calls while the process exits.
  static const Formulas* const all = [] {
    auto* const made =
        new Formulas{{"dropout.forward", "where(rand(seed, 0) < p, 0, x / (1 - p))"}};
    add_targets(*made);
    add_embeddings(*made);
    add_table_gradients(*made);
    add_subscripts(*made);
    return made;
  }();
  return *all;
}

}  // namespace kiln::runtime
