// The C++ form of tuning.h, which describes the arguments.
#ifndef KILN_TUNING_HPP_
#define KILN_TUNING_HPP_

#include "kiln/runtime.hpp"
#include "kiln/tuning.h"

namespace kiln {

struct TuneArgs {
  std::string manifest = {};
  std::optional<std::string> device = {};
  std::optional<std::string> shard = {};
  std::optional<std::string> report = {};
  double budget_seconds = 0;
  double timeout_seconds = 0;
  std::size_t jobs = 0;
  std::optional<std::string> program = {};
  std::function<void(std::size_t done, std::size_t total)> progress = {};
};

inline void tune(TuneArgs args, RuntimeOptions options = {}) {
  const kiln_runtime_options c_options = detail::to_c(options, options.log);
  const kiln_tune_args c_args = {
      .struct_size = sizeof c_args,
      .manifest = args.manifest.c_str(),
      .device = detail::to_c(args.device),
      .shard = detail::to_c(args.shard),
      .report = detail::to_c(args.report),
      .budget_seconds = args.budget_seconds,
      .timeout_seconds = args.timeout_seconds,
      .jobs = args.jobs,
      .program = detail::to_c(args.program),
      .progress = args.progress ? &detail::call_function<std::size_t, std::size_t> : nullptr,
      .progress_context = &args.progress};
  detail::check(kiln_tune(&c_options, &c_args));
}

}  // namespace kiln

#endif  // KILN_TUNING_HPP_
