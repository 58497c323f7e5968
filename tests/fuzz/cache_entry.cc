#include <string>

#include "runtime/cache/entry.h"
#include "runtime/support/digest.h"
#include "tests/fuzz/fuzz.h"

using namespace kiln::runtime;

void fuzz(std::string_view input) {
  // No fuzzer guesses a checksum, so the input is also tried behind a right one.
  const std::string sealed =
      "KILN-KERNEL\n" + Digest::of({input}).hex() + "\n" + std::string(input);
  for (const std::string_view bytes : {input, std::string_view(sealed)}) {
    try {
      require(encode_entry(decode_entry(bytes)) == bytes);
    } catch (const BadEntry& fault) {
      require(*fault.what() != '\0');
    }
  }
}
