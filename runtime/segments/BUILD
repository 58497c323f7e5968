# Jagged tensors as arguments and as examples. It knows no operator.
cc_library(
    name = "segments",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//runtime:headers",
        "//runtime/core",
        "//runtime/registry",
        "//runtime/support",
        "//runtime/target",
        "//templates:interface",
    ],
)
