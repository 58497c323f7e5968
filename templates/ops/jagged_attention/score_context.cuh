// One score, as the code generated from score_mod or mask_mod sees it.
#pragma once

#include "templates/expression/ranges.cuh"
#include "templates/expression/stored.cuh"
#include "templates/ops/jagged_attention/capture_gradient.cuh"
#include "templates/ops/jagged_attention/job.cuh"

namespace kiln::device {

// A subscript out of range. It is reported after a block, to keep branches from between the scores.
struct Stray {
  int query = -1;  // None.
  i64 subscript = 0;
};

template <bool kOwnsKeys>
struct ScoreContext {
  const AttentionArguments& arguments;
  const Job& job;
  int query_head;
  int own;
  int other;
  float scaled_score = 0;
  bool is_visible = false;
  Stray* stray = nullptr;
  bool* may_stray = nullptr;   // Whether a wanted read was out of range, visible or not.
  bool* has_missed = nullptr;  // Whether any read was, wanted or not.

  KILN_DEVICE int query() const { return kOwnsKeys ? other : own; }
  KILN_DEVICE int key() const { return kOwnsKeys ? own : other; }

  KILN_DEVICE auto score() const { return uniform(scaled_score); }
  KILN_DEVICE auto batch() const { return uniform<i64>(job.segment); }
  KILN_DEVICE auto head() const { return uniform<i64>(query_head); }
  KILN_DEVICE auto q_idx() const { return uniform<i64>(query()); }
  KILN_DEVICE auto kv_idx() const { return uniform<i64>(key()); }
  KILN_DEVICE auto q_len() const {
    return uniform<i64>(kOwnsKeys ? job.other_length : job.own.length);
  }
  KILN_DEVICE auto kv_len() const {
    return uniform<i64>(kOwnsKeys ? job.own.length : job.other_length);
  }

  // A capture with no subscripts.
  template <int kNumber, class T>
  KILN_DEVICE auto load() const {
    const Capture& capture = arguments.captures[kNumber];
    if constexpr (kSame<T, float>) {
      if (capture.data == nullptr) return uniform(capture.real);
    } else if constexpr (kSame<T, i64>) {
      if (capture.data == nullptr) return uniform(capture.integer);
    }
    return Stored<T, 1>::load(static_cast<const T*>(capture.data)).widen();
  }

  // It loads whether or not the element is wanted, so that the compiler can share the load between
  // the scores of a row or a column. Out of range, it gives NaN or 0.
  template <int kNumber, class T, class... Keys>
  KILN_DEVICE auto read(Values<bool, 1> wanted, const Keys&... keys) const {
    const Capture& capture = arguments.captures[kNumber];
    const Found found = find(capture, keys[0]...);
    if (stray != nullptr && wanted[0] && is_visible && !found.exists)
      *stray = {query(), found.stray};
    if (may_stray != nullptr) *may_stray |= wanted[0] && !found.exists;
    if (has_missed != nullptr) *has_missed |= !found.exists;
    // Choosing between addresses, and not values, leaves no condition to keep until the load ends.
    static constexpr u64 kBlank = kSame<Wide<T>, float> ? 0x7fff7fff : 0;  // NaN in any float.
    const T* element = static_cast<const T*>(capture.data) + found.offset;
    return Stored<T, 1>::load(found.exists ? element : reinterpret_cast<const T*>(&kBlank)).widen();
  }

  template <int kNumber>
  KILN_DEVICE CaptureGradient gradient() const {
    return CaptureGradient(arguments.captures[kNumber].gradient);
  }

  // This score's share, for an element by which it has this derivative.
  template <int kNumber, class... Keys>
  KILN_DEVICE void add_to(CaptureGradient& gradient, float upstream, Values<float, 1> derivative,
                          const Keys&... keys) const {
    const Found found = find(arguments.captures[kNumber], keys[0]...);
    gradient.add(found.index, is_visible && found.exists ? chained(upstream, derivative[0]) : 0);
  }

  // The range of value(site). A read out of range proves nothing, so the scores that it decides are
  // visited, and report it.
  template <class Value>
  KILN_DEVICE Range range_of(Value value) const {
    bool missed = false;
    ScoreContext site = *this;
    site.has_missed = &missed;
    auto result = value(site)[0];
    if (!missed) return Range::of(result);
    return kSame<decltype(result), bool> ? Range::any_bool() : Range::any_integer();
  }

  // The same for one that depends on the position of the key, or else on the query's.
  template <bool kOfKeys, class Value>
  KILN_DEVICE Range range_over(const Range& positions, Value value) const {
    ScoreContext site = *this;
    int& position = kOfKeys == kOwnsKeys ? site.own : site.other;
    Range range = {Range::any_integer().high, Range::any_integer().low};
#pragma unroll 4
    for (position = static_cast<int>(positions.low); position <= positions.high; ++position)
      range = range.with(site.range_of(value));
    return range;
  }

 private:
  struct Found {
    bool exists = true;
    int offset = 0;
    int index = 0;  // If the tensor were contiguous.
    i64 stray = 0;
  };

  // A negative subscript counts from the end.
  template <class... Subscripts>
  KILN_DEVICE static Found find(const Capture& capture, Subscripts... subscripts) {
    Found found;
    int dim = 0;
    [[maybe_unused]] const auto take = [&](auto subscript) {
      const u32 extent = capture.extents[dim];
      const int narrow = static_cast<int>(subscript);
      const u32 place = min<u32>(narrow, narrow + extent);
      const bool is_inside = narrow == subscript && place < extent;
      found = {found.exists && is_inside,
               static_cast<int>(found.offset + place * capture.strides[dim++]),
               static_cast<int>(static_cast<u32>(found.index) * extent + place),
               is_inside ? found.stray : subscript};
    };
    (take(subscripts), ...);
    return found;
  }
};

}  // namespace kiln::device
