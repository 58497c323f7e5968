# Manifests and GPU profiles, and compiling and loading what they list. It knows no operator.
cc_library(
    name = "prewarm",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//runtime/core",
        "//runtime/ops",
        "//runtime/registry",
        "//runtime/support",
        "//runtime/tuning",
        "@fmt",
        "@json",
    ],
)
