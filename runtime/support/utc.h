#pragma once

#include <array>
#include <chrono>
#include <ctime>
#include <string>

namespace kiln::runtime {

// As 2027-01-31T12:00:00.
inline std::string utc_text(std::chrono::system_clock::time_point time) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(time);
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%T", &parts)};
}

}  // namespace kiln::runtime
