cc_library(
    name = "arguments_test",
    testonly = True,
    hdrs = ["arguments_test.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//runtime/api",
        "@gtest",
    ],
)
