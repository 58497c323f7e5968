cc_library(
    name = "scale",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen/ops/scale",
        "//runtime:headers",
        "//runtime/core",
        "//runtime/registry",
        "//runtime/support",
        "//templates:interface",
    ],
)
