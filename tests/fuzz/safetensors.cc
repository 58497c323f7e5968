#include <stdexcept>

#include "tests/fuzz/fuzz.h"
#include "tools/safetensors/header.h"

using namespace kiln::safetensors;

// The input is a header, and after a line break its data.
void fuzz(std::string_view input) {
  const std::string_view json = input.substr(0, input.rfind('\n'));
  const std::size_t data_bytes = input.size() - json.size();
  Header header;
  try {
    header = parse_header(json, data_bytes);
  } catch (const std::invalid_argument&) {
    return;
  }
  for (const auto& [name, entry] : header)
    require(entry.begin <= entry.end && entry.end <= data_bytes);
  const std::string encoded = encode_header(header);
  require(encode_header(parse_header(encoded.substr(kLengthBytes), data_bytes)) == encoded);
}
