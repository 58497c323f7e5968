# The expression language: text to a checked graph, and that graph to source. It knows no operator.
cc_library(
    name = "expression",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//codegen:__subpackages__",
        "//runtime:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//codegen",
        "@fmt",
    ],
)
