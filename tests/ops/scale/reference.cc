#include "tests/ops/scale/reference.h"

namespace kiln::reference {

std::vector<double> scale(std::vector<double> input, double factor) {
  for (double& element : input) element *= factor;
  return input;
}

}  // namespace kiln::reference
