load("//tests/support:kernel_test.bzl", "kernel_test")

# The formulas, in float64. They share no code with the library.
cc_library(
    name = "reference",
    srcs = ["reference.cc"],
    hdrs = ["reference.h"],
    deps = ["//tests/ops/cross_entropy:reference"],
)

cc_library(
    name = "random_case",
    testonly = True,
    srcs = ["random_case.cc"],
    hdrs = ["random_case.h"],
    deps = [
        ":reference",
        "//tests/ops/cross_entropy:loss_case",
    ],
)

kernel_test(
    name = "linear_cross_entropy",
    timeout = "eternal",
    srcs = [
        "edges_test.cc",
        "sweep_test.cc",
    ],
    guests = ["//tests/ops/linear_divergence"],
    deps = [":random_case"],
)

cc_test(
    name = "arguments_test",
    srcs = ["arguments_test.cc"],
    tags = ["arguments"],
    deps = ["//tests/ops:arguments_test"],
)

cc_test(
    name = "plan_test",
    srcs = ["plan_test.cc"],
    deps = [
        "//codegen/ops/linear_cross_entropy",
        "@gtest",
    ],
)
