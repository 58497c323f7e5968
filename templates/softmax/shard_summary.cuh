// Vocabulary parallelism: what one shard of the classes sends the others about a row.
//
// The head holds the target's logit and a RowSummary. The k best classes and the given classes'
// logits follow. A logit is 0 in every shard but its own, so that merging is a sum.
//
// The head also has a checksum, fingerprint(the shard's end) - fingerprint(its start). Over shards
// that cover each class once, those telescope to fingerprint(the number of classes).
#pragma once

#include "templates/softmax/row_summary.cuh"
#include "templates/softmax/top_k.cuh"

namespace kiln::device {

template <class Spec>
class ShardSummary {
 public:
  using Summary = RowSummary<Spec>;

  KILN_DEVICE ShardSummary(const CrossEntropyArguments& arguments, const RowIndex& row)
      : arguments_(arguments),
        width_(kShardHeadWords + 2 * arguments.top_k + arguments.given_count),
        words_(arguments.shard_summaries + row.number() * width_) {}

  template <class ThreadGroup>
  KILN_DEVICE void clear() const {
    for (int i = ThreadGroup::member(); i < width_; i += ThreadGroup::kSize) words_[i] = 0;
  }

  KILN_DEVICE void store(Summary summary) const {
    summary.best = summary.best.moved_by(arguments_.class_start);
    float* next = words_;
    *next++ = summary.target_logit;
    summary.for_each_word([&](float& word) { *next++ = word; });
    while (next < words_ + kShardHeadWords) *next++ = 0;
    const u32 start = arguments_.class_start;
    const u32 checksum = fingerprint(start + arguments_.valid_classes) - fingerprint(start);
    float& word = words_[kChecksumWord];
    word = float_from_bits((bits_of(word) & ~checksum_mask()) | checksum);
  }

  KILN_DEVICE void store_top(int place, Ranked entry) const {
    const auto halves = bit_cast<FloatPair>(entry.moved_by(arguments_.class_start));
    top(0, place)[0] = halves.low;
    top(0, place)[1] = halves.high;
  }

  KILN_DEVICE float* given(int shard = 0) const { return top(shard, arguments_.top_k); }

  // The shards are merged in a fixed order, so every shard's result has the same bits.
  KILN_DEVICE Summary merge(float scale) const {
    const Summary empty{decltype(Summary::sums)(scale), 0};
    Summary whole = empty;
#pragma unroll 1
    for (int shard = 0; shard < arguments_.shards; ++shard) {
      const float* next = of_shard(shard);
      whole.target_logit += *next++;
      Summary part = empty;
      part.for_each_word([&](float& word) { word = *next++; });
      if constexpr (kHeadIsFull) part.best = without_checksum(part.best);
      whole.merge(part);
    }
    if (covers_all_classes()) return whole;
    report_fault(arguments_.fault, FaultKind::kShards, 0, arguments_.target_limit);
    whole.sums.for_each_word([](float& word) { word = not_a_number(); });
    return whole;
  }

  // On a whole warp. Calls visit(place, entry) for each of the row's k best.
  template <class Visit>
  KILN_DEVICE void merge_top(Visit visit) const {
    TopK<ThreadGroup<Spec::kThreads, kWarpSize>>(arguments_.top_k, Lists{*this}).for_each(visit);
  }

  KILN_DEVICE float merge_given(int place) const {
    float logit = 0;
#pragma unroll 1
    for (int shard = 0; shard < arguments_.shards; ++shard) logit += given(shard)[place];
    return logit;
  }

 private:
  // The shards' lists as strips of one entry each.
  struct Lists {
    const ShardSummary& row;

    KILN_DEVICE int count() const { return row.arguments_.shards * row.arguments_.top_k; }
    KILN_DEVICE float max(int strip) const { return load(strip, 0).values[0]; }
    KILN_DEVICE int chunks() const { return 1; }

    KILN_DEVICE Chunk<1> load(int strip, int /*chunk*/) const {
      const float* halves = row.top(strip % row.arguments_.shards, strip / row.arguments_.shards);
      const auto entry = bit_cast<Ranked>(FloatPair{halves[0], halves[1]});
      return {true, entry.column(), {entry.value()}};
    }
  };

  // The checksum is the head's last word. These three options together fill the head, and it then
  // takes the high bits of the argmax's column, which no class reaches.
  static constexpr bool kHeadIsFull =
      Spec::kEntropy && Spec::kArgmax && RowTarget<Spec>::kHasSpread;
  static constexpr int kChecksumWord = kShardHeadWords - (kHeadIsFull ? 2 : 1);

  KILN_DEVICE u32 checksum_mask() const {
    return kHeadIsFull ? ~(~0U >> leading_zeros(static_cast<u32>(arguments_.target_limit))) : ~0U;
  }

  // A key holds the complement of its column, so those bits are ones unless it is empty.
  KILN_DEVICE Ranked without_checksum(Ranked best) const {
    return {best.key >> 32 == 0 ? 0 : best.key | checksum_mask()};
  }

  // A nonlinear hash that maps 0 to 0.
  KILN_DEVICE u32 fingerprint(u32 edge) const {
    const u32 scaled = edge * 0x9e3779b9U;
    return (scaled ^ scaled >> 16) * 0x85ebca6bU & checksum_mask();
  }

  KILN_DEVICE bool covers_all_classes() const {
    u32 total = 0;
#pragma unroll 1
    for (int shard = 0; shard < arguments_.shards; ++shard)
      total += bits_of(of_shard(shard)[kChecksumWord]) & checksum_mask();
    return total == fingerprint(static_cast<u32>(arguments_.target_limit));
  }

  KILN_DEVICE float* of_shard(int shard) const {
    return words_ + i64{shard} * arguments_.shape.rows * width_;
  }

  KILN_DEVICE float* top(int shard, int place) const {
    return of_shard(shard) + kShardHeadWords + 2 * place;
  }

  const CrossEntropyArguments& arguments_;
  int width_;
  float* words_;
};

}  // namespace kiln::device
