// A measurer in another process, which can fault or hang and be replaced. Each request and each
// answer is a line of JSON.
#pragma once

#include <functional>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

#include "runtime/support/process.h"
#include "tools/tuner/measurer.h"

namespace kiln::tuner {

// `command` runs serve(). A call of a candidate that takes longer than `timeout` is a hang.
std::unique_ptr<Measurer> make_worker_lab(std::vector<std::string> command,
                                          runtime::Process::Seconds timeout);

// Answers requests until they end. `open` makes the measurer for the first, which gets its error if
// any.
void serve(const std::function<std::unique_ptr<Measurer>()>& open, std::istream& requests,
           std::ostream& answers);

}  // namespace kiln::tuner
