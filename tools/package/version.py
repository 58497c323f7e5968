"""The wheel's version, from the header that has it."""

import re
from pathlib import Path

_header = Path(__file__).parents[2] / "runtime/include/kiln/version.h"
__version__ = ".".join(re.findall(r"#define KILN_VERSION_[A-Z]+ (\d+)", _header.read_text()))
