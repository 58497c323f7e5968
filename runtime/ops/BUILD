# Operators: each validates a call, finds its plan and launches it.
cc_library(
    name = "ops",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//runtime",
        "//templates:interface",
        "@fmt",
    ],
)
