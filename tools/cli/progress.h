#pragma once

#include <string_view>

namespace kiln::cli {

// On standard error. A terminal gets one line that is redrawn, and a log a line for each tenth.
class ProgressBar {
 public:
  // With `json`, only a terminal gets it.
  explicit ProgressBar(bool json);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { erase(); }

  void show(double share, std::string_view label);

  // Makes room for other output, until the next show().
  void erase();

 private:
  bool redraws_;
  bool is_silent_;
  bool is_drawn_ = false;
  int tenths_ = 0;
};

}  // namespace kiln::cli
