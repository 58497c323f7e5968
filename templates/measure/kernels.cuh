// Support kernels for benchmarks: an empty launch, an L2 flush and a random fill.
#pragma once

#include "templates/common/pack.cuh"
#include "templates/measure/arguments.h"

namespace kiln::device {

template <class Spec>
struct Empty {
  using Arguments = EmptyArguments;

  KILN_DEVICE static void run(const Arguments& /*arguments*/) {}
};

// Flushes L2 by reading a buffer of zeros. Writing would leave dirty lines for the next kernel to
// write back.
template <class Spec>
struct Flush {
  using Arguments = FlushArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    const auto* vector = arguments.zeros + u64{block_index()} * Spec::kThreads + thread_index();
    const Bits<kWidestAccess> bits = load_global<kWidestAccess>(vector);
    // Without a use, the load would be dropped.
    const u32 any = bits.words[0] | bits.words[1] | bits.words[2] | bits.words[3];
    if (any != 0) *arguments.never_written = any;
  }
};

// A counter-based generator: each element is a function of its index and the seed.
template <class Spec>
struct Fill {
  using Arguments = FillArguments;
  using Element = typename Spec::Element;

  KILN_DEVICE static void run(const Arguments& arguments) {
    const u64 index = u64{block_index()} * Spec::kThreads + thread_index();
    if (index >= arguments.count) return;
    const u64 bits = mix(mix(arguments.seed) + index);
    const float value = arguments.scale * (Spec::kNormal ? nearly_normal(bits) : uniform(bits));
    Element* place = static_cast<Element*>(arguments.data) + index;
    if constexpr (kSame<Element, i32> || kSame<Element, i64>) {
      *place = static_cast<Element>(value);
    } else {
      Pack<Element, 1>::round({value}).store(place);
    }
  }

 private:
  // The finaliser of SplitMix64.
  KILN_DEVICE static u64 mix(u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
    return x ^ x >> 31;
  }

  // From the low 16 bits, and below 1.
  KILN_DEVICE static float uniform(u64 bits) { return static_cast<float>(bits & 0xffff) / 65536; }

  // The sum of four uniform values has mean 2 and variance 1/3.
  KILN_DEVICE static float nearly_normal(u64 bits) {
    const float sum =
        uniform(bits) + uniform(bits >> 16) + uniform(bits >> 32) + uniform(bits >> 48);
    return (sum - 2) * 1.7320508F;
  }
};

}  // namespace kiln::device
