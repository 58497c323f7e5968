// One call of attention on random data, and the check of all that it gives.
#pragma once

#include <optional>
#include <string>

#include "tests/ops/jagged_attention/mods.h"
#include "tests/ops/jagged_attention/pages.h"
#include "tests/ops/jagged_attention/reference.h"
#include "tests/segments/mirror.h"

namespace kiln::test {

struct AttentionCase {
  DType dtype = DType::kBFloat16;
  int head_size = 64;
  int value_size = 0;  // 0 for the head size.
  int kv_heads = 1;
  int group = 1;
  Layout layout = Layout::kContiguous;
  bool holes = false;
  bool cross = false;  // The keys have lengths of their own.
  bool is_causal = false;
  bool align_bottom_right = false;
  std::optional<std::int64_t> window_left = {};
  std::optional<std::int64_t> window_right = {};
  bool silu = false;
  std::optional<float> dropout_p = {};
  std::string mods = {};
  std::optional<float> scale = {};
  bool sinks = false;
  bool nondeterministic = false;
  int page_size = 0;  // If not 0, the forward call has its keys in pages.

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("dtype", self.dtype, "");
    visit("head_size", self.head_size, "");
    visit("value_size", self.value_size, "");
    visit("kv_heads", self.kv_heads, "");
    visit("group", self.group, "");
    visit("layout", self.layout, "");
    visit("holes", self.holes, "");
    visit("cross", self.cross, "");
    visit("is_causal", self.is_causal, "");
    visit("align_bottom_right", self.align_bottom_right, "");
    visit("window_left", self.window_left, "");
    visit("window_right", self.window_right, "");
    visit("silu", self.silu, "");
    visit("dropout_p", self.dropout_p, "");
    visit("mods", self.mods, "");
    visit("scale", self.scale, "");
    visit("sinks", self.sinks, "");
    visit("nondeterministic", self.nondeterministic, "");
    visit("page_size", self.page_size, "");
  }
};

class AttentionCall : AttentionCase {
 public:
  AttentionCall(const AttentionCase& given, const Structure& queries, const Structure& keys);

  // For either direction.
  jagged::AttentionArgs arguments() const;

  void check(Runtime& runtime, const Call& options = {});

  // The keys and values in pages of page_size.
  Pages pages() const { return {keys_, key_, value_, dtype, layout, page_size}; }

  const Mirror& value() const { return value_; }
  const Mirror& grad_output() const { return grad_output_; }

  // Whether dropout keeps each weight, as [query rows, heads, the longest segment of keys].
  std::vector<bool> find_kept(Runtime& runtime) const;

 private:
  int heads() const { return kv_heads * group; }
  std::int64_t longest() const;
  Mirror::Form of_queries(std::int64_t width, std::optional<DType> type = {}) const;
  Mirror::Form of_keys(std::int64_t width) const;
  int values() const { return value_size != 0 ? value_size : head_size; }
  bool is_in_band(const Site& site) const;
  void expect(std::int64_t batch, std::int64_t head, const std::vector<bool>& kept);

  std::mt19937 generator_{1};
  Mods mods_ = mods_named(mods);
  Placed queries_;
  Placed keys_;
  Mirror query_{of_queries(head_size), generator_, &queries_};
  Mirror key_{of_keys(head_size), generator_, &keys_};
  Mirror value_{of_keys(values()), generator_, &keys_};
  Mirror grad_output_{of_queries(values()), generator_, &queries_};
  Mirror grad_lse_{of_queries(1, DType::kFloat32), generator_, &queries_};
  Mirror table_{{DType::kFloat32, {heads(), kTableWidth}, layout}, generator_};
  Mirror sinks_{{DType::kFloat32, {1, heads()}}, generator_};
  GuardedTensor prefix_;

 public:
  Mirror out{"out", of_queries(values())};
  Mirror lse{"lse", of_queries(1, DType::kFloat32)};
  Mirror statistics{"statistics", of_queries(2, DType::kFloat32)};
  Mirror grad_query{"grad_query", of_queries(head_size)};
  Mirror grad_key{"grad_key", of_keys(head_size)};
  Mirror grad_value{"grad_value", of_keys(values())};
  Mirror grad_table{"grad_table", {DType::kFloat32, {heads(), kTableWidth}}};
  Mirror grad_sinks{"grad_sinks", {DType::kFloat32, {1, heads()}}};

 private:
  DLTensor lse_view_;  // Without the axis of extent 1.
  DLTensor grad_lse_view_;
  DLTensor sinks_view_;
  DLTensor grad_sinks_view_;
};

}  // namespace kiln::test
