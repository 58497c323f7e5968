# How a GEMM is tiled, and the kernel that follows. It knows no operator.
cc_library(
    name = "gemm",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//codegen:internal"],
    deps = [
        "//codegen",
        "//templates:interface",
    ],
)
