# The interfaces that each target implements.
cc_library(
    name = "target",
    hdrs = glob(["*.h"]),
    visibility = ["//runtime:internal"],
    deps = [
        "//codegen",
        "//runtime/support",
        "//templates:interface",
        "@dlpack",
    ],
)
