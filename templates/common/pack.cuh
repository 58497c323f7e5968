// Vectors of consecutive elements: as stored (Pack), and widened to fp32 for arithmetic (Floats).
#pragma once

#include "templates/common/numeric.cuh"

namespace kiln::device {

template <int kCount>
struct Floats {
  float values[kCount];

  KILN_DEVICE float& operator[](int i) { return values[i]; }
  KILN_DEVICE float operator[](int i) const { return values[i]; }

  // Element i is element(i).
  template <class Element>
  KILN_DEVICE static Floats generate(Element element) {
    Floats result;
#pragma unroll
    for (int i = 0; i < kCount; ++i) result[i] = element(i);
    return result;
  }

  KILN_DEVICE float max() const {
    float result = values[0];
#pragma unroll
    for (int i = 1; i < kCount; ++i) result = fmax(result, values[i]);
    return result;
  }

  KILN_DEVICE float sum() const {
    float result = values[0];
#pragma unroll
    for (int i = 1; i < kCount; ++i) result += values[i];
    return result;
  }
};

template <class T, int kCount>
struct Pack {
  static constexpr int kBytes = sizeof(T) * kCount;
  static constexpr int kPerWord = sizeof(T) == 2 && kCount > 1 ? 2 : 1;
  static_assert(kBytes <= kWidestAccess);

  Bits<kBytes> bits;

  KILN_DEVICE static bool is_aligned(const T* address) {
    return reinterpret_cast<u64>(address) % kBytes == 0;
  }

  KILN_DEVICE static Pack load(const T* aligned) { return {load_global<kBytes>(aligned)}; }
  KILN_DEVICE void store(T* aligned) const { store_global(aligned, bits); }

  // Falls back to one element at a time. L1 absorbs most of the cost of that for loads, but
  // nothing does for stores.
  KILN_DEVICE static Pack load_anywhere(const T* address) {
    if (is_aligned(address)) return load(address);
    Pack pack{};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const u32 element = load_global<sizeof(T)>(address + i).words[0];
      pack.bits.words[i / kPerWord] |= element << (i % kPerWord * 16);
    }
    return pack;
  }

  KILN_DEVICE void store_anywhere(T* address) const {
    if (is_aligned(address)) return store(address);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      Bits<sizeof(T)> element;
      element.words[0] = bits.words[i / kPerWord] >> (i % kPerWord * 16);
      store_global(address + i, element);
    }
  }

  // Every element is -inf.
  KILN_DEVICE static Pack lowest() {
    constexpr u32 kWord = kSame<T, float>  ? 0xff800000U
                          : kSame<T, Half> ? 0xfc00fc00U
                                           : 0xff80ff80U;
    Pack pack;
#pragma unroll
    for (auto& word : pack.bits.words) word = kWord >> (kBytes == 2 ? 16 : 0);
    return pack;
  }

  // The largest element of several packs. 16-bit elements are compared two at a time.
  template <int kPacks>
  KILN_DEVICE static float max_of(const Pack (&packs)[kPacks]) {
    if constexpr (kPerWord == 2) {
      u32 pair = packs[0].bits.words[0];
#pragma unroll
      for (int i = 1; i < kPacks * kCount / 2; ++i)
        pair = fmax_pair<T>(pair, packs[i % kPacks].bits.words[i / kPacks]);
      return fmax(unpack_pair<T>(pair).low, unpack_pair<T>(pair).high);
    } else {
      return Floats<kPacks>::generate([&](int i) { return packs[i].unpack().max(); }).max();
    }
  }

  KILN_DEVICE Floats<kCount> unpack() const {
    return Floats<kCount>::generate([&](int i) {
      if constexpr (kSame<T, float>) {
        return float_from_bits(bits.words[i]);
      } else {
        const FloatPair pair = unpack_pair<T>(bits.words[i / 2]);
        return i % 2 == 0 ? pair.low : pair.high;
      }
    });
  }

  KILN_DEVICE static Pack round(const Floats<kCount>& values) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < kCount; i += kPerWord) {
      if constexpr (kSame<T, float>) {
        pack.bits.words[i] = bits_of(values[i]);
      } else {
        pack.bits.words[i / 2] = pack_pair<T>(values[i], values[i + kPerWord - 1]);
      }
    }
    return pack;
  }
};

// Reads kCount elements from any address, in as few accesses as it allows.
template <int kCount, class T>
KILN_DEVICE Floats<kCount> load_floats(const T* address) {
  constexpr int kChunk = min<int>(kCount, kWidestAccess / sizeof(T));
  Floats<kCount> result;
#pragma unroll
  for (int first = 0; first < kCount; first += kChunk) {
    const Floats<kChunk> chunk = Pack<T, kChunk>::load_anywhere(address + first).unpack();
#pragma unroll
    for (int i = 0; i < kChunk; ++i) result[first + i] = chunk[i];
  }
  return result;
}

template <int kCount>
struct Count {};

// A strided loop of kMembers threads over `width` elements: whole vectors, and then a scalar tail.
// It calls visit(first, Count<n>) for each of this member's.
template <int kVector, int kMembers, class Visit>
KILN_DEVICE void for_each_vector(int member, int width, Visit visit) {
  static_assert(kVector <= kMembers);
  const int body = width / kVector * kVector;
#pragma unroll 4
  for (int first = member * kVector; first < body; first += kMembers * kVector)
    visit(first, Count<kVector>{});
  if (body + member < width) visit(body + member, Count<1>{});
}

}  // namespace kiln::device
