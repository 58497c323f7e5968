#include "tools/tuner/builder.h"

#include "runtime/support/parallel.h"

namespace kiln::tuner {

Builder::Builder(std::span<const Candidate> candidates, const Compile& compile, unsigned jobs)
    : built_(candidates.size()), thread_([this, candidates, &compile, jobs] {
        runtime::parallel_for(candidates.size(), jobs, [&](std::size_t i) {
          if (abandoned_) return;
          try {
            for (const codegen::Launch& launch : candidates[i].plan.launches)
              compile(launch.kernel);
            built_[i].set_value();
          } catch (...) {
            built_[i].set_exception(std::current_exception());
          }
        });
      }) {}

}  // namespace kiln::tuner
