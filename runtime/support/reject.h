#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string_view>
#include <utility>

namespace kiln::runtime {

// Refuses a bad argument. Out of line, to keep the formatting off the path of a good call.
template <class... Values>
[[noreturn, gnu::cold, gnu::noinline]] void reject(fmt::format_string<Values...> message,
                                                   Values&&... values) {
  throw std::invalid_argument(fmt::format(message, std::forward<Values>(values)...));
}

// Runs `work`, and puts the operator's name in front of any refusal.
template <class Work>
decltype(auto) on_behalf_of(std::string_view operator_name, Work&& work) {
  try {
    return std::forward<Work>(work)();
  } catch (const std::invalid_argument& refusal) {
    reject("{}: {}", operator_name, refusal.what());
  }
}

}  // namespace kiln::runtime
