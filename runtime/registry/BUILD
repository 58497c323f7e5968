# The operators by name, for code that serves all of them alike.
cc_library(
    name = "registry",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//codegen/attention",
        "//codegen/expression",
        "//codegen/jagged",
        "//runtime",
        "//runtime/ops",
        "//runtime/ops/jagged",
        "@fmt",
    ],
)
