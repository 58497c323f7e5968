#include "runtime/tuning/builtin.h"

#include <array>

#include "runtime/tuning/table_format.h"

namespace kiln::runtime {

const TuningTable& builtin_table() {
  static constexpr auto kFiles = std::to_array<codegen::Header>({
#include "runtime/tuning/builtin.inc"
  });
  // Never destroyed, as other threads may still make calls while the process exits.
  static const auto* const table = new TuningTable(parse_table(kFiles[0].text));
  return *table;
}

}  // namespace kiln::runtime
