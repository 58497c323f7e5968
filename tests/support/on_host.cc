#include "tests/support/device_id.h"

DLDevice kiln::test::device_id() { return {kDLCPU, 0}; }
