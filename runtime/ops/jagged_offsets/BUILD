cc_library(
    name = "jagged_offsets",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//codegen/ops/jagged_offsets",
        "//runtime:headers",
        "//runtime/core",
        "//runtime/registry",
        "//runtime/support",
        "//templates:interface",
    ],
)
