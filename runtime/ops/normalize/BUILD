cc_library(
    name = "normalize",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen/ops/normalize",
        "//runtime:headers",
        "//runtime/core",
        "//runtime/registry",
        "//runtime/support",
        "//templates:interface",
    ],
)
