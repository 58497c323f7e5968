# The cuda target: NVRTC and the driver, both opened at run time.
cc_library(
    name = "cuda",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//runtime/support",
        "//runtime/target",
        "@cuda",
        "@fmt",
    ],
)
