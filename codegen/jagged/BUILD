# Plans for jagged tensors.
cc_library(
    name = "jagged",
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
