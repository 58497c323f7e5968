#include "runtime/cache/ledger.h"

#include <fcntl.h>

#include <sstream>
#include <string>
#include <system_error>

#include "runtime/support/files.h"

namespace kiln::runtime {
namespace {

constexpr std::size_t kMaxLedgerBytes = std::size_t{1} << 20;

std::string line_for(std::uint64_t bytes) { return std::to_string(bytes) + '\n'; }

}  // namespace

// A line for the measurement and one for each addition, as appending needs no lock.
std::optional<Ledger> add_to_ledger(const std::filesystem::path& file, std::uint64_t bytes) try {
  const FileDescriptor output(file, O_WRONLY | O_APPEND | O_NONBLOCK | O_NOFOLLOW);
  const InputFile input(file);
  if (input.size() > kMaxLedgerBytes) return std::nullopt;
  output.write(line_for(bytes), file);
  std::istringstream lines(input.read(0, input.size()));
  Ledger ledger = {.measured = 0, .added = bytes};
  if (!(lines >> ledger.measured)) return std::nullopt;
  for (std::uint64_t more = 0; lines >> more;) ledger.added += more;
  return lines.eof() ? std::optional(ledger) : std::nullopt;
} catch (const std::system_error&) {
  return std::nullopt;
}

void restart_ledger(const std::filesystem::path& file, std::uint64_t measured) try {
  AtomicFile output(file, FileDescriptor::kUsualMode);
  output.write(line_for(measured));
  output.commit();
} catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the next writer measures.
}

}  // namespace kiln::runtime
