// Vectorised loads and stores of any dtype, and conversion to and from the types that expressions
// compute in.
#pragma once

#include "templates/expression/values.cuh"
#include "templates/mask_primitives.cuh"

namespace kiln::device {

// The type that arithmetic sees for elements of T.
template <class T>
struct Widened {
  using Type = float;
};
template <>
struct Widened<bool> {
  using Type = bool;
};
template <>
struct Widened<i32> {
  using Type = i64;
};
template <>
struct Widened<i64> : Widened<i32> {};

template <class T>
using Wide = typename Widened<T>::Type;

// kCount adjacent elements in their storage format. Addresses must be aligned to the vector's size,
// or to 16 bytes if that is less. kLastUse gives 16-byte accesses the streaming cache hint.
template <class T, int kCount>
class Stored {
 public:
  template <bool kLastUse = false>
  KILN_DEVICE static Stored load(const T* address) {
    const auto* bytes = reinterpret_cast<const unsigned char*>(address);
    Stored stored;
    if constexpr (kBytes == 1) {
      stored.words_[0] = *bytes;
    } else {
#pragma unroll
      for (int first = 0; first < kWords; first += kAccessWords) {
        Bits<kAccess> bits;
        if constexpr (kLastUse && kAccess == kWidestAccess) {
          bits = load_streaming(bytes + 4 * first);
        } else {
          bits = load_global<kAccess>(bytes + 4 * first);
        }
#pragma unroll
        for (int i = 0; i < kAccessWords; ++i) stored.words_[first + i] = bits.words[i];
      }
    }
    return stored;
  }

  template <bool kLastUse = false>
  KILN_DEVICE void store(T* address) const {
    auto* bytes = reinterpret_cast<unsigned char*>(address);
    if constexpr (kBytes == 1) {
      *bytes = static_cast<unsigned char>(words_[0]);
    } else {
#pragma unroll
      for (int first = 0; first < kWords; first += kAccessWords) {
        Bits<kAccess> bits;
#pragma unroll
        for (int i = 0; i < kAccessWords; ++i) bits.words[i] = words_[first + i];
        if constexpr (kLastUse && kAccess == kWidestAccess) {
          store_streaming(bytes + 4 * first, bits);
        } else {
          store_global(bytes + 4 * first, bits);
        }
      }
    }
  }

  KILN_DEVICE Values<Wide<T>, kCount> widen() const {
    return generate<kCount>([&](int i) -> Wide<T> {
      if constexpr (kSame<T, bool>) {
        return (words_[i / 4] >> (i % 4 * 8) & 0xff) != 0;
      } else if constexpr (kSame<T, i32>) {
        return static_cast<i32>(words_[i]);
      } else if constexpr (kSame<T, i64>) {
        return static_cast<i64>(u64{words_[2 * i + 1]} << 32 | words_[2 * i]);
      } else if constexpr (kSame<T, float>) {
        return float_from_bits(words_[i]);
      } else {
        const FloatPair pair = unpack_pair<T>(words_[i / 2]);
        return i % 2 == 0 ? pair.low : pair.high;
      }
    });
  }

  // Floats round to the nearest, and integers wrap.
  template <int kGiven>
  KILN_DEVICE static Stored narrow(const Values<Wide<T>, kGiven>& values) {
    static_assert(kGiven == 1 || kGiven == kCount);
    Stored stored{};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (kSame<T, bool>) {
        set_bit_if(stored.words_[i / 4], i % 4 * 8, values[i]);
      } else if constexpr (kSame<T, i32>) {
        stored.words_[i] = static_cast<u32>(values[i]);
      } else if constexpr (kSame<T, i64>) {
        stored.words_[2 * i] = static_cast<u32>(values[i]);
        stored.words_[2 * i + 1] = static_cast<u32>(values[i] >> 32);
      } else if constexpr (kSame<T, float>) {
        stored.words_[i] = bits_of(values[i]);
      } else if (i % 2 == 0) {
        stored.words_[i / 2] = pack_pair<T>(values[i], values[i + 1]);
      }
    }
    return stored;
  }

  // Zeros, or NaN if `spoiled` and T is a floating-point type.
  KILN_DEVICE static Stored blank(bool spoiled) {
    if constexpr (kSame<Wide<T>, float>) {
      return narrow(uniform(spoiled ? not_a_number() : 0.0F));
    } else {
      return {};
    }
  }

 private:
  static constexpr int kBytes = sizeof(T) * kCount;
  static constexpr int kAccess = min(kBytes, kWidestAccess);
  static constexpr int kWords = ceil_div(kBytes, 4);
  static constexpr int kAccessWords = ceil_div(kAccess, 4);

  u32 words_[kWords];
};

}  // namespace kiln::device
