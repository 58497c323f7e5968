# An operator as the command, the tuner and manifests see it. It knows no operator.
cc_library(
    name = "registry",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//runtime:headers",
        "//runtime/core",
        "//runtime/support",
        "//runtime/target",
    ],
)
