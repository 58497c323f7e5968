// What the code generated from score_mod and mask_mod calls to get one score, its indices and the
// captured tensors' elements.
#pragma once

#include "templates/expression/ranges.cuh"
#include "templates/expression/stored.cuh"
#include "templates/ops/jagged_attention/capture_gradient.cuh"
#include "templates/ops/jagged_attention/job.cuh"

namespace kiln::device {

// A subscript out of range. It is reported after the block, to keep the loop over scores
// branch-free.
struct BadIndex {
  int query = -1;  // None.
  i64 subscript = 0;
};

template <bool kKeysResident>
struct ScoreContext {
  const AttentionArguments& arguments;
  const Job& job;
  int query_head;
  int resident;
  int streamed;
  float raw_score = 0;
  float score_scale = 1;
  bool is_visible = false;
  BadIndex* bad_index = nullptr;
  bool* maybe_bad_index = nullptr;  // Set if a wanted read is out of range, even if it is masked.
  bool* has_missed = nullptr;       // Set if any read is out of range, wanted or not.

  KILN_DEVICE int query() const { return kKeysResident ? streamed : resident; }
  KILN_DEVICE int key() const { return kKeysResident ? resident : streamed; }

  KILN_DEVICE auto dot_product() const { return uniform(raw_score); }
  KILN_DEVICE auto scale() const { return uniform(score_scale); }
  KILN_DEVICE auto batch() const { return uniform<i64>(job.segment); }
  KILN_DEVICE auto head() const { return uniform<i64>(query_head); }
  KILN_DEVICE auto q_idx() const { return uniform<i64>(query()); }
  KILN_DEVICE auto kv_idx() const { return uniform<i64>(key()); }
  KILN_DEVICE auto q_len() const {
    return uniform<i64>(kKeysResident ? job.streamed_length : job.resident.length);
  }
  KILN_DEVICE auto kv_len() const {
    return uniform<i64>(kKeysResident ? job.resident.length : job.streamed_length);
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
    if (bad_index != nullptr && wanted[0] && is_visible && !found.exists)
      *bad_index = {query(), found.bad_subscript};
    if (maybe_bad_index != nullptr) *maybe_bad_index |= wanted[0] && !found.exists;
    if (has_missed != nullptr) *has_missed |= !found.exists;
    // Selecting the address instead of the value keeps no predicate live while the load is in
    // flight.
    static constexpr u64 kBlank = kSame<Wide<T>, float> ? 0x7fff7fff : 0;  // NaN in any float.
    const T* element = static_cast<const T*>(capture.data) + found.offset;
    return Stored<T, 1>::load(found.exists ? element : reinterpret_cast<const T*>(&kBlank)).widen();
  }

  template <int kNumber>
  KILN_DEVICE CaptureGradient gradient() const {
    return CaptureGradient(arguments.captures[kNumber].gradient);
  }

  // Adds upstream * derivative to the gradient of the element with these subscripts.
  template <int kNumber, class... Keys>
  KILN_DEVICE void add_to(CaptureGradient& gradient, float upstream, Values<float, 1> derivative,
                          const Keys&... keys) const {
    const Found found = find(arguments.captures[kNumber], keys[0]...);
    gradient.add(found.index, is_visible && found.exists ? chained(upstream, derivative[0]) : 0);
  }

  // The range of value(context). After a read out of range it could be anything, so the tile is not
  // skipped, and its scores report the bad subscript.
  template <class Value>
  KILN_DEVICE Range range_of(Value value) const {
    bool missed = false;
    ScoreContext context = *this;
    context.has_missed = &missed;
    auto result = value(context)[0];
    if (!missed) return Range::of(result);
    return kSame<decltype(result), bool> ? Range::any_bool() : Range::any_integer();
  }

  // The union of range_of(value) over these positions: of keys if kOfKeys, and otherwise of
  // queries.
  template <bool kOfKeys, class Value>
  KILN_DEVICE Range range_over(const Range& positions, Value value) const {
    ScoreContext context = *this;
    int& position = kOfKeys == kKeysResident ? context.resident : context.streamed;
    Range range = {Range::any_integer().high, Range::any_integer().low};
#pragma unroll 4
    for (position = static_cast<int>(positions.low); position <= positions.high; ++position)
      range = range.with(context.range_of(value));
    return range;
  }

 private:
  struct Found {
    bool exists = true;
    int offset = 0;
    int index = 0;  // The offset if the tensor were contiguous, as its gradient is.
    i64 bad_subscript = 0;
  };

  // A negative subscript counts from the end.
  template <class... Subscripts>
  KILN_DEVICE static Found find(const Capture& capture, Subscripts... subscripts) {
    Found found;
    int dim = 0;
    [[maybe_unused]] const auto take = [&](auto subscript) {
      const u32 extent = capture.extents[dim];
      const int narrow = static_cast<int>(subscript);
      const u32 wrapped = min<u32>(narrow, narrow + extent);
      const bool is_inside = narrow == subscript && wrapped < extent;
      found = {found.exists && is_inside,
               static_cast<int>(found.offset + wrapped * capture.strides[dim++]),
               static_cast<int>(static_cast<u32>(found.index) * extent + wrapped),
               is_inside ? found.bad_subscript : subscript};
    };
    (take(subscripts), ...);
    return found;
  }
};

}  // namespace kiln::device
