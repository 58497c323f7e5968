// The states of the expression language's reductions. Each starts as the identity, takes an element
// with add(), and combines with merge(). Sizes are powers of two with no padding, for warp
// shuffles.
#pragma once

#include "templates/common/lanes.cuh"
#include "templates/expression/functions.cuh"
#include "templates/expression/values.cuh"

namespace kiln::device {

template <class T>
struct Sum {
  T value = 0;

  KILN_DEVICE void add(T x) { value = plus(value, x); }
  KILN_DEVICE void merge(const Sum& other) { add(other.value); }
};

template <class T>
struct Product {
  T value = 1;

  KILN_DEVICE void add(T x) { value = times(value, x); }
  KILN_DEVICE void merge(const Product& other) { add(other.value); }
};

// The identity of max or min.
template <class T, bool kLargest>
KILN_DEVICE T worst() {
  if constexpr (kSame<T, float>) {
    return kLargest ? -infinity() : infinity();
  } else {
    constexpr i64 kHighest = 0x7fffffffffffffff;
    return kLargest ? -kHighest - 1 : kHighest;
  }
}

template <class T, bool kLargest>
struct Extreme {
  T value = worst<T, kLargest>();

  KILN_DEVICE void add(T x) { value = kLargest ? maximum(value, x) : minimum(value, x); }
  KILN_DEVICE void merge(const Extreme& other) { add(other.value); }
};

// argmax or argmin. NaN beats every number, and the lowest index wins a tie.
template <class T, bool kLargest>
struct ExtremeIndex {
  u64 index = ~u64{0};  // It loses every tie, and reads as -1.
  T values[sizeof(u64) / sizeof(T)] = {worst<T, kLargest>()};  // Any but the first are padding.

  KILN_DEVICE void add(i64 at, T x) {
    const T best = values[0];
    // Without && and ||, which would become branches.
    const bool beats = (kLargest ? !(x <= best) : !(x >= best)) & (best == best);
    const bool loses = (kLargest ? !(best <= x) : !(best >= x)) & (x == x);
    const bool wins = beats | (!loses & (static_cast<u64>(at) < index));
    index = wins ? at : index;
    values[0] = wins ? x : best;
  }
  KILN_DEVICE void merge(const ExtremeIndex& other) { add(other.index, other.values[0]); }

  KILN_DEVICE bool is_empty() const { return index == ~u64{0}; }

  // For an index above all the earlier ones, which loses every tie.
  KILN_DEVICE void add_later(bool is_first, i64 at, T x) {
    const T best = values[0];
    const bool wins = (is_first | (kLargest ? !(x <= best) : !(x >= best))) & (best == best);
    index = wins ? at : index;
    values[0] = wins ? x : best;
  }
};

template <class T>
using Largest = Extreme<T, true>;
template <class T>
using Smallest = Extreme<T, false>;
template <class T>
using LargestIndex = ExtremeIndex<T, true>;
template <class T>
using SmallestIndex = ExtremeIndex<T, false>;

// The online softmax recurrence, for log-sum-exp and softmax: a running max, and the sum of exp(x -
// max). Unlike OnlineSoftmax it takes one element at a time, with no batch to share the cost of
// rescaling. So it uses one exponential, to scale whichever side has the lower max.
template <class T>
struct LogSumExp {
  T max = -kLargestFloat;  // Not -inf, as a masked element would then give -inf - -inf = NaN.
  T sum = 0;

  KILN_DEVICE void add(T x) { merge({x, 1}); }

  KILN_DEVICE void merge(const LogSumExp& other) {
    const T factor = fast_exp(-fabsf(other.max - max));
    sum = other.max > max ? multiply_add(sum, factor, other.sum)
                          : multiply_add(other.sum, factor, sum);
    max = fmax(max, other.max);
  }

  // An element of +inf makes the whole softmax NaN, as in PyTorch.
  KILN_DEVICE T total() const { return sum + (max - max); }
};

// Welford's algorithm: the sum of squared deviations from a running mean. A large common offset
// does not spoil it, and equal elements have exactly their own value as the mean.
template <class T>
struct Welford {
  T count = 0;
  T mean = 0;
  T squares = 0;
  T sum = 0;

  KILN_DEVICE void add(T x) {
    const T deviation = x - mean;
    count += 1;
    mean = multiply_add(half_way_to(x), 2 * fast_reciprocal(count), mean);
    squares = multiply_add(deviation, x - mean, squares);
    sum += x;
  }

  // Reduces the vector first and merges once, which avoids a chain of dependent reciprocals.
  template <int kCount>
  KILN_DEVICE void add_all(const Values<T, kCount>& x) {
    // Divided first and added in pairs, so that equal items give their own value exactly.
    auto shares = generate<kCount>([&](int i) { return x[i] * (T{1} / kCount); });
#pragma unroll
    for (int half = kCount / 2; half > 0; half /= 2) {
#pragma unroll
      for (int i = 0; i < half; ++i) shares[i] += shares[i + half];
    }
    Welford own{kCount, shares[0], 0, shares[0] * kCount};
#pragma unroll
    for (const T item : x.items)
      own.squares = multiply_add(item - own.mean, item - own.mean, own.squares);
    merge(own);
  }

  KILN_DEVICE void merge(const Welford& other) {
    if (other.count == 0) return;
    const T distance = other.mean - mean;
    const T share = count == 0 ? 1 : other.count * fast_reciprocal(count + other.count);
    squares += multiply_add(distance * share * count, distance, other.squares);
    mean = multiply_add(half_way_to(other.mean), 2 * share, mean);
    count += other.count;
    sum += other.sum;
  }

  // The whole distance may overflow. An infinite mean would make the variance NaN or negative.
  KILN_DEVICE T half_way_to(T x) const { return multiply_add(x, T{0.5}, mean * T{-0.5}); }

  // An infinity turns the running mean to NaN, but not the sum.
  KILN_DEVICE T average() const {
    return count > 0 && fabsf(mean) < infinity() ? mean : sum / count;
  }
};

// One reduction of an expression. kNumber tells apart two with the same Reducer.
template <int kNumber, class Reducer>
struct Fold : Reducer {
  KILN_DEVICE void merge(const Fold& other) { Reducer::merge(other); }
  KILN_DEVICE void merge_lane(int mask) {
    Reducer::merge(shuffle_xor(static_cast<const Reducer&>(*this), mask));
  }
};

// All the reductions of an expression, as one state.
template <class... All>
struct Folds : All... {
  static constexpr bool kEmpty = sizeof...(All) == 0;

  KILN_DEVICE void merge([[maybe_unused]] const Folds& other) { (All::merge(other), ...); }
  KILN_DEVICE void merge_lane([[maybe_unused]] int mask) { (All::merge_lane(mask), ...); }
};

// Adds a vector of kItems elements: all to a single state, or else one to each. An operand with one
// item stands for all of them, so it counts kItems times. kInOrder says that indices only rise.
template <class Which, int kItems, bool kInOrder = false, class States, class... All>
KILN_DEVICE void add_to(States& states, const All&... operands) {
  if constexpr (States::kCount == 1 && kItems > 1 &&
                requires(Which one) { one.add_all(operands...); }) {
    static_cast<Which&>(states[0]).add_all(repeated<kItems>(operands)...);
  } else if constexpr (kInOrder && requires(Which one) { one.is_empty(); }) {
    const bool is_first = static_cast<Which&>(states[0]).is_empty();
#pragma unroll
    for (int i = 0; i < kItems; ++i)
      static_cast<Which&>(states[i]).add_later(is_first, operands[i]...);
  } else {
#pragma unroll
    for (int i = 0; i < kItems; ++i) static_cast<Which&>(states[i]).add(operands[i]...);
  }
}

}  // namespace kiln::device
