#pragma once

#include <vector>

namespace kiln::reference {

std::vector<double> scale(std::vector<double> input, double factor);

}  // namespace kiln::reference
