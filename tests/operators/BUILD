load("//tests/support:kernel_test.bzl", "kernel_test")

cc_library(
    name = "loss_case",
    testonly = True,
    srcs = ["loss_case.cc"],
    hdrs = ["loss_case.h"],
    visibility = [":__subpackages__"],
    deps = [
        "//tests/reference",
        "//tests/support",
    ],
)

cc_library(
    name = "arguments_test",
    testonly = True,
    hdrs = ["arguments_test.h"],
    visibility = [":__subpackages__"],
    deps = [
        "//runtime/api",
        "@gtest",
    ],
)

kernel_test(
    name = "scale",
    srcs = ["scale_test.cc"],
    deps = ["//tests/reference"],
)
