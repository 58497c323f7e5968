# The operators as their formulas state them, in float64. They share no code with the library.
cc_library(
    name = "reference",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//tools:__pkg__",
    ],
)
