cc_library(
    name = "normalize",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//codegen:internal"],
    deps = [
        "//codegen",
        "//codegen/softmax",
        "//templates:interface",
    ],
)
