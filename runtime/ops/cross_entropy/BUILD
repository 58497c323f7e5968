cc_library(
    name = "cross_entropy",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen/ops/cross_entropy",
        "//runtime:headers",
        "//runtime/core",
        "//runtime/registry",
        "//runtime/support",
        "//templates:interface",
    ],
)
