load("//tests/support:kernel_test.bzl", "kernel_test")

# The formulas, in float64. They share no code with the library.
cc_library(
    name = "reference",
    srcs = ["reference.cc"],
    hdrs = ["reference.h"],
)

kernel_test(
    name = "sample",
    srcs = [
        "sample_case.cc",
        "sample_case.h",
        "sample_test.cc",
    ],
    targets = ["host"],  # And a guest of cross_entropy.
    deps = [":reference"],
)

cc_test(
    name = "arguments_test",
    srcs = ["arguments_test.cc"],
    tags = ["arguments"],
    deps = ["//tests/ops:arguments_test"],
)
