#include "tools/cli/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <string>
#include <utility>

namespace kiln::cli {

ProgressBar::ProgressBar(bool json)
    : redraws_(isatty(STDERR_FILENO) != 0), is_silent_(json && !redraws_) {}

void ProgressBar::show(double share, std::string_view label) {
  constexpr std::size_t kWidth = 40;
  const int tenths = static_cast<int>(10 * share);
  if (is_silent_ || (std::exchange(tenths_, tenths) == tenths && !redraws_)) return;
  erase();
  fmt::print(stderr, "[{:<{}}] {}{}", std::string(static_cast<std::size_t>(kWidth * share), '#'),
             kWidth, label, redraws_ ? "" : "\n");
  is_drawn_ = redraws_;
}

void ProgressBar::erase() {
  if (std::exchange(is_drawn_, false)) std::fputs("\r\033[K", stderr);
}

}  // namespace kiln::cli
