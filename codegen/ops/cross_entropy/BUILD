cc_library(
    name = "cross_entropy",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//codegen:internal"],
    deps = [
        "//codegen",
        "//codegen/softmax",
        "//templates:interface",
        "@fmt",
    ],
)
