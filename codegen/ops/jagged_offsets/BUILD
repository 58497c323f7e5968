cc_library(
    name = "jagged_offsets",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//codegen:internal"],
    deps = [
        "//codegen",
        "//templates:interface",
    ],
)
