#include "tests/ops/jagged_attention/mods.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace kiln::test {

Mods mods_named(std::string_view name) {
  const std::map<std::string_view, Mods> all = {
      {"", {}},
      {"alibi",
       {.score_mod = "score + table[head, 0] / 32 * (kv_idx - q_idx)",
        .score = [](const Site& at, double score,
                    double slope) { return score + slope / 32 * (at.kv_idx - at.q_idx); }}},
      {"softcap",
       {.score_mod = "cap * tanh(score / cap)",
        .score = [](const Site&, double score, double) { return kCap * std::tanh(score / kCap); }}},
      {"relative",
       {.score_mod = "score + table[head, clamp(kv_idx - q_idx, -4, 4) + 4]",
        .column =
            [](const Site& at) {
              return std::clamp<std::int64_t>(at.kv_idx - at.q_idx, -4, 4) + 4;
            },
        .score = [](const Site&, double score, double bias) { return score + bias; }}},
      {"prefix",
       {.mask_mod = "kv_idx < prefix[batch] or kv_idx <= q_idx",
        .shows =
            [](const Site& at) {
              return at.kv_idx < prefix_of(at.batch) || at.kv_idx <= at.q_idx;
            }}},
      // It hides whole blocks, and whole rows.
      {"blocks",
       {.score_mod = "where(kv_idx == kv_len - 1, -inf, score * table[head, -1])",
        .mask_mod = "q_idx // 100 == kv_idx // 100 and (q_len - q_idx + head) % 7 != 0",
        .column = [](const Site&) { return kTableWidth - 1; },
        .score =
            [](const Site& at, double score, double factor) {
              return at.kv_idx == at.kv_len - 1 ? -HUGE_VAL : score * factor;
            },
        .shows =
            [](const Site& at) {
              return at.q_idx / 100 == at.kv_idx / 100 && (at.q_len - at.q_idx + at.head) % 7 != 0;
            }}},
  };
  return all.at(name);
}

}  // namespace kiln::test
