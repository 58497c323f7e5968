cc_library(
    name = "jagged_matmul",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//codegen:internal"],
    deps = [
        "//codegen",
        "//codegen/gemm",
        "//templates:interface",
    ],
)
