# Plans for attention over jagged tensors.
cc_library(
    name = "attention",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//runtime:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//codegen",
        "//codegen/expression",
        "//templates:interface",
        "@fmt",
    ],
)
