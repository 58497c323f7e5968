# Launches GEMMs: their TMA descriptors, grids and pacing. It knows no operator.
cc_library(
    name = "gemm",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//runtime/core",
        "//templates:interface",
    ],
)
